"""The peer for parents and covariates: a mixed model from R's lme4."""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measure import TimedOutput

NAME = "glmer"
COMMAND = ("Rscript", Path(__file__).with_name("glmer.R"))


def estimate_rates(groups: pd.DataFrame) -> TimedOutput:
    """Estimate each group's rate, without an interval. The times cover only the fit in R."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.csv"), Path(directory, "output.csv")
        groups.to_csv(input_path, index=False)
        timings = subprocess.check_output([*COMMAND, input_path, output_path], text=True)
        return TimedOutput(pd.read_csv(output_path)["estimate"], *map(float, timings.split()))
