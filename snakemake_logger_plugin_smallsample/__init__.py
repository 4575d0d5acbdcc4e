"""The logger `smallsample`. Snakemake finds a plugin by the name of its top-level package."""

from smallsample.pipeline.execution.progress import LogHandler, LogHandlerSettings

__all__ = ["LogHandler", "LogHandlerSettings"]
