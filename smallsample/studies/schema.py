"""The study keys that all study types share."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.studies.fields import (
    CaseInsensitive,
    Integer,
    Level,
    Name,
    Real,
    StrictModel,
    UniqueList,
)


class Selection(NamedTuple):
    """The values that one key has `selected` from those `available` under `source_key`."""

    selected: list[Any] | None
    source_key: str
    available: list[Any]
    min_count: int = 1


class Study(StrictModel):
    """The keys of every study."""

    format_version: Annotated[Integer, Field(ge=1, le=2)] = 1
    title: Annotated[str, Field(coerce_numbers_to_str=True, max_length=300)] | None = None
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    figure_methods: Annotated[UniqueList[Name], Field(min_length=1)] | None = None
    figure_width: Annotated[Real, Field(ge=2, le=20)] | None = None  # inches
    figure_style: Annotated[str, Field(min_length=1)] | None = None
    depends_on: UniqueList[Annotated[str, Field(min_length=1)]] = Field([])  # paths or globs
    published: Annotated[str, Field(min_length=1)] | None = None

    built_in_publications: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:  # subclasses declare the field, so that it follows the shared keys
        kind: str

    @field_validator("published")
    @classmethod
    def _validate_published(cls, value: str | None) -> str | None:
        if value is None or value.lower() in cls.built_in_publications:
            return value and value.lower()
        if not Path(value).suffix:
            choices = [*cls.built_in_publications, "FILE.csv"]
            raise build_unknown_name_error("publication", value, choices)
        if Path(value).is_absolute():
            raise InputError(f"{value} is absolute; give a path relative to the study's directory")
        return value

    @model_validator(mode="after")
    def _declare_published_file(self) -> Self:
        """Add the published table to `depends_on`, so that archives hold it."""
        if self.published_file and self.published_file not in self.depends_on:
            self.depends_on = [*self.depends_on, self.published_file]
        return self

    @property
    def published_file(self) -> str | None:
        """`published`, unless it names a built-in comparison."""
        return self.published if Path(self.published or "").suffix else None

    @property
    @abstractmethod
    def method_names(self) -> list[str]:
        """The values of the `method` column of the results."""

    def get_selections(self) -> dict[str, Selection]:
        """Return the keys whose values must be a subset of another key's values."""
        return {"figure_methods": Selection(self.figure_methods, "methods", self.method_names)}

    def reconcile_overrides(self, overridden_keys: Collection[str]) -> Self:
        """Return a copy whose selections hold only values that `overridden_keys` still provide.

        A selection that is left with fewer than `min_count` values is reset to its default.
        """
        changes = {}
        for key, selection in self.get_selections().items():
            if selection.source_key in overridden_keys and key not in overridden_keys:
                kept = [value for value in selection.selected or [] if value in selection.available]
                changes[key] = kept if len(kept) >= selection.min_count else None
        return self.model_copy(update=changes)


class RankedStudy(Study):
    """The keys of a study that ranks its methods."""

    alpha: Level = 0.05
    rank_test: CaseInsensitive[Literal["nemenyi", "friedman", "aligned", "quade", "wilcoxon"]] = (
        "nemenyi"
    )
    nemenyi_df: CaseInsensitive[Literal["infinite", "scmamp"]] = "infinite"
