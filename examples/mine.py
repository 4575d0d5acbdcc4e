"""An estimator of your own: a function from counts to estimates."""


def shrink(successes, trials, prior, strength=1.0):
    """Return an m-estimate whose m fades as the sample grows.

    `successes`, `trials` and `prior` are NumPy arrays of one shape. Return an array of that shape,
    with every value in [0, 1]. Further parameters, such as `strength`, come from study.yaml.
    """
    m = 1 + strength / trials
    return (successes + prior * m) / (trials + m)
