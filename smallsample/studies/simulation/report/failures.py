"""The repeats in which a simulation's methods failed."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

from dataclasses import dataclass
from typing import override

lazy import pandas as pd

from smallsample.reporting.formatting import format_table
from smallsample.reporting.sections import Item, Table
from smallsample.studies.simulation.report.base import SimulationSection


@dataclass(frozen=True, kw_only=True)
class FailureSection(SimulationSection):
    """The count of each method's failures, and how to replay one."""

    title = "Failures"
    subject = (
        "A repeat fails if the method raises an exception or returns an invalid result. The "
        "method's metrics omit that repeat, which flatters a method that fails on hard data."
    )

    @override
    def list_items(self) -> list[Item]:
        caption = "Each method's failed repeats. errors.parquet has them by condition."
        return [Table("failures", caption, self._build_table)]

    @override
    def format_findings(self) -> list[str]:
        counts = self.get_values("failures")
        failed = counts.any(axis=0).nonzero()[0].tolist()
        findings = [self._describe_method(index) for index in failed]
        return findings or ["No method failed in any repeat."]

    def _describe_method(self, method: int) -> str:
        counts, name = self.get_values("failures")[:, method], self.methods[method]
        worst = int(counts.argmax())
        row, condition = (
            self.errors.iloc[worst * len(self.methods) + method],
            self.conditions[worst],
        )
        repeat = int(row["first_failed_repeat"])
        text = f"{name} failed in {counts.sum():,.0f} of {self.repeats * counts.size:,} repeats"
        if counts.size > 1:
            text += (
                f", most often at {self.format_condition(condition)} ({counts[worst]:,.0f} times)"
            )
        levels = [f"{key}={level!r}" for key, level in condition.items()]
        arguments = ", ".join(["study", repr(name), str(repeat), *levels])
        return (
            f"{text}. Repeat {repeat} gave \u201c{row['first_failure']}\u201d. To run it again, "
            f"call smallsample.replay({arguments})."
        )

    def _build_table(self) -> pd.DataFrame:
        counts = self.get_values("failures").astype(int)
        table = pd.DataFrame(
            {
                "method": self.methods,
                "repeats": self.repeats * self.condition_count,
                "failures": counts.sum(axis=0),
                "conditions_with_failures": (counts > 0).sum(axis=0),
            }
        )
        return format_table(table)
