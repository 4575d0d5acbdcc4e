"""Saving and loading learnt priors as JSON.

Format version 1 holds weighted single Betas, and version 2 weighted mixtures of Betas. Version 3
adds curves, the parents' precisions and hashes of the training rows. The field names of the models
below are the JSON keys. They are independent of the names in `rates.prior`, and must not change
within a format version.
"""

import base64
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import (
    BaseModel,
    Field,
    FiniteFloat,
    NonNegativeInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from smallsample.errors import InputError, error_context
from smallsample.io.atomic import write_text
from smallsample.io.text import read_text
from smallsample.rates.maximum_likelihood import PriorFit
from smallsample.rates.prior.basis import SizeScale
from smallsample.rates.prior.curves import CurveBasis
from smallsample.rates.prior.design import (
    RESERVED_COLUMN_COUNT,
    CovariateScale,
    CovariateTerm,
    CurveTerm,
    EffectLayout,
    PredictorRole,
    TreeLevel,
)
from smallsample.rates.prior.effects import SufficientStatistics
from smallsample.rates.prior.joint_fitting import FittedEffects
from smallsample.rates.prior.learning import Prior
from smallsample.rates.prior.mixture import MixtureEnsemble, build_single_beta_ensemble
from smallsample.rates.prior.training_rows import TrainingRows
from smallsample.rates.prior.transfer import ScaledEnsemble
from smallsample.utils.arrays import normalize

_MAX_FILE_CHARACTERS = 2**30
_BINARY_KEY = ""  # the class name under which the prior of a binary outcome is stored
# Before version 3, a fit has no key `fitted`: this start of its `note` means False.
_UNFITTED_NOTE_PREFIX = "no prior can be fitted"
_TRAINING_ROW_DTYPE = np.dtype([("hash", "<u8"), ("mean", "<f4"), ("variance", "<f4")])

_Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e100, le=1e100)]
_PositiveNumber = Annotated[_Number, Field(gt=0)]
_Coefficients = tuple[_Number, _Number, _Number, _Number]  # one per basis function


def save_prior(prior: Prior | Mapping[str, Prior], path: str | Path) -> None:
    """Save a learnt prior as JSON.

    The file is written atomically, and later releases can load it.

    Parameters
    ----------
    prior : Prior or mapping of str to Prior
        A prior from `learn_prior`, or one for each class of a multiclass outcome.
    path : str or Path
        The file to write. An existing file is replaced.

    See Also
    --------
    load_prior : Load a saved prior.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import smallsample as ss
    >>> prior = ss.learn_prior([1, 4, 2, 9], [10, 12, 15, 20])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "prior.json")
    ...     ss.save_prior(prior, path)
    ...     path.read_text().startswith('{"format_version":3,')
    True
    """
    priors = {_BINARY_KEY: prior} if isinstance(prior, Prior) else prior
    stored = _FileV3(priors={name: _PriorV3.from_prior(value) for name, value in priors.items()})
    write_text(Path(path), stored.model_dump_json() + "\n")


def load_prior(path: str | Path) -> Prior | dict[str, Prior]:
    """Load a prior that this or an earlier release saved.

    Parameters
    ----------
    path : str or Path
        A file from `save_prior` or from ``smallsample estimate --save-prior``.

    Returns
    -------
    Prior or dict of str to Prior
        The prior, to pass to `estimate`. For a multiclass outcome, a prior for each class.

    Raises
    ------
    InputError
        If the file is not a valid saved prior.

    See Also
    --------
    save_prior : Save a learnt prior.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import smallsample as ss
    >>> prior = ss.learn_prior([1, 4, 2, 9], [10, 12, 15, 20])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "prior.json")
    ...     ss.save_prior(prior, path)
    ...     loaded = ss.load_prior(path)
    >>> ss.estimate([0, 3], [2, 5], prior=loaded)["estimate"].round(2).tolist()
    [0.2, 0.4]
    """
    with error_context(path):
        try:
            stored = _FILE_ADAPTER.validate_json(read_text(Path(path), _MAX_FILE_CHARACTERS))
        except ValidationError as error:
            issue = error.errors()[0]
            key_path = "".join(f"{key}: " for key in issue["loc"][1:] if key != _BINARY_KEY)
            raise InputError(f"not a saved prior ({key_path}{issue['msg']})") from None
    priors = {name: value.to_prior() for name, value in stored.priors.items()}
    return priors.get(_BINARY_KEY, priors)


class _StoredModel(BaseModel, ser_json_inf_nan="strings"):
    """Base of the stored models. A fitted m may be infinite, which JSON has no number for."""


class _StoredFit(_StoredModel):
    """A `PriorFit`."""

    mean: float
    m: float
    log_likelihood: float
    note: str | None = None
    fitted: bool | None = None

    def to_fit(self) -> PriorFit:
        is_fitted = self.fitted
        if is_fitted is None:
            is_fitted = not (self.note or "").startswith(_UNFITTED_NOTE_PREFIX)
        return PriorFit(self.mean, self.m, self.log_likelihood, self.note, is_fitted)


class _StoredScale(_StoredModel):
    """A `SizeScale` or a `CovariateScale`."""

    mean: float
    sd: float
    lowest: float
    highest: float

    @classmethod
    def from_size_scale(cls, scale: SizeScale) -> Self:
        return cls(
            mean=scale.log_mean,
            sd=scale.log_std,
            lowest=scale.min_z_score,
            highest=scale.max_z_score,
        )

    @classmethod
    def from_covariate_scale(cls, scale: CovariateScale) -> Self:
        return cls(mean=scale.mean, sd=scale.std, lowest=scale.minimum, highest=scale.maximum)

    def to_size_scale(self) -> SizeScale:
        return SizeScale(
            log_mean=self.mean, log_std=self.sd, min_z_score=self.lowest, max_z_score=self.highest
        )

    def to_covariate_scale(self) -> CovariateScale:
        return CovariateScale(
            mean=self.mean, std=self.sd, minimum=self.lowest, maximum=self.highest
        )


# Mixtures


class _StoredComponent(_StoredModel):
    """One Beta component of a mixture: the coefficients of its parameters, and their covariance."""

    logit_mean: _Coefficients
    log_tightness: _Coefficients  # the precision
    log_share: _Coefficients  # the mixing weight
    covariance: tuple[_Coefficients, _Coefficients, _Coefficients, _Coefficients]


class _StoredMixture(_StoredModel):
    weight: _PositiveNumber
    betas: list[_StoredComponent] = Field(min_length=1, max_length=20)


class _StoredEnsemble(_StoredModel):
    """A `MixtureEnsemble`."""

    mixtures: list[_StoredMixture] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _check_component_counts(self) -> Self:
        if len({len(mixture.betas) for mixture in self.mixtures}) > 1:
            raise ValueError("the mixtures differ in their number of Betas")
        return self

    def to_ensemble(self) -> MixtureEnsemble:
        coefficients = [
            [(beta.logit_mean, beta.log_tightness, beta.log_share) for beta in mixture.betas]
            for mixture in self.mixtures
        ]
        covariances = [[beta.covariance for beta in mixture.betas] for mixture in self.mixtures]
        weights = normalize(np.array([mixture.weight for mixture in self.mixtures]))
        return MixtureEnsemble(weights, np.array(coefficients), np.array(covariances))


class _StoredTrend(_StoredEnsemble):
    """The ensemble with a size trend."""

    sizes: _StoredScale

    @classmethod
    def from_trend(cls, trend: ScaledEnsemble) -> Self:
        assert trend.size_scale
        return cls(
            mixtures=_serialize_mixtures(trend.mixtures),
            sizes=_StoredScale.from_size_scale(trend.size_scale),
        )

    def to_trend(self) -> ScaledEnsemble:
        return ScaledEnsemble(self.to_ensemble(), self.sizes.to_size_scale())


def _serialize_mixtures(ensemble: MixtureEnsemble) -> list[_StoredMixture]:
    arrays = ensemble.weights, ensemble.coefficients, ensemble.covariance
    mixtures = []
    for weight, coefficients, covariances in zip(
        *(array.tolist() for array in arrays), strict=True
    ):
        components = [
            _StoredComponent(
                logit_mean=logit_mean,
                log_tightness=log_precision,
                log_share=log_weight,
                covariance=covariance,
            )
            for (logit_mean, log_precision, log_weight), covariance in zip(
                coefficients, covariances, strict=True
            )
        ]
        mixtures.append(_StoredMixture(weight=weight, betas=components))
    return mixtures


# Effects of parents and covariates


class _StoredEffect(_StoredModel):
    name: str
    role: PredictorRole
    labels: list[str]
    spread: FiniteFloat = Field(gt=0)  # the variance of the effect


class _StoredLevel(_StoredEffect):
    """A `TreeLevel` and its variance."""

    above: list[NonNegativeInt] = Field(min_length=1)  # the index of each node's parent

    @classmethod
    def from_level(cls, level: TreeLevel, variance: float) -> Self:
        return cls(
            name=level.name,
            role=level.role,
            labels=level.labels.tolist(),
            spread=variance,
            above=level.parent_indices.tolist(),
        )

    def to_level(self) -> TreeLevel:
        labels = pd.Index(self.labels, dtype=object)
        return TreeLevel(self.name, self.role, labels, np.array(self.above))


class _StoredTerm(_StoredEffect):
    """A `CovariateTerm` and its variance."""

    columns: list[NonNegativeInt] = Field(min_length=1)
    scale: _StoredScale | None

    @classmethod
    def from_term(cls, term: CovariateTerm, variance: float) -> Self:
        return cls(
            name=term.name,
            role=term.role,
            labels=term.labels.tolist(),
            spread=variance,
            columns=term.columns.tolist(),
            scale=_StoredScale.from_covariate_scale(term.scale) if term.scale else None,
        )

    def to_term(self) -> CovariateTerm:
        labels = pd.Index(self.labels, dtype=object)
        scale = self.scale.to_covariate_scale() if self.scale else None
        return CovariateTerm(self.name, self.role, np.array(self.columns), labels, scale)


class _StoredCurve(_StoredModel):
    """A `CurveTerm` and its variance."""

    name: str
    variance: FiniteFloat = Field(gt=0)
    columns: list[NonNegativeInt] = Field(min_length=1)
    knots: list[FiniteFloat] = Field(min_length=3)
    levels: list[FiniteFloat]
    values: list[list[FiniteFloat]]

    @classmethod
    def from_curve(cls, curve: CurveTerm, variance: float) -> Self:
        arrays = {name: array.tolist() for name, array in vars(curve.basis).items()}
        return cls(name=curve.name, variance=variance, columns=curve.columns.tolist(), **arrays)

    def to_curve(self) -> CurveTerm:
        basis = CurveBasis(np.array(self.knots), np.array(self.levels), np.array(self.values))
        return CurveTerm(self.name, np.array(self.columns), basis)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        row_lengths = [len(row) for row in self.values]
        if row_lengths != [len(self.columns)] * len(self.knots) or not (
            len(self.levels) == len(self.knots) and self.knots == sorted(set(self.knots))
        ):
            raise ValueError("a curve needs ascending knots, each with a level and a row of values")
        return self


def _encode_training_rows(rows: TrainingRows) -> str:
    columns = rows.hashes, rows.cavity_mean, rows.cavity_variance
    return base64.b64encode(np.rec.fromarrays(columns, _TRAINING_ROW_DTYPE).tobytes()).decode()


def _decode_training_rows(text: str) -> TrainingRows:
    """Decode base64 records. Raises ValueError if they are malformed."""
    records = np.frombuffer(base64.b64decode(text, validate=True), _TRAINING_ROW_DTYPE)
    hashes, mean, variance = (records[name].copy() for name in ("hash", "mean", "variance"))
    is_valid = np.isfinite(mean) & np.isfinite(variance) & (variance >= 0)
    if not (hashes.size and is_valid.all() and (hashes[1:] >= hashes[:-1]).all()):
        raise ValueError("the training rows must be sorted by hash, with finite moments")
    return TrainingRows(hashes, mean, variance)


class _StoredEffects(_StoredModel):
    """A `FittedEffects`. `sums` and `products` are its sufficient statistics.

    Only version 2 has `digest`, and only version 3 has the keys after it.
    """

    levels: list[_StoredLevel]
    terms: list[_StoredTerm]
    sums: list[list[FiniteFloat]]
    products: list[list[FiniteFloat]]
    digest: str | None = Field(default=None, exclude=True)
    curves: list[_StoredCurve] = []
    precision_effects: list[_Number] | None = None
    training_rows: str | None = None

    @classmethod
    def from_effects(cls, effects: FittedEffects) -> Self:
        layout, precision_effects = effects.layout, effects.precision_effects
        variances = iter(effects.variances.tolist())  # in the order of `layout.blocks`
        return cls(
            levels=[_StoredLevel.from_level(level, next(variances)) for level in layout.levels],
            terms=[_StoredTerm.from_term(term, next(variances)) for term in layout.terms],
            curves=[_StoredCurve.from_curve(curve, next(variances)) for curve in layout.curves],
            sums=effects.statistics.leaf_sums.tolist(),
            products=effects.statistics.cross_products.tolist(),
            precision_effects=None if precision_effects is None else precision_effects.tolist(),
            training_rows=_encode_training_rows(rows) if (rows := effects.training_rows) else None,
        )

    def to_effects(self) -> FittedEffects:
        variances = [effect.spread for effect in [*self.levels, *self.terms]]
        return FittedEffects(
            self._build_layout(),
            np.array(variances + [curve.variance for curve in self.curves]),
            SufficientStatistics(np.array(self.sums), np.array(self.products)),
            _decode_training_rows(self.training_rows) if self.training_rows else None,
            np.array(self.precision_effects) if self.precision_effects else None,
        )

    def _build_layout(self) -> EffectLayout:
        return EffectLayout(
            tuple(level.to_level() for level in self.levels),
            tuple(term.to_term() for term in self.terms),
            tuple(curve.to_curve() for curve in self.curves),
        )

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        layout = self._build_layout()
        if self.training_rows:
            _decode_training_rows(self.training_rows)
        columns = sorted(column for block in layout.column_blocks for column in block.columns)
        numeric_names = {term.name for term in self.terms if term.scale}
        has_valid_terms = (
            columns == list(range(RESERVED_COLUMN_COUNT, layout.column_count))
            and all(
                len(term.columns) == (1 if term.scale else len(set(term.labels)))
                for term in self.terms
            )
            and all(curve.name in numeric_names for curve in self.curves)
        )
        row_length = 1 + layout.column_count
        has_valid_statistics = (
            len(self.sums) == layout.leaf_count
            and len(self.products) == row_length
            and all(len(row) == row_length for row in [*self.sums, *self.products])
        )
        node_counts = [1, *(len(level.above) for level in self.levels)]  # from the root down
        has_valid_levels = all(
            max(level.above) < parent_count and len(level.labels) == len(level.above)
            for level, parent_count in zip(self.levels, node_counts[:-1], strict=True)
        )
        if not (has_valid_terms and has_valid_statistics and has_valid_levels):
            raise ValueError("its parents and covariates do not fit together")
        return self


# Files


class _ComponentV1(_StoredModel):
    weight: _PositiveNumber
    m: _PositiveNumber
    mean: float = Field(gt=0, lt=1)
    variance: float = Field(ge=0, lt=0.25)


class _PriorV1(_StoredModel):
    components: list[_ComponentV1] = Field(min_length=1, max_length=1000)
    fit: _StoredFit | None
    note: str | None

    def to_prior(self) -> Prior:
        parameters = np.array(
            [[beta.weight, beta.mean, beta.m, beta.variance] for beta in self.components]
        )
        fit = self.fit.to_fit() if self.fit else None
        return Prior(build_single_beta_ensemble(*parameters.T), None, fit, self.note)


class _PriorV2(_StoredEnsemble):
    trend: _StoredTrend | None
    structure: _StoredEffects | None
    fit: _StoredFit | None
    note: str | None

    def to_prior(self) -> Prior:
        trend = self.trend.to_trend() if self.trend else None
        effects = self.structure.to_effects() if self.structure else None
        fit = self.fit.to_fit() if self.fit else None
        digest = self.structure.digest if self.structure else None
        return Prior(self.to_ensemble(), trend, fit, self.note, effects, digest)


class _PriorV3(_PriorV2):
    digest: str | None
    stopping_probability: float = Field(ge=0, le=1)

    @classmethod
    def from_prior(cls, prior: Prior) -> Self:
        effects = prior.fitted_effects
        return cls(
            mixtures=_serialize_mixtures(prior.mixtures),
            trend=_StoredTrend.from_trend(prior.trend) if prior.trend else None,
            structure=_StoredEffects.from_effects(effects) if effects else None,
            fit=_StoredFit(**asdict(prior.fit)) if prior.fit else None,
            note=prior.note,
            digest=prior.digest,
            stopping_probability=prior.stopping_probability,
        )

    def to_prior(self) -> Prior:
        return replace(
            super().to_prior(), digest=self.digest, stopping_probability=self.stopping_probability
        )


class _FileV1(_StoredModel):
    format_version: Literal[1]
    priors: dict[str, _PriorV1] = Field(min_length=1)  # by class name


class _FileV2(_StoredModel):
    format_version: Literal[2]
    priors: dict[str, _PriorV2] = Field(min_length=1)  # by class name


class _FileV3(_StoredModel):
    format_version: Literal[3] = 3
    priors: dict[str, _PriorV3] = Field(min_length=1)  # by class name


_FILE_ADAPTER: TypeAdapter[_FileV1 | _FileV2 | _FileV3] = TypeAdapter(
    Annotated[_FileV1 | _FileV2 | _FileV3, Field(discriminator="format_version")]
)
