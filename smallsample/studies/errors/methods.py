"""Load the estimators and losses to which a study refers.

The `mae` jobs import this module, so it must not import pydantic or pandas.
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from smallsample.estimators import ESTIMATORS
from smallsample.experiment.losses import BUILT_IN_LOSSES, Loss, wrap_user_loss
from smallsample.experiment.method import Estimator, Method
from smallsample.user_code.loading import resolve_function
from smallsample.utils.user_functions import get_function_name

DistortionForm = Literal["uniform", "extreme"]


@dataclass(frozen=True)
class Variant:
    """One method of a study, with a single value for each key that its entry sweeps.

    If the entry sweeps `d_s`, `series` and `series_label` are `name` and `label` without it.
    """

    name: str
    estimator: str | Estimator
    params: dict[str, Any]
    prior: float | Literal["actual"]
    p_d: float
    p_d_form: DistortionForm
    assumed_p_d: float | None
    d_s_form: DistortionForm
    d_s: int
    series: str | None = None
    label: str | None = None
    series_label: str | None = None

    @property
    def is_informed(self) -> bool:
        """Whether the prior is the true p, or a distortion of it."""
        return self.prior == "actual"

    def load_method(self, study_directory: Path) -> Method:
        """Load the estimator, whose path is relative to `study_directory`, as a `Method`."""
        estimator = resolve_function(self.estimator, study_directory, ESTIMATORS)
        params = dict(self.params)
        if self.assumed_p_d is not None:
            params["p_d"] = self.assumed_p_d
        elif "p_d" in inspect.signature(estimator).parameters:
            params["p_d"] = self.p_d
        return Method(
            self.name,
            estimator,
            params,
            prior=None if self.prior == "actual" else self.prior,
            p_d=self.p_d,
            p_d_extreme=self.p_d_form == "extreme",
            d_s=self.d_s,
            d_s_extreme=self.d_s_form == "extreme",
        )


def load_losses(references: Iterable[str | Loss], study_directory: Path) -> dict[str, Loss]:
    """Load the loss functions, by name. File paths are relative to `study_directory`."""
    losses: dict[str, Loss] = {}
    for reference in references:
        name = get_function_name(reference)
        function = resolve_function(reference, study_directory, BUILT_IN_LOSSES)
        is_built_in = function in BUILT_IN_LOSSES.values()
        losses[name] = function if is_built_in else wrap_user_loss(name, function)
    return losses
