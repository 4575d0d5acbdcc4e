"""The scheduler `smallsample`. Snakemake finds a plugin by the name of its top-level package."""

from smallsample.pipeline.execution.executor import Scheduler

__all__ = ["Scheduler"]
