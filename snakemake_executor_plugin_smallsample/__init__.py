"""The executor `smallsample`. Snakemake finds a plugin by the name of its top-level package."""

from smallsample.pipeline.execution.executor import Executor, common_settings

__all__ = ["Executor", "common_settings"]
