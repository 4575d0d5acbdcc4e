"""Report sections, their tables and figures, and the plan of a report's files."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

lazy import pandas as pd

from smallsample.plotting.charts import Z95, Chart, Panel, Series
from smallsample.reporting.formatting import format_table
lazy from smallsample.experiment.method import Method

# A dataclass field annotated with `pd.DataFrame` would import pandas; this alias is lazy.
type _DataFrame = pd.DataFrame
type Stage = Literal["tables", "ranking", "optimal_m", "losses", "differences"]


@dataclass(frozen=True)
class Table:
    """A table of a report. `build` returns its cells as text. `number` is its number in a paper.

    The page collapses a table that `is_supplementary`.
    """

    name: str
    caption: str
    build: Callable[[], pd.DataFrame]
    number: int | None = None
    is_supplementary: bool = False

    @property
    def files(self) -> list[str]:
        """The paths of its files, relative to the output directory."""
        return [f"tables/{self.name}.csv", f"tables/{self.name}.tex"]


@dataclass(frozen=True)
class Figure:
    """A figure of a report. `build` returns its chart. `number` is its number in a paper."""

    name: str
    caption: str
    build: Callable[[], Chart]
    number: int | None = None

    @property
    def files(self) -> list[str]:
        """The paths of its files, relative to the output directory."""
        return [f"figures/{self.name}.png", f"figures/{self.name}.pdf"]


type Item = Table | Figure


@dataclass(frozen=True)
class Results:
    """The rows of a run's errors, second_grid, coverage_summary and examples Parquet files.

    `load_method` loads a method by name, to compute exact values between the grid points.
    """

    errors: _DataFrame | None = None
    second_grid: _DataFrame | None = None
    load_method: Callable[[str], Method] | None = None
    summary: _DataFrame | None = None
    examples: _DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class Section(ABC):
    """A section of a report. A subclass's fields are its settings, which must be JSON data.

    `list_items` may use only the settings. The items' `build` functions and `format_findings` may
    also use `results`. One job computes all sections of a `stage`. `subject` is the default
    introduction.
    """

    stage: ClassVar[Stage] = "tables"
    title: ClassVar[str]
    subject: ClassVar[str]

    paper_tables: list[str] = field(default_factory=list)  # names, in the order of their numbers
    paper_figures: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # display text by name
    results: Results = Results()

    def format_introduction(self) -> str:
        """Return the paragraph that opens the section."""
        return self.subject

    @abstractmethod
    def list_items(self) -> list[Item]:
        """Return the tables and figures. A section without any is omitted from the report."""

    @abstractmethod
    def format_findings(self) -> list[str]:
        """Return sentences that state what the results show."""

    def list_documents(self) -> dict[str, Callable[[], object]]:
        """Return a function for each further JSON result, by its relative path."""
        return {}

    @property
    def errors(self) -> pd.DataFrame:
        """The rows of errors.parquet."""
        assert self.results.errors is not None
        return self.results.errors

    def list_numbered_items(self) -> list[Item]:
        """Return the items, numbering those in `paper_tables` and `paper_figures`."""
        items = []
        for item in self.list_items():
            names = self.paper_tables if isinstance(item, Table) else self.paper_figures
            if item.name in names:
                number = names.index(item.name) + 1
                item = replace(item, name=f"{type(item).__name__.lower()}{number}", number=number)
            items.append(item)
        return items

    def to_settings(self) -> dict[str, Any]:
        """Serialize the section, without its results, for `restore_section` in another process."""
        fields = asdict(replace(self, results=Results()))
        del fields["results"]
        return {"section": f"{type(self).__module__}:{type(self).__name__}", **fields}

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """Create the section from JSON `fields`. Override this if a field is an object."""
        return cls(**fields)


def restore_section(settings: Mapping[str, Any], results: Results) -> Section:
    """Rebuild a section from the result of `to_settings`, and attach `results`."""
    fields = dict(settings)
    section_type: type[Section] = pkgutil.resolve_name(fields.pop("section"))
    return section_type.from_fields(**fields, results=results)


@dataclass(frozen=True, kw_only=True)
class ScoresBySize(Section):
    """Base class for a section on scores by problem, sample size and method.

    `problem` names a column of errors.parquet, and `problems` lists its values. Tables show
    `methods`, and figures `figure_methods`.
    """

    problem: ClassVar[str]

    problems: list[str]
    methods: list[str]
    figure_methods: list[str]
    repeats: int

    def pivot_scores(self, column: str) -> pd.DataFrame:
        """Pivot `column` to a row per problem and size, and a column per method."""
        scores = self.errors.pivot(index=[self.problem, "size"], columns="method", values=column)
        return scores.loc[self.problems, self.methods]

    def build_score_table(self, score: str) -> pd.DataFrame:
        """Return the result of `pivot_scores` as a table of text."""
        return format_table(self.pivot_scores(score).reset_index(allow_duplicates=True))

    def build_score_panels(self, score: str) -> list[Panel]:
        """Build a panel per problem, of `score` against size with 95% error bars."""
        values, error_bars = self.pivot_scores(score), Z95 * self.pivot_scores(f"{score}_se")
        panels = []
        for name in self.problems:
            problem_values, problem_error_bars = values.loc[name], error_bars.loc[name]
            lines = [
                Series.with_markers(
                    method, problem_values.index, problem_values[method], problem_error_bars[method]
                )
                for method in self.figure_methods
            ]
            panels.append(Panel(lines, name))
        return panels


class ReportPlan:
    """The non-empty sections of a report and their files, known before any computation."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self._sections_with_items = [
            (section, items) for section in sections if (items := section.list_numbered_items())
        ]
        self.titles = [section.title for section, _ in self._sections_with_items]
        self.stages: list[Stage] = list(
            dict.fromkeys(section.stage for section, _ in self._sections_with_items)
        )

    def _list_sections(self, stage: str) -> list[Section]:
        return [section for section, _ in self._sections_with_items if section.stage == stage]

    def _list_items(self, stage: str) -> list[Item]:
        return [
            item
            for section, items in self._sections_with_items
            if section.stage == stage
            for item in items
        ]

    def get_settings(self, stage: str) -> list[dict[str, Any]]:
        """Return the serialized sections of `stage`: all it depends on besides inputs and code."""
        return [section.to_settings() for section in self._list_sections(stage)]

    def list_modules(self, stage: str) -> list[str]:
        """Return the modules that define the sections of `stage`."""
        return sorted({type(section).__module__ for section in self._list_sections(stage)})

    def list_tables(self, stage: str) -> list[Table]:
        """Return the tables of `stage`."""
        return [item for item in self._list_items(stage) if isinstance(item, Table)]

    def list_figures(self, stage: str) -> list[Figure]:
        """Return the figures whose charts `stage` computes."""
        return [item for item in self._list_items(stage) if isinstance(item, Figure)]

    def list_files(self, stage: str) -> list[str]:
        """Return the paths of the documents and tables that `stage` writes."""
        documents = [
            name for section in self._list_sections(stage) for name in section.list_documents()
        ]
        return [*documents, *(name for table in self.list_tables(stage) for name in table.files)]
