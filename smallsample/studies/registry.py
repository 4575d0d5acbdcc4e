"""The study types, by the value of the key `kind`."""

import operator
from functools import reduce
from typing import Any

from pydantic import TypeAdapter

from smallsample.studies.calibration.study_type import CALIBRATION
from smallsample.studies.classifiers.study_type import CLASSIFIERS
from smallsample.studies.errors.study_type import ERRORS
from smallsample.studies.intervals.study_type import INTERVALS
from smallsample.studies.simulation.study_type import SIMULATION
from smallsample.studies.study_type import StudyType
from smallsample.studies.unseen.study_type import UNSEEN

STUDY_TYPES: dict[str, StudyType[Any]] = {
    "errors": ERRORS,
    "simulation": SIMULATION,
    "calibration": CALIBRATION,
    "unseen": UNSEEN,
    "intervals": INTERVALS,
    "classifiers": CLASSIFIERS,
}


def build_json_schema() -> dict[str, Any]:
    """Build the JSON schema of study files, for editors."""
    any_study: Any = reduce(
        operator.or_, [study_type.schema for study_type in STUDY_TYPES.values()]
    )
    return TypeAdapter(any_study).json_schema()
