"""Compute a study's Bayes risks and worst cases in memory.

This is separate from `compute` because it imports the study loader, which imports `compute`.
"""

import pandas as pd

from smallsample.errors import InputError
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.risks import Weighting, compute_risks
from smallsample.studies.errors.methods import load_losses
from smallsample.studies.errors.schema import ErrorStudy
from smallsample.studies.loading import StudySource, load_study


def risks(study: StudySource) -> pd.DataFrame:
    """Compute each method's Bayes risk and worst-case risk over the true probability.

    Both criteria are described in [1]_.

    Parameters
    ----------
    study : mapping, path or str
        A study of kind ``errors``: its keys, the path of its file, or the name of a bundled study.

    Returns
    -------
    DataFrame
        The table that a run writes to ``risks.parquet``, with one row for each `method`, `size`
        and `loss`. `bayes_risk` is the expected loss averaged over the study's ``weights``, or NaN
        without them. `worst_case` is its maximum over p, attained at `worst_p`; both are NaN if
        the study sets ``worst_case: false``.

    Raises
    ------
    InputError
        If the study is invalid or of another kind.

    References
    ----------
    .. [1] E. L. Lehmann and G. Casella, "Theory of Point Estimation", 2nd edition, Springer, 1998,
       chapters 4 and 5.

    Examples
    --------
    >>> method = {"name": "minimax", "estimator": "minimax"}
    >>> table = risks({"probabilities": [0.5], "sizes": [9], "methods": [method]})
    >>> table.query("loss == 'rmse'")["worst_case"].round(6).item()
    0.125
    """
    loaded = load_study(study)
    config, directory = loaded.study, loaded.directory
    if not isinstance(config, ErrorStudy):
        raise InputError(f"study must be of kind 'errors'; got {config.kind!r}. Use `evaluate`")
    sizes = [parse_size(size) for size in config.ranked_sizes]
    losses, weighting = load_losses(config.losses, directory), Weighting(**config.weighting_fields)
    find_worst_case = config.worst_case is not False
    methods = (variant.load_method(directory) for variant in config.sorted_variants)
    return pd.DataFrame(
        row
        for method in methods
        for row in compute_risks(method, sizes, losses, weighting, find_worst_case)
    )
