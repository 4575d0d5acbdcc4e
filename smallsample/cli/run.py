"""`smallsample run`: run a study's workflow."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from smallsample.cli.options import Cores
lazy from smallsample.pipeline.launch import run_workflow
lazy from smallsample.pipeline.layout import REPORT


def run_study(
    study: Annotated[
        str,
        Argument(
            help="A study file, or one of: paper, biased-samples, optimal-m, new-estimators, "
            "intervals, calibration, unseen, classifiers."
        ),
    ],
    snakemake_args: Annotated[
        list[str] | None, Argument(metavar="[-- SNAKEMAKE ARGS]", help="Passed on to Snakemake.")
    ] = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="The output directory. Default: results/NAME."),
    ] = None,
    cores: Cores = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the heavy jobs to Slurm.")] = False,
) -> None:
    """Run a study into a directory: errors, tables, figures, ranking and report."""
    output_directory = output_directory or Path("results", Path(study).stem)
    if not run_workflow(study, output_directory, cores, slurm, snakemake_args or []):
        raise Exit(1)
    if not snakemake_args:
        print(f"The report is {output_directory / REPORT}")
