"""Loading a study's classifiers, preprocessing their features, and validating their predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from scipy.special import logit
lazy from sklearn.compose import make_column_selector, make_column_transformer
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import FunctionTransformer, StandardScaler

from smallsample.errors import InputError, error_context, format_list
from smallsample.studies.classifiers.datasets import LabelledData
from smallsample.studies.classifiers.schema import BUILT_IN_ESTIMATORS, InputFormat, Learner
from smallsample.studies.classifiers.splits import Split
from smallsample.user_code.loading import UserFunction, load_function
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.random import create_generator
from smallsample.utils.user_functions import (
    check_result_values,
    check_sums_to_one,
    convert_user_exceptions,
    validate_numbers,
)

_BIN_COUNT = 8
_MAX_ONE_HOT_COLUMNS = 100  # per feature
_SUM_TOLERANCE = 1e-4  # allows for single-precision rounding, summed over the classes

# "categorical_table" declares text columns as categories, even if their labels are numbers.
type FeatureFormat = InputFormat | Literal["categorical_table"]


@dataclass(frozen=True)
class Classifier:
    """A study's method, ready to fit.

    `make_model` returns an unfitted model, and `call_as_user_code` calls a function in the
    import sandbox of the method's source, converting its exceptions to `InputError`.
    """

    make_model: Callable[[], Any]
    input_format: FeatureFormat
    call_as_user_code: Callable[[Callable[[], Any]], Any]

    def fit_predict_proba(self, data: LabelledData, split: Split, seed: int) -> Floats:
        """Fit a new model on `split.train`, and predict `split.test`.

        The result has shape (n_test, n_classes), with columns in the order of `data.classes`.
        """
        X_train, X_test = prepare_features(data.features, split, self.input_format)
        y_train = np.array(data.classes)[data.codes[split.train]]
        rng = create_generator(seed, "model", split.repeat)
        random_state = int(rng.bit_generator.random_raw()) % 2**31

        def fit_and_predict() -> tuple[Floats, list[str]]:
            model = self.make_model()
            _set_random_states(model, random_state)
            model.fit(X_train, y_train)
            classes = [str(label) for label in getattr(model, "classes_", data.classes)]
            return np.asarray(model.predict_proba(X_test), float), classes

        result, classes = self.call_as_user_code(fit_and_predict)
        probabilities = _validate_probabilities(result, (split.test.size, len(classes)))
        if sorted(classes) != data.classes:
            raise InputError(
                f"classes_ must be {format_list(data.classes, 6)}; got {format_list(classes, 6)}"
            )
        return np.asarray(probabilities[:, [classes.index(label) for label in data.classes]])


def load_classifier(method: Learner, study_directory: Path) -> Classifier:
    """Load `method.estimator`: a built-in name, "FILE.py:CLASS", "MODULE:CLASS" or a callable."""
    factory = method.estimator
    if isinstance(factory, str):
        reference = f"smallsample.sklearn:{factory}" if factory in BUILT_IN_ESTIMATORS else factory
        factory = load_function(reference, study_directory)
    call_as_user_code = partial(_call_as_user_code, factory)
    make_model: Callable[[], Any] = partial(factory, **method.parameters)
    model = call_as_user_code(make_model)
    if method.estimator == "MEstimateEncoder":
        return Classifier(partial(_make_encoder_pipeline, make_model), "table", call_as_user_code)
    if method.estimator == "MEstimateNB" and method.inputs in (None, "table"):
        return Classifier(make_model, "categorical_table", call_as_user_code)
    if missing := [name for name in ("fit", "predict_proba") if not hasattr(model, name)]:
        raise InputError(f"estimator has no {missing[0]}; it needs fit and predict_proba")
    return Classifier(make_model, method.inputs or _infer_input_format(model), call_as_user_code)


def _call_as_user_code(factory: Callable[..., Any], function: Callable[[], Any]) -> Any:
    """Call `function` in the import sandbox of `factory`, if that has one."""
    if isinstance(factory, UserFunction):
        function = UserFunction(function, factory.sandbox)
    with convert_user_exceptions(first_line_only=True):
        return function()


def _make_encoder_pipeline(make_encoder: Callable[[], Any]) -> Any:
    """Make a logistic regression on encoded string columns' log-odds and standardised numbers."""
    encoder_steps = [make_encoder()]
    if encoder_steps[0].output == "rate":  # the other outputs are already log-odds
        encoder_steps.append(
            FunctionTransformer(lambda rates: logit(np.clip(rates, 1e-12, 1 - 1e-12)))
        )
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    preprocessor = make_column_transformer(
        (make_pipeline(*encoder_steps), make_column_selector(dtype_exclude=float)),
        remainder=make_pipeline(imputer, StandardScaler()),
    )
    return make_pipeline(preprocessor, LogisticRegression(max_iter=1000))


def _infer_input_format(model: Any) -> InputFormat:
    """Infer the input format from the scikit-learn tags of `model`; without tags, "numbers"."""
    try:
        tags = model.__sklearn_tags__().input_tags
    except AttributeError:
        return "numbers"
    if tags.categorical and tags.positive_only:
        return "codes"
    return "table" if tags.string or (tags.categorical and tags.allow_nan) else "numbers"


def _set_random_states(model: Any, random_state: int) -> None:
    """Set each `random_state` that is None, in `model` and in its nested estimators."""
    parameters = model.get_params().values() if hasattr(model, "get_params") else ()
    for estimator in (model, *parameters):
        if getattr(estimator, "random_state", 0) is None:
            estimator.random_state = random_state


def _validate_probabilities(result: Floats, shape: tuple[int, int]) -> Floats:
    """Return the result of `predict_proba`, if it has `shape` and its rows are distributions."""
    with error_context("predict_proba"):
        probabilities = validate_numbers(result, shape, "test rows")
        # The sum bounds each value from above, with a tolerance for rounding.
        check_result_values(
            probabilities, probabilities >= 0, "test row {}".format, "it must be in [0, 1]"
        )
        check_sums_to_one(probabilities, _SUM_TOLERANCE)
    return probabilities


def prepare_features(
    features: pd.DataFrame, split: Split, input_format: FeatureFormat
) -> tuple[Any, Any]:
    """Return the training and test features in `input_format`.

    Medians, bins and categories are fitted on the training rows only.
    """
    train_size = split.train.size
    rows = features.iloc[np.concatenate([split.train, split.test])].reset_index(drop=True)
    if input_format == "categorical_table":
        rows = rows.astype(dict.fromkeys(rows.columns[rows.dtypes != np.dtype(float)], "category"))
    if input_format in ("table", "categorical_table"):
        return rows.iloc[:train_size].copy(), rows.iloc[train_size:].copy()
    encode_column = _encode_as_numbers if input_format == "numbers" else _encode_as_codes
    X = np.column_stack([encode_column(column, train_size) for _, column in rows.items()])
    return X[:train_size], X[train_size:]


def _encode_as_numbers(column: pd.Series, train_size: int) -> Floats:
    """Impute a numeric column with its median, or one-hot encode the most frequent categories."""
    if column.dtype == float:
        observed = column.iloc[:train_size].dropna()
        imputed = column.fillna(observed.median()) if len(observed) else np.zeros(len(column))
        return np.asarray(imputed, float)
    ranks = _rank_by_frequency(column, train_size)
    column_count = min(ranks.max() + 1, _MAX_ONE_HOT_COLUMNS)
    return np.equal.outer(ranks, np.arange(column_count)).astype(float)


def _encode_as_codes(column: pd.Series, train_size: int) -> Ints:
    """Encode categories or quantile bins from 0. An unseen value gets the most frequent code."""
    if column.dtype == float and column.iloc[:train_size].notna().any():
        edges = column.iloc[:train_size].quantile(np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        column = pd.Series(np.searchsorted(edges, column)).mask(column.isna())
    return np.maximum(_rank_by_frequency(column, train_size), 0)


def _rank_by_frequency(column: pd.Series, train_size: int) -> Ints:
    """Return each value's frequency rank in the first `train_size` rows, or -1 if it is absent.

    Missing is treated as one more value.
    """
    codes = column.factorize(use_na_sentinel=False)[0]
    counts = np.bincount(codes[:train_size], minlength=codes.max() + 1)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(np.where(counts > 0, ranks, -1)[codes])
