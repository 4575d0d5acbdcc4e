"""The scenarios of a calibration study, and its methods, populations and designs.

This module imports neither SciPy nor the study schema, so that the schema and the simulation jobs
can both import it cheaply. A test keeps the population names consistent with `populations`.
"""

from dataclasses import dataclass
from typing import Any

BUILTIN_METHODS = ("learnt", "plug-in", "wilson", "jeffreys", "clopper-pearson", "flat")
UNADJUSTED = "unadjusted"  # the default model on counts that ignore weights and clusters

FIXED = "fixed"
DESIGN_NAMES = (FIXED, "stopped", "adaptive", "weighted", "clustered")
DESIGNS_WITH_EFFECTIVE_COUNTS = ("weighted", "clustered")

P_BEST_BIN_STARTS = (0, 10, 30, 50, 70, 90)  # in percent
PREDICTIONS = ("gain", "loss", *(f"best{start}" for start in P_BEST_BIN_STARTS))

BETA = "beta"
RARE = "rare"
USELESS_COVARIATES = "useless_covariates"
AB_TESTS = "ab_tests"
PREDICTOR_POPULATION_NAMES = [
    "parents",
    "two_levels",
    "covariates",
    "parents_covariates",
    "parents_covariates_outliers",
    USELESS_COVARIATES,
    AB_TESTS,
]


@dataclass(frozen=True)
class Scenario:
    """One simulation setting: `repeats` data sets of `groups` groups from a `population`.

    `population` is the name of a built-in population, or BETA or RARE. Those two are a single Beta
    with a `mean` and a weight `m`, whose groups have `trials` trials on average. RARE derives `m`
    and `trials` from the Beta's first `shape` parameter and the expected `events` per group. The
    fields are named after columns of errors.parquet.
    """

    population: str
    groups: int
    repeats: int
    mean: float | None = None
    m: float | None = None
    trials: int | None = None
    shape: float | None = None
    events: float | None = None
    design: str = FIXED
    level: float = 0.95

    @property
    def builtin_methods(self) -> tuple[str, ...]:
        """The built-in methods that are scored."""
        if self.design != FIXED:
            has_effective_counts = self.design in DESIGNS_WITH_EFFECTIVE_COUNTS
            return ("learnt", *[UNADJUSTED] * has_effective_counts, "wilson")
        if self.population in PREDICTOR_POPULATION_NAMES:
            return ("learnt", "flat", "wilson")
        return tuple(name for name in BUILTIN_METHODS if name != "flat")

    @property
    def seed_keys(self) -> dict[str, Any]:
        """The fields that determine the data sets."""
        keys = ("population", "groups", "mean", "m", "trials", "design")
        return {key: getattr(self, key) for key in keys}

    @property
    def description(self) -> str:
        """The scenario, for error messages."""
        design = f" and the design {self.design}" * (self.design != FIXED)
        return f"population {self.population} with {self.groups} groups{design}"

    @property
    def observation_count(self) -> int:
        """An upper bound on the mean number of trials that a data set draws one by one."""
        if self.design not in DESIGNS_WITH_EFFECTIVE_COUNTS:
            return 0
        return self.groups * (3000 if self.population == AB_TESTS else 100)
