"""Seeded random sampling that gives the same values on every NumPy release.

NumPy guarantees the output of a bit generator, but not the algorithms of `Generator` methods.
Each sampler here applies the inverse CDF to uniform variates from the raw 64-bit output of `rng`,
which leaves no choice of algorithm. Continuous variates can differ only by rounding in SciPy's
quantile functions.
"""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special
lazy from scipy.stats import binom

from smallsample.utils.arrays import Bools, Floats, Ints

# These three define the multinomial samples: other values give other counts.
_MAX_TOKENS_PER_TYPE = 2048
_MAX_TOKENS_SAMPLED_DIRECTLY = 2**16
_TIE_FACTOR = 1 + 1e-9

# These two affect only speed and memory.
_CHUNK_SIZE = 2**20
_MAX_MEAN_FOR_SUMMATION = 20

# Above this variance, the Cornish-Fisher expansion is as accurate as the computed binomial CDF.
_MAX_VARIANCE_FOR_CDF = 1e10


def create_generator(seed: int, *keys: float | str) -> np.random.Generator:
    """Create an independent PCG64 generator for each combination of `seed` and `keys`."""
    return np.random.Generator(np.random.PCG64([seed, *repr(keys).encode()]))


def draw_uniform(rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
    """Draw uniform variates in the open interval (0, 1), one per raw 64-bit output."""
    return ((rng.bit_generator.random_raw(size) >> np.uint64(12)) + 0.5) / 2**52


def draw_integers(rng: np.random.Generator, low: int, high: int, size: int) -> Ints:
    """Draw integers uniformly from `low` up to, but excluding, `high`."""
    return low + (draw_uniform(rng, size) * (high - low)).astype(np.int64)


def draw_permutation(rng: np.random.Generator, size: int) -> Ints:
    """Draw a permutation of `range(size)`. Any prefix is a sample without replacement."""
    return np.argsort(draw_uniform(rng, size), kind="stable")


def draw_categorical(rng: np.random.Generator, weights: ArrayLike, size: int) -> Ints:
    """Draw indices into `weights` with replacement, with probabilities proportional to them."""
    cumulative = np.cumsum(weights)
    return np.asarray(np.searchsorted(cumulative, draw_uniform(rng, size) * cumulative[-1]))


def draw_geometric(rng: np.random.Generator, probability: float, size: int) -> Ints:
    """Draw the number of trials up to and including the first success."""
    failures = np.log1p(-draw_uniform(rng, size)) / special.log1p(-probability)
    return 1 + np.asarray(failures).astype(np.int64)


def draw_normal(rng: np.random.Generator, size: int) -> Floats:
    """Draw standard normal variates."""
    return np.asarray(special.ndtri(draw_uniform(rng, size)))


def draw_beta(rng: np.random.Generator, alpha: Floats, beta: Floats) -> Floats:
    """Draw one beta variate for each element of `alpha` and `beta`, which have equal shapes."""
    return np.asarray(special.betaincinv(alpha, beta, draw_uniform(rng, alpha.shape)))


def draw_dirichlet(rng: np.random.Generator, type_count: int, concentration: float) -> Floats:
    """Draw `type_count` probabilities from the symmetric Dirichlet distribution.

    Gamma(a) is Gamma(a + 1) times U^(1/a), whose logarithm does not underflow for a small a.
    """
    gammas = special.gammaincinv(concentration + 1, draw_uniform(rng, type_count))
    log_weights = np.log(gammas) + np.log(draw_uniform(rng, type_count)) / concentration
    return np.asarray(special.softmax(log_weights))


def draw_gamma(rng: np.random.Generator, shapes: Floats, row_count: int) -> Floats:
    """Draw gamma variates of unit scale, as an array of shape (`row_count`, `shapes.size`)."""
    levels = draw_uniform(rng, (row_count, shapes.size))
    # Shapes 1 and 1/2 have closed forms that are much faster than `gammaincinv`.
    variates = -np.log1p(-levels)
    is_half = shapes == 0.5
    variates[:, is_half] = special.erfinv(levels[:, is_half]) ** 2
    is_general = ~is_half & (shapes != 1)
    variates[:, is_general] = special.gammaincinv(shapes[is_general], levels[:, is_general])
    return variates


def draw_binomial(rng: np.random.Generator, trials: ArrayLike, probability: ArrayLike) -> Ints:
    """Draw one binomial count for each element of `trials` and `probability`, broadcast together.

    The time per count does not grow with `trials`.
    """
    trials, probability = np.broadcast_arrays(np.asarray(trials, np.int64), probability)
    shape, n, p = trials.shape, trials.ravel(), probability.ravel()
    levels = draw_uniform(rng, n.size)
    # Count the rarer outcome. Reflecting the level too keeps the result the quantile of `levels`.
    is_reflected = p > 0.5
    p, levels = np.where(is_reflected, 1 - p, p), np.where(is_reflected, 1 - levels, levels)
    counts = np.empty(n.size, dtype=np.int64)
    small = n * p <= _MAX_MEAN_FOR_SUMMATION
    counts[small] = _invert_binomial_by_summation(levels[small], n[small], p[small])
    counts[~small] = _invert_binomial_by_expansion(levels[~small], n[~small], p[~small])
    return np.where(is_reflected, n - counts, counts).reshape(shape)


def _invert_binomial_by_summation(levels: Floats, n: Ints, p: Floats) -> Ints:
    """Compute binomial quantiles by summing the probability mass from 0, for a small mean."""
    counts = np.zeros(n.size, dtype=np.int64)
    indices = np.arange(n.size)
    mass, odds = np.exp(n * np.log1p(-p)), p / (1 - p)
    remainder = levels - mass
    count = 0
    # The mass reaches 0 even where rounding leaves a positive remainder.
    while (active := np.flatnonzero((remainder > 0) & (mass > 0) & (n > count))).size:
        indices, n, odds = indices[active], n[active], odds[active]
        mass = mass[active] * odds * ((n - count) / (count + 1))
        remainder = remainder[active] - mass
        count += 1
        counts[indices] = count
    return counts


def _invert_binomial_by_expansion(levels: Floats, n: Ints, p: Floats) -> Ints:
    """Compute binomial quantiles from the Cornish-Fisher expansion, for a large mean and p <= 1/2.

    The expansion has an error of order 1 / variance. The CDF is evaluated only where that error
    could change the integer part, which becomes rarer as the CDF becomes more expensive.
    """
    z = special.ndtri(levels)
    z_squared, pq = z * z, p * (1 - p)
    variance = n * pq
    deviation = np.sqrt(variance)
    # Without the integer part of the mean, the quantile keeps its fractional digits.
    mean_fraction, mean_floor = np.modf(n * p)
    offsets = (
        mean_fraction
        + deviation * z
        + (0.5 + (1 - 2 * p) * (z_squared - 1) / 6)
        - z * (2 - 14 * pq + z_squared * (1 + 2 * pq)) / (72 * deviation)
    )
    counts: Ints = np.clip(mean_floor.astype(np.int64) + np.floor(offsets).astype(np.int64), 0, n)
    error_bound = (1 + z_squared + z_squared**2) / (20 * variance)
    uncertain = np.flatnonzero(
        (np.abs(offsets - np.rint(offsets)) < error_bound) & (variance < _MAX_VARIANCE_FOR_CDF)
    )

    def has_reached_level(indices: Ints, k: Ints) -> Bools:
        survival = special.betainc(k + 1, n[indices] - k, p[indices])
        return np.asarray((k >= n[indices]) | ((k >= 0) & (survival <= 1 - levels[indices])))

    too_low = too_high = uncertain
    while (too_low := too_low[~has_reached_level(too_low, counts[too_low])]).size:
        counts[too_low] += 1
    while (too_high := too_high[has_reached_level(too_high, counts[too_high] - 1)]).size:
        counts[too_high] -= 1
    return counts


def draw_multinomial(rng: np.random.Generator, token_count: int, probabilities: Floats) -> Ints:
    """Draw the count of each type in a sample of `token_count` tokens."""
    if token_count <= max(_MAX_TOKENS_PER_TYPE * probabilities.size, _MAX_TOKENS_SAMPLED_DIRECTLY):
        return _draw_multinomial_by_token(rng, token_count, probabilities)
    return _draw_multinomial_by_bisection(rng, token_count, probabilities)


def _draw_multinomial_by_token(
    rng: np.random.Generator, token_count: int, probabilities: Floats
) -> Ints:
    edges = np.cumsum(probabilities)
    counts = np.zeros(edges.size, dtype=np.int64)
    for start in range(0, token_count, _CHUNK_SIZE):
        points = np.sort(draw_uniform(rng, min(_CHUNK_SIZE, token_count - start))) * edges[-1]
        counts += np.diff(np.searchsorted(points, edges, side="right"), prepend=0)
    return counts


def _draw_multinomial_by_bisection(
    rng: np.random.Generator, token_count: int, probabilities: Floats
) -> Ints:
    """Split the tokens between two halves of the types by a binomial draw, recursively."""
    padding = 2 ** (probabilities.size - 1).bit_length() - probabilities.size
    tree_levels = [np.pad(probabilities, (0, padding))]
    while tree_levels[-1].size > 2:
        tree_levels.append(tree_levels[-1][::2] + tree_levels[-1][1::2])
    counts = np.array([token_count], dtype=np.int64)
    for masses in reversed(tree_levels):
        left, right = masses[::2], masses[1::2]
        levels, drawn = draw_uniform(rng, counts.size), np.zeros_like(counts)
        is_random = (counts > 0) & (left > 0) & (right > 0)
        # The smaller half is drawn, since the probability of the larger may round to 1.
        is_left = left <= right * _TIE_FACTOR
        smaller = np.where(is_left, left, right)[is_random] / (left + right)[is_random]
        # Stored studies depend on the rounding of `binom.ppf` at very large counts.
        drawn[is_random] = binom.ppf(levels[is_random], counts[is_random], smaller)
        drawn = np.where(is_left, drawn, counts - drawn)
        counts = np.column_stack([drawn, counts - drawn]).ravel()
    return counts[: probabilities.size]
