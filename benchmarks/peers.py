"""Peer implementations of the features. Lazy imports keep each peer's memory use separate."""

import contextlib
import io
import itertools
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
lazy from autorank import autorank
lazy from category_encoders import MEstimateEncoder
lazy from nltk import FreqDist, SimpleGoodTuringProbDist
lazy from scikit_posthocs import posthoc_nemenyi_friedman, posthoc_wilcoxon
lazy from scipy import optimize, stats
lazy from scipy.integrate import quad
lazy from scipy.special import betaincinv, ndtri, rel_entr
lazy from scipy.stats import beta, binom, friedmanchisquare, permutation_test
lazy from sklearn.datasets import load_wine
lazy from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_validate
lazy from sklearn.naive_bayes import CategoricalNB
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import KBinsDiscretizer, TargetEncoder
lazy from statsmodels.stats.proportion import proportion_confint

from benchmarks.inputs import M_BY_METHOD

_DRAW_COUNT = 4000  # from each posterior, for probabilities with a standard error under 0.008


def simulate_errors(study: dict[str, Any]) -> list[tuple[float, float]]:
    """Simulate the MAE and RMSE in vectorised NumPy, with one pass over the windows per cell."""
    rng, window_count, cells = np.random.default_rng(study["seed"]), study["trials"], []
    for p in study["probabilities"]:
        cumulative = np.append(0, np.cumsum(rng.random(window_count + max(study["sizes"])) < p))
        for n, m in itertools.product(study["sizes"], M_BY_METHOD.values()):
            errors = (cumulative[n : n + window_count] - cumulative[:window_count] + m / 2) / (
                n + m
            ) - p
            cells.append((np.abs(errors).mean(), np.sqrt(np.square(errors).mean())))
    return cells


def compute_exact_mae(study: dict[str, Any]) -> list[float]:
    """Compute the exact MAE from SciPy's binomial PMF, one cell at a time."""
    return [
        binom.pmf(np.arange(n + 1), n, p) @ np.abs((np.arange(n + 1) + m / 2) / (n + m) - p)
        for p in study["probabilities"]
        for n in study["sizes"]
        for m in M_BY_METHOD.values()
    ]


def _compute_expected_losses(p: float, n: int, m: float) -> np.ndarray:
    s = np.arange(n + 1)
    estimates = (s + m / 2) / (n + m)
    kl = rel_entr(p, estimates) + rel_entr(1 - p, 1 - estimates)
    return np.array([kl, estimates - p]) @ binom.pmf(s, n, p)


def compute_exact_losses(study: dict[str, Any]) -> list[np.ndarray]:
    """Compute the expected KL loss and the bias, one cell at a time."""
    m_values = [M_BY_METHOD[method["name"]] for method in study["methods"]]
    cells = itertools.product(study["probabilities"], study["sizes"], m_values)
    return [_compute_expected_losses(*cell) for cell in cells]


def compute_bayes_risks(study: dict[str, Any]) -> list[float]:
    """Integrate the expected KL loss over a uniform p."""
    return [
        quad(
            lambda *cell: _compute_expected_losses(*cell)[0], 0, 1, (n, M_BY_METHOD[method["name"]])
        )[0]
        for n in study["sizes"]
        for method in study["methods"]
    ]


def score_classifiers(study: dict[str, Any]) -> float:
    """Return the mean accuracy of binned naive Bayes, with alpha=1 and with a grid search."""
    naive_bayes = CategoricalNB(min_categories=5)
    splits = ShuffleSplit(study["repeats"], train_size=study["sizes"][0], random_state=0)
    scoring, results = ["accuracy", "neg_log_loss"], []
    for model in (naive_bayes, GridSearchCV(naive_bayes, {"alpha": [0.1, 1, 10]}, cv=3)):
        steps = make_pipeline(KBinsDiscretizer(encode="ordinal"), model)
        scores = cross_validate(steps, *load_wine(return_X_y=True), cv=splits, scoring=scoring)
        results.append(scores["test_accuracy"])
    return float(np.mean(results))


def compute_exact_coverage(study: dict[str, Any]) -> np.ndarray:
    """Compute coverage and width, with one `binom.pmf` call per size for all p and methods."""
    p, results = np.array(study["probabilities"])[:, None], []
    for n in study["sizes"]:
        s = np.arange(n + 1)
        weights = binom.pmf(s, n, p)
        for lower, upper in _compute_intervals(s, n):
            covers = (lower <= p) & (p <= upper)
            results.append([(weights * covers).sum(axis=1), weights @ (upper - lower)])
    return np.array(results)


def _compute_intervals(s: np.ndarray, n: int) -> np.ndarray:
    z, f, signs = ndtri(0.975), n - s, np.array([[-1], [1]])
    centre = (s + z * z / 2) / (n + z * z)
    bounds = np.array(
        [
            s / n + signs * z * np.sqrt(s * f / n**3),
            centre + signs * z * np.sqrt(s * f / n + z * z / 4) / (n + z * z),
            centre + signs * z * np.sqrt(centre * (1 - centre) / (n + z * z)),
            [betaincinv(s + 0.5, f + 0.5, 0.025), betaincinv(s + 0.5, f + 0.5, 0.975)],
            [betaincinv(s, f + 1, 0.025), betaincinv(s + 1, f, 0.975)],
        ]
    )
    bounds[:, 0, 0], bounds[:, 1, -1] = 0, 1
    return bounds.clip(0, 1)


def fit_beta_prior(groups: pd.DataFrame) -> np.ndarray:
    """Fit the Beta prior's two shape parameters by maximum likelihood."""
    s, n = groups["successes"].to_numpy(), groups["trials"].to_numpy()
    fit = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(s, n, *np.exp(logs)).mean(), [0, 0], method="L-BFGS-B"
    )
    return np.exp(fit.x)


def compute_posterior_intervals(groups: pd.DataFrame) -> pd.DataFrame:
    """Compute estimates and intervals that treat the fitted prior as known."""
    a, b = fit_beta_prior(groups)
    posterior = beta(a + groups["successes"], b + groups["trials"] - groups["successes"])
    bounds = dict(zip(("lower", "upper"), posterior.interval(0.95), strict=True))
    return pd.DataFrame({"estimate": posterior.mean(), **bounds})


def _sample_posteriors(groups: pd.DataFrame, prior: Any) -> np.ndarray:
    s, n = groups["successes"].to_numpy(), groups["trials"].to_numpy()
    return np.random.default_rng(0).beta(prior[0] + s, prior[1] + n - s, (_DRAW_COUNT, s.size))


def simulate_best(groups: pd.DataFrame, prior: Any = (1, 1)) -> pd.DataFrame:
    """Simulate each group's probability of being the highest, and its expected loss."""
    draws = _sample_posteriors(groups, prior)
    wins = np.bincount(draws.argmax(axis=1), minlength=len(groups))
    loss = draws.max(axis=1).mean() - draws.mean(axis=0)
    return pd.DataFrame({"p_best": wins / _DRAW_COUNT, "expected_loss": loss})


def simulate_versus(groups: pd.DataFrame, prior: Any = (1, 1)) -> pd.DataFrame:
    """Simulate each group's probability of exceeding the first, and the intervals of the gap."""
    draws = _sample_posteriors(groups, prior)
    differences = draws[:, 1:] - draws[:, :1]
    lower, upper = np.quantile(differences, [0.025, 0.975], axis=0)
    lift_lower, lift_upper = np.quantile(differences / draws[:, :1], [0.025, 0.975], axis=0)
    p_better = (differences > 0).mean(axis=0)
    bounds = {"lower": lower, "upper": upper, "lift_lower": lift_lower, "lift_upper": lift_upper}
    return pd.DataFrame({"p_better": p_better, **bounds})


def compute_clopper_pearson(groups: pd.DataFrame) -> np.ndarray:
    """Return the upper bounds of the Clopper-Pearson intervals."""
    return proportion_confint(groups["successes"], groups["trials"], method="beta")[1]


def fit_m_estimate_encoder(rows: pd.DataFrame) -> pd.Series:
    """Return each category's m-estimate from category_encoders."""
    fitted = MEstimateEncoder(cols=["page"], m=2).fit(rows[["page"]], rows["bought"])
    return fitted.mapping["page"].loc[lambda estimates: estimates.index > 0]


def fit_target_encoder(rows: pd.DataFrame) -> np.ndarray:
    """Return each category's m-estimate from scikit-learn."""
    return TargetEncoder(smooth=2).fit(rows[["page"]], rows["bought"]).encodings_[0]


def fit_simple_good_turing(counts: Any) -> list[float]:
    """Return each type's probability from nltk, computed once per distinct count."""
    frequencies = FreqDist(dict(enumerate(counts.tolist())))
    model = SimpleGoodTuringProbDist(frequencies)
    type_by_count = {count: type_index for type_index, count in frequencies.items()}
    probability_by_count = {
        count: model.prob(type_index) for count, type_index in type_by_count.items()
    }
    return [probability_by_count[count] for count in frequencies.values()]


def count_words(text: str) -> list[int]:
    """Count words with `re` and `Counter`."""
    return list(Counter(re.findall(r"\w+", text.lower())).values())


def estimate_new_word_rate(text: str) -> float:
    """Return the proportion of words that occur in only one tenth of `text`."""
    words = re.findall(r"\w+", text.lower())
    bounds = np.linspace(0, len(words), 11).astype(int)
    passages = [Counter(words[start:end]) for start, end in itertools.pairwise(bounds)]
    passage_counts = Counter(itertools.chain.from_iterable(passages))
    return sum(
        n for passage in passages for word, n in passage.items() if passage_counts[word] == 1
    ) / len(words)


def run_permutation_test(scores: pd.DataFrame) -> float:
    """Return Friedman's p-value from SciPy's 9,999 permutations within the problems."""

    def compute_statistic(*ranks: np.ndarray, axis: int) -> np.ndarray:
        return np.square(np.sum(ranks, axis=axis)).sum(axis=0)

    ranks = scores.rank(axis=1).to_numpy().T
    return permutation_test(
        ranks, compute_statistic, permutation_type="samples", alternative="greater", rng=0
    ).pvalue


def run_friedman_nemenyi(scores: pd.DataFrame) -> np.ndarray:
    """Run Friedman's test, and return the Nemenyi p-values of all pairs."""
    friedmanchisquare(*scores.to_numpy().T)
    return posthoc_nemenyi_friedman(scores).to_numpy()[np.triu_indices(scores.shape[1], 1)]


def run_autorank(scores: pd.DataFrame) -> pd.Series:
    """Run autorank's tests, and return the mean ranks."""
    with contextlib.redirect_stdout(io.StringIO()):
        result = autorank(scores, order="ascending", force_mode="nonparametric")
    return result.rankdf["meanrank"]


def run_wilcoxon_holm(scores: pd.DataFrame) -> np.ndarray:
    """Return the Holm-adjusted Wilcoxon p-values of all pairs."""
    table = posthoc_wilcoxon(scores.melt(), "value", "variable", p_adjust="holm")
    return table.to_numpy()[np.triu_indices(scores.shape[1], 1)]
