"""Recompute an `unseen` study of revision 1 from the samples in its archive.

NumPy's `Generator` drew those samples, so another version of NumPy cannot reproduce them.
"""

from pathlib import Path

import numpy as np

from smallsample.errors import InputError
from smallsample.io.parquet import write_parquet
from smallsample.pipeline import layout
from smallsample.pipeline.versions import format_requirements
from smallsample.reporting.stages import write_stage
from smallsample.studies.loading import load_study
from smallsample.studies.unseen.compute import Samples, compute_errors, read_samples
from smallsample.studies.unseen.distributions import load_true_probabilities
from smallsample.studies.unseen.schema import Distribution, UnseenStudy
from smallsample.utils.arrays import Floats
from smallsample.utils.random import create_generator


def rescore_archived_samples(archived: Path, recomputed: Path) -> None:
    """Write errors, tables and ranking to `recomputed`, from the samples in `archived`."""
    loaded_study = load_study(archived / layout.STUDY)
    study, study_directory = loaded_study.study, loaded_study.directory
    if not isinstance(study, UnseenStudy):
        raise InputError(f"{layout.STUDY} is not the study that {layout.MANIFEST} describes")
    for directory in ("tables", layout.PROVENANCE):
        (recomputed / directory).mkdir(parents=True)

    def load_samples(distribution: Distribution) -> tuple[Floats, Samples]:
        probabilities = _load_revision_1_probabilities(distribution, study.seed, study_directory)
        name = f"samples/{distribution.name}.parquet"
        if not (archived / name).is_file():
            raise InputError(f"there is no {name} to recompute from")
        return probabilities, read_samples(archived / name, probabilities.size)

    errors_path = recomputed / layout.ERRORS
    write_parquet(errors_path, [compute_errors(study, study_directory, load_samples)])

    plan = loaded_study.plan_report()
    for stage in plan.stages:
        outputs = {name: recomputed / name for name in plan.list_files(stage)}
        write_stage(plan.get_settings(stage), recomputed / f".{stage}.json", outputs, errors_path)
    (recomputed / layout.REQUIREMENTS).write_text(format_requirements(), encoding="utf-8")


def _load_revision_1_probabilities(
    distribution: Distribution, seed: int, study_directory: Path
) -> Floats:
    """Return the true probabilities. Revision 1 drew a Dirichlet's with `Generator.dirichlet`."""
    family, type_count, shape = distribution.family, distribution.types, distribution.shape
    if family == "dirichlet" and type_count:
        generator = create_generator(seed, family, type_count, shape)
        return generator.dirichlet(np.full(type_count, shape))
    return load_true_probabilities(distribution, seed, study_directory)
