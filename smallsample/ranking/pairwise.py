"""Two-sided post-hoc tests of pairs of methods, before any multiple-comparison correction.

`ranks` and `losses` have shape (problems, methods), and `pairs` holds two method indices per row.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
lazy from scikit_posthocs import posthoc_conover_friedman

from smallsample.ranking.ranks import compute_differences
from smallsample.utils.arrays import Bools, Floats, Ints, map_in_threads, split_rows
from smallsample.utils.random import draw_gamma
from smallsample.utils.roots import find_roots

_CHUNK_SIZE = 2**16  # differences


def compute_rank_standard_error(problem_count: int, method_count: int) -> float:
    """Compute the standard error of a difference of two mean ranks (Demšar 2006)."""
    return float(np.sqrt(method_count * (method_count + 1) / (6 * problem_count)))


def compute_published_aligned_standard_error(problem_count: int, method_count: int) -> float:
    """Compute the standard error of a difference of mean aligned ranks (García et al. 2010).

    It treats a problem's aligned ranks as independent, although their sum is nearly constant.
    """
    return float(np.sqrt(method_count * (method_count * problem_count + 1) / 6))


def compute_permutation_standard_error(ranks: Floats) -> float:
    """Compute the exact standard error of a difference of means under within-row permutation."""
    return float(np.sqrt(2 * ranks.var(axis=1, ddof=1).sum()) / len(ranks))


def compute_column_means(ranks: Floats) -> Floats:
    """Compute each method's mean. On narrow tables einsum is several times faster than `mean`."""
    means: Floats = np.einsum("ij->j", ranks) / len(ranks)
    return means


def compute_z_scores(ranks: Floats, pairs: Ints, standard_error: float) -> Floats:
    """Compute each pair's absolute difference of mean ranks, in units of `standard_error`."""
    means = compute_column_means(ranks)
    z_scores: Floats = np.abs(means[pairs[:, 0]] - means[pairs[:, 1]]) / (standard_error or 1.0)
    return z_scores


def compute_normal_pvalues(z: Floats) -> Floats:
    """Compute two-sided p-values from the standard normal scores `z`."""
    pvalues: Floats = 2 * special.ndtr(-np.abs(z))
    return pvalues


def map_pair_differences[Result](
    function: Callable[[Floats, Floats], Result], losses: Floats, pairs: Ints
) -> list[Result]:
    """Call `function(difference, magnitude)` on chunks of shape (pairs, problems), in threads."""
    columns = np.ascontiguousarray(losses.T)

    def process_chunk(chunk: slice) -> Result:
        first, second = pairs[chunk].T
        return function(*compute_differences(columns[first], columns[second]))

    return map_in_threads(process_chunk, split_rows(len(pairs), _CHUNK_SIZE, len(losses)))


def compute_conover_pvalues(ranks: Floats, pairs: Ints) -> Floats:
    """Run scikit-posthocs' Conover test on `ranks`, so that rounding error remains a tie."""
    if len(ranks) < 2:
        return np.ones(len(pairs))
    with np.errstate(divide="ignore", invalid="ignore"):
        matrix = posthoc_conover_friedman(ranks).to_numpy()
    pvalues: Floats = np.nan_to_num(matrix[pairs[:, 0], pairs[:, 1]], nan=1.0)
    return pvalues


def compute_corrected_t_pvalues(losses: Floats, pairs: Ints, test_share: float) -> Floats:
    """Run Nadeau and Bengio's (2003) t-test for splits whose training sets overlap."""
    split_count = len(losses)
    variance_factor = 1 / split_count + test_share / (1 - test_share)

    def compute_pvalues(difference: Floats, _: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            t = difference.mean(axis=1) / np.sqrt(variance_factor * difference.var(axis=1, ddof=1))
        pvalues: Floats = np.nan_to_num(2 * special.stdtr(split_count - 1, -np.abs(t)), nan=1.0)
        return pvalues

    return np.concatenate(map_pair_differences(compute_pvalues, losses, pairs))


def run_bayesian_signed_rank_test(
    gains: Floats, rope: float, rng: np.random.Generator, draw_count: int
) -> Floats:
    """Estimate the probabilities that `gains` are mostly above `rope`, within it, or below -`rope`.

    This is the test of Benavoli et al. (2017), with a prior of weight 1/2 at a gain of 0.
    """
    values, counts = np.unique(np.append(gains, 0.0), return_counts=True)
    weights = draw_gamma(rng, counts - 0.5 * (values == 0), draw_count)
    cumulative = np.zeros((draw_count, values.size + 1))
    np.cumsum(weights, axis=1, out=cumulative[:, 1:])

    def compute_mass_below(limit: float) -> Floats:
        """Sum the weight of pairs whose mean is below `limit`. Equality counts half."""
        left = np.searchsorted(values, 2 * limit - values)
        right = np.searchsorted(values, 2 * limit - values, "right")
        mass: Floats = np.einsum("ij,ij->i", weights, cumulative[:, left] + cumulative[:, right])
        return mass / (2 * cumulative[:, -1] ** 2)

    worse, not_better = compute_mass_below(-rope), compute_mass_below(rope)
    region_masses = np.array([1 - not_better, not_better - worse, worse])
    is_largest = region_masses >= region_masses.max(axis=0) - 1e-12
    probabilities: Floats = (is_largest / is_largest.sum(axis=0)).mean(axis=1)
    return probabilities


def compute_studentized_range_tail(q: Floats, k: int, df: float) -> Floats:
    """Compute the probability that the studentized range of `k` means exceeds each `q`.

    scipy.stats.studentized_range computes 1 - cdf, so its p-values stop at about 1e-16, and it runs
    a separate adaptive integral for each. The tests compare the two where SciPy is accurate.
    """
    if df == np.inf:
        return np.minimum(_compute_normal_range_tail(q, k), 1)
    # Integrate over the log of the estimated standard deviation, centred on the integrand's mode.
    width = 1 / np.sqrt(2 * df)
    steps, step = np.linspace(-12 - 30 / np.sqrt(df), 9, 129 if df > 20 else 513, retstep=True)
    tails = np.empty(q.size)
    for index, value in enumerate(q):
        log_sd = width * steps - np.log1p(value**2 / (2 * df)) / 2
        log_density = df / 2 * (np.log(df / 2) + 2 * log_sd - np.exp(2 * log_sd))
        density = 2 * np.exp(log_density - special.gammaln(df / 2))
        tails[index] = (
            _compute_normal_range_tail(value * np.exp(log_sd), k) @ density * width * step
        )
    return np.minimum(tails, 1)


def _compute_normal_range_tail(q: Floats, k: int) -> Floats:
    """Compute P(range of `k` standard normals > `q`) by integrating over their maximum."""
    offsets, step = np.linspace(-7, 7, 57 if k <= 30 else 91, retstep=True)  # accurate to 1e-10
    maximum = q[..., None] / 2 + offsets
    cdf = special.ndtr(maximum)
    with np.errstate(divide="ignore"):
        exceeds = -np.expm1((k - 1) * np.log1p(-special.ndtr(maximum - q[..., None]) / cdf))
    density = k * np.exp(-(maximum**2) / 2) / np.sqrt(2 * np.pi) * cdf ** (k - 1)
    tail: Floats = (density * exceeds).sum(axis=-1) * step
    return tail


def compute_critical_range(alpha: float, k: int, df: float) -> float:
    """Compute the studentized range of `k` means that is exceeded with probability `alpha`."""

    def compute_residual(q: Floats, _: Ints) -> tuple[Floats, Floats]:
        tails = compute_studentized_range_tail(np.append(q, q + 1e-5), k, df)
        log_tail, next_log_tail = np.log(np.maximum(tails, 1e-300))
        return np.array([np.log(alpha) - log_tail]), np.array([(log_tail - next_log_tail) / 1e-5])

    # The tail lies between that of one pair and the Bonferroni bound over all pairs.
    levels = np.array([alpha / 2, alpha / (k * (k - 1))])
    quantiles = special.ndtri(levels) if df == np.inf else special.stdtrit(df, levels)
    low, high = -np.sqrt(2) * quantiles
    return float(find_roots(compute_residual, np.array([high]), low, high, 1e-10)[0])


def find_nonsignificant_groups(nonsignificant: Bools) -> tuple[list[range], list[tuple[int, int]]]:
    """Find the bars of a critical-difference diagram, and the pairs that no bar can cover.

    `nonsignificant` is a symmetric matrix in rank order, true where a pair was tested and does not
    differ. A bar is a maximal run of methods in which that holds for every pair.
    """
    runs: list[range] = []
    uncovered = np.triu(nonsignificant, 1)
    stop = 0
    for start in range(len(nonsignificant)):
        stop = max(stop, start + 1)
        while stop < len(nonsignificant) and nonsignificant[start:stop, stop].all():
            stop += 1
        if stop - start > 1 and (not runs or stop > runs[-1].stop):
            runs.append(range(start, stop))
            uncovered[start:stop, start:stop] = False
    return runs, [(int(i), int(j)) for i, j in np.argwhere(uncovered)]
