"""Random inputs of a given size. The environment variable BENCH_SEED sets the seed."""

import os
from typing import Any

import numpy as np
import pandas as pd

SEED = int(os.environ.get("BENCH_SEED", "0"))
M_BY_METHOD = {"relative_frequency": 0, "jeffreys": 1, "piegat": 2**0.5, "laplace": 2}


def _make_rng() -> np.random.Generator:
    return np.random.default_rng(SEED)


def make_study(window_count: int) -> dict[str, Any]:
    """Make a simulation study of five probabilities, five sizes and four methods."""
    return {
        "seed": SEED,
        "trials": window_count,
        "probabilities": [0.05, 0.2, 0.35, 0.5, 0.9],
        "sizes": [1, 3, 7, 20, 100],
        "methods": [{"name": name, "estimator": name} for name in M_BY_METHOD],
    }


def make_exact_study(probability_count: int) -> dict[str, Any]:
    """Make a study with exact errors only, on a uniform grid of probabilities."""
    return make_study(0) | {
        "probabilities": (np.arange(probability_count) + 0.5) / probability_count
    }


def make_groups(size: int) -> pd.DataFrame:
    """Make `size` groups with rates around 0.2, and 1 to several thousand trials each."""
    rng = _make_rng()
    trials = np.ceil(rng.lognormal(3, 1.2, size)).astype(int)
    successes = rng.binomial(trials, rng.beta(4, 16, size))
    return pd.DataFrame({"successes": successes, "trials": trials})


def make_rare_events(size: int) -> pd.DataFrame:
    """Make `size` groups with rates around 2 per million, and 1,000 to 10 million trials each."""
    rng = _make_rng()
    trials = (10 ** rng.uniform(3, 7, size)).astype(int)
    successes = rng.binomial(trials, rng.beta(0.7, 300_000, size))
    return pd.DataFrame({"successes": successes, "trials": trials})


def make_observations(size: int) -> pd.DataFrame:
    """Make `size` binary observations, with one string category per 20 rows."""
    rng, category_count = _make_rng(), size // 20
    names = pd.array(
        [f"page-{key:x}" for key in rng.integers(2**40, size=category_count)], dtype=str
    )
    page = rng.integers(category_count, size=size)
    bought = rng.binomial(1, rng.beta(2, 8, category_count)[page])
    return pd.DataFrame({"page": names.take(page), "bought": bought})


def make_type_counts(type_count: int) -> np.ndarray:
    """Make counts that follow Zipf's law."""
    return _make_rng().zipf(1.8, type_count)


def make_text(word_count: int) -> str:
    """Make lines of random words that follow Zipf's law, some with a capital or a comma."""
    rng = _make_rng()
    stems = [f"w{key:x}" for key in rng.integers(2**24, size=50_000)]
    forms = np.array([[stem] * 6 + [stem.title(), stem + ","] for stem in stems], dtype=object)
    words = forms[rng.zipf(1.2, word_count) % len(stems), rng.integers(8, size=word_count)]
    return "\n".join(map(" ".join, words.reshape(-1, 10)))


def make_scores(problem_count: int) -> pd.DataFrame:
    """Make the scores of 30 methods whose means differ slightly."""
    values = _make_rng().normal(np.linspace(0, 0.3, 30), 1, (problem_count, 30))
    return pd.DataFrame(values, columns=[f"method{index}" for index in range(30)])


def make_costs(state_count: int) -> pd.DataFrame:
    """Make a cost matrix of 20 actions by `state_count` states."""
    frame = pd.DataFrame(_make_rng().integers(1000, size=(20, state_count))).add_prefix("state")
    return frame.set_axis(pd.Index([f"do{index}" for index in range(20)], name="action"))


def make_measurements(size: int) -> np.ndarray:
    """Make `size` normal measurements with a mean of 3."""
    return _make_rng().normal(3, 1, size)


def make_interval_study(size: int) -> dict[str, Any]:
    """Make a study of `size` probabilities, 200 sample sizes and the five built-in intervals."""
    intervals = ("wald", "wilson", "agresti_coull", "jeffreys", "clopper-pearson")
    return {
        "kind": "intervals",
        "probabilities": ((np.arange(size) + 0.5) / size).tolist(),
        "sizes": list(range(1, 201)),
        "methods": [{"name": interval, "interval": interval} for interval in intervals],
    }


def make_nested_groups(
    size: int, covariate_count: int = 0, groups_per_parent: int = 50
) -> pd.DataFrame:
    """Make groups with parents, and covariates x0, x1, ... of decreasing effect."""
    rng, parent_count = _make_rng(), size // groups_per_parent
    parent, x = rng.integers(parent_count, size=size), rng.normal(size=(size, covariate_count))
    log_odds = rng.normal(-1, 0.5, parent_count)[parent] + rng.normal(0, 0.3, size)
    log_odds += x @ np.linspace(0.3, 0, covariate_count)
    trials = np.ceil(rng.lognormal(3, 1.2, size)).astype(int)
    successes = rng.binomial(trials, 1 / (1 + np.exp(-log_odds)))
    names = [f"region-{index}" for index in parent]
    counts = pd.DataFrame({"parent": names, "successes": successes, "trials": trials})
    return counts.join(pd.DataFrame(x).add_prefix("x"))


def make_few_scores(problem_count: int) -> pd.DataFrame:
    """Make the scores of four methods, few enough for exact p-values."""
    return make_scores(problem_count).iloc[:, ::9]


def make_loss_study(probability_count: int) -> dict[str, Any]:
    """Make a study of the exact KL loss and bias, for the methods whose KL loss is finite."""
    study = make_study(0)
    return study | {
        "probabilities": ((np.arange(probability_count) + 0.5) / probability_count).tolist(),
        "methods": study["methods"][1:],
        "losses": ["kl", "bias"],
        "worst_case": False,
    }


def make_risk_study(size_count: int) -> dict[str, Any]:
    """Make a study of Bayes risks under a uniform p, at sample sizes 1 to `size_count`."""
    return make_loss_study(5) | {
        "sizes": list(range(1, size_count + 1)),
        "weights": {"beta": [1, 1]},
    }


def make_classifier_study(repeats: int) -> dict[str, Any]:
    """Make a study of naive Bayes with Laplace's rule and with an estimated m, on 100 wines."""
    return {
        "kind": "classifiers",
        "seed": SEED,
        "sizes": [100],
        "repeats": repeats,
        "datasets": [{"name": "wine", "file": "sklearn:wine", "target": "target"}],
        "methods": [
            {"name": "laplace", "estimator": "MEstimateNB", "method": "laplace"},
            {"name": "m", "estimator": "MEstimateNB"},
        ],
    }
