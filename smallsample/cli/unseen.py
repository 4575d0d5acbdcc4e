"""`smallsample unseen`: estimate the probability of unseen types."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option
lazy import pandas as pd

from smallsample.cli.options import (
    LabelledFileOptions,
    Level,
    OutputFormat,
    OutputPath,
    PlotPath,
    Seed,
    declare_choice,
    declare_column,
    declare_file,
)
from smallsample.cli.parsing import OptionGroup, expand_option_groups
from smallsample.errors import InputError, build_unknown_name_error, error_context, format_list
lazy from smallsample.cli.output import (
    Result,
    ResultWriter,
    format_preview,
    print_notes,
    validate_chart_paths,
)
lazy from smallsample.io import type_counts
lazy from smallsample.io.groups import concat_columns, downcast_to_integers
lazy from smallsample.io.options import ReadOptions
lazy from smallsample.io.table import Table, read_table
lazy from smallsample.io.text import get_content_suffix, get_source_name
lazy from smallsample.plotting.charts import Chart
lazy from smallsample.plotting.spectra import MAX_SAMPLES, build_spectrum_chart, build_zipf_chart
lazy from smallsample.reporting.formatting import (
    format_cell,
    format_distinct,
    format_level,
    format_result_table,
)
lazy from smallsample.unseen.estimates import NO_SINGLETONS_WARNING
lazy from smallsample.unseen.spectrum import Spectrum
lazy from smallsample.unseen.summary import SummaryOptions, UnseenSummary, summarize_sample
lazy from smallsample.unseen.words import WordCounts
lazy from smallsample.utils.arrays import Ints

_SITE_COLUMNS = ["tokens", "types", "unseen_mass", "lower", "upper", "chao1", "new_types"]
_PREVIEW_TYPE_COUNT = 10

# NamedTuple evaluates its annotations; `type` aliases defer the lazy imports.
type _Counts = Ints | Spectrum | WordCounts
type _Rows = pd.DataFrame
type _Summary = UnseenSummary


class _Sample(NamedTuple):
    """The counts of a file or of one of its sites, and the rows that the output lists for it."""

    counts: _Counts
    rows: _Rows
    site: str | None = None


class _SampleResult(NamedTuple):
    """A sample's estimates, with the name of its file."""

    file_name: str
    site: str | None
    rows: _Rows
    summary: _Summary


@dataclass(frozen=True, kw_only=True)
class SampleOptions(OptionGroup):
    """The input files and their layout. Without a flag, the suffix and the header decide."""

    help_panel = "Input files and layout"

    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Text, counts or a spectrum; - for standard input."),
    ]
    counts: Annotated[
        str | None, declare_column("The file has a row per type, with its count here.")
    ] = None
    spectrum: Annotated[
        bool, Option("--spectrum", help="The file says that n_r types were each seen r times.")
    ] = False
    text: Annotated[
        bool,
        Option("--text", help="The file is text; count its words. The default for .txt and .md."),
    ] = False
    samples: Annotated[
        str | None,
        declare_choice("WHERE", "The file is sites by species, with the sites in rows or columns."),
    ] = None
    sightings: Annotated[
        str | None, declare_column("The file has a row per sighting, with its type here.")
    ] = None
    keep_case: Annotated[bool, Option("--keep-case", help="Count 'The' and 'the' separately.")] = (
        False
    )
    file_options: LabelledFileOptions

    def __post_init__(self) -> None:
        if self.samples not in (None, "rows", "columns"):
            raise build_unknown_name_error(
                "choice for --samples", self.samples, ["rows", "columns"]
            )
        if self.layout_count > 1:
            raise InputError(
                "give at most one of --counts, --spectrum, --text, --samples and --sightings; "
                "only --sightings and --counts can be combined"
            )

    @property
    def layout_count(self) -> int:
        """The number of layouts that the flags select."""
        names_column = self.counts is not None or self.sightings is not None
        return self.text + self.spectrum + names_column + (self.samples is not None)


@dataclass(frozen=True, kw_only=True)
class SmoothingOptions(OptionGroup):
    """The smoothing method, and what to estimate with it."""

    help_panel = "Method and estimates"

    method: Annotated[
        str,
        declare_choice(
            "NAME", "simple_good_turing, add_k, m_estimate, witten_bell or absolute_discounting."
        ),
    ] = "simple_good_turing"
    threshold: Annotated[
        float,
        Option(
            metavar="Z",
            help="Where Simple Good-Turing switches to its line, in standard deviations.",
        ),
    ] = 1.96
    k: Annotated[float | None, Option("--k", metavar="K", help="For add_k. Default: 1.")] = None
    m: Annotated[float | None, Option("--m", metavar="M", help="For m_estimate. Default: 2.")] = (
        None
    )
    discount: Annotated[
        float | None,
        Option(metavar="D", help="For absolute_discounting. Default: from the counts."),
    ] = None
    vocabulary: Annotated[
        int | None, Option(metavar="N", help="The number of types, seen or not.")
    ] = None
    more: Annotated[
        float | None,
        Option(
            metavar="N", help="Forecast the new types in N more tokens. Default: as many again."
        ),
    ] = None
    check: Annotated[
        bool, Option("--check", help="Predict from one half, and compare with the other.")
    ] = False
    level: Level = 0.95
    seed: Seed = 0

    def build_summary_options(self) -> SummaryOptions:
        """Convert the options for `summarize_sample`."""
        method_arguments = {
            "method": self.method.replace("-", "_"),
            "threshold": self.threshold,
            "vocabulary": self.vocabulary,
            "k": self.k,
            "m": self.m,
            "discount": self.discount,
        }
        check_seed = self.seed if self.check else None
        return SummaryOptions(method_arguments, self.level, self.more, check_seed)


@expand_option_groups
def estimate_unseen_mass(
    sample_options: SampleOptions,
    smoothing_options: SmoothingOptions,
    output_format: OutputFormat = None,
    output_path: OutputPath = None,
    plot: PlotPath = None,
    zipf: Annotated[
        Path | None, declare_file("Also draw cumulative probability by rank: .png, .pdf or .svg.")
    ] = None,
) -> None:
    """Estimate the probability of what was never seen, and of each type that was."""
    read_options = sample_options.file_options.build_read_options()
    chart_paths = {"--plot": plot, "--zipf": zipf}
    writer = ResultWriter(output_format, output_path, sample_options.files, chart_paths)
    validate_chart_paths(chart_paths)
    summary_options = smoothing_options.build_summary_options()
    samples = []
    for path in sample_options.files:
        file_name = get_source_name(path)
        with error_context(file_name):
            for counts, rows, site in _read_samples(path, sample_options, read_options):
                with nullcontext() if site is None else error_context(f"sample {site!r}"):
                    summary = summarize_sample(counts, summary_options)
                samples.append(_SampleResult(file_name, site, rows, summary))
    result = replace(
        _build_result(samples, _build_charts(samples, plot, zipf)),
        title=f"Unseen types in {format_list([path.name for path in sample_options.files], 3)}",
        build_report_charts=lambda: (
            []
            if plot or len(samples) > MAX_SAMPLES
            else [build_spectrum_chart(_name_spectra(samples))]
        ),
    )
    _warn_about_missing_singletons(samples)
    writer.write(result)


def _read_samples(path: Path, options: SampleOptions, read_options: ReadOptions) -> list[_Sample]:
    """Read the single sample in `path`, or one sample per site."""
    if options.text or (not options.layout_count and get_content_suffix(path) in (".txt", ".md")):
        text = type_counts.read_words(
            path, read_options, options.keep_case, force_text=options.text
        )
        rows = _sort_by_count(pd.DataFrame({"type": text.words, "count": text.counts.sum(axis=1)}))
        sorted_text = WordCounts(rows["type"].tolist(), text.counts[rows.index.to_numpy()])
        return [_Sample(sorted_text, rows)]
    table = read_table(path, read_options, header_optional=True)
    if options.samples:
        samples = _extract_site_samples(table, sites_in_rows=options.samples == "rows")
    else:
        samples = [_extract_single_sample(table, options)]
    print_notes(table.notes)
    return samples


def _extract_single_sample(table: Table, options: SampleOptions) -> _Sample:
    if options.sightings is not None:
        rows = _sort_by_count(type_counts.read_sightings(table, options.sightings, options.counts))
        return _Sample(rows["count"].to_numpy(), rows)
    if options.spectrum or (not options.layout_count and type_counts.looks_like_spectrum(table)):
        spectrum = type_counts.read_spectrum(table)
        columns = {"r": downcast_to_integers(spectrum.r), "n_r": downcast_to_integers(spectrum.n_r)}
        return _Sample(spectrum, pd.DataFrame(columns))
    rows, count_column = type_counts.read_counts(table, options.counts)
    return _Sample(rows[count_column].to_numpy(), rows)


def _extract_site_samples(table: Table, sites_in_rows: bool) -> list[_Sample]:
    """Return a sample for each non-empty site of a site-by-species table.

    Zero counts are dropped: a species may not occur at a site, so it is not a known unseen type.
    """
    counts = type_counts.read_samples(table, sites_in_rows)
    is_empty = ~counts.to_numpy().any(axis=1)
    if is_empty.all():
        raise InputError("nothing was seen: there is no count above 0")
    if is_empty.any():
        empty_sites = format_list(counts.index[is_empty])
        table.notes.append(f"samples with no counts are left out: {empty_sites}")
    counts, no_rows = counts[~is_empty], pd.DataFrame()
    return [
        _Sample(site_counts[site_counts > 0], no_rows, str(site))
        for site, site_counts in zip(counts.index, counts.to_numpy(), strict=True)
    ]


def _sort_by_count(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(["count", "type"], ascending=[False, True])


def _warn_about_missing_singletons(samples: list[_SampleResult]) -> None:
    """Print one note that names all the samples without singletons."""
    names = [
        sample.site or sample.file_name for sample in samples if sample.summary.estimates.caution
    ]
    if names:
        print_notes([f"{format_list(names, 6)}: {NO_SINGLETONS_WARNING}"])


def _build_charts(
    samples: list[_SampleResult], plot_path: Path | None, zipf_path: Path | None
) -> dict[Path, Chart]:
    if (plot_path or zipf_path) and len(samples) > MAX_SAMPLES:
        raise InputError(
            f"--plot and --zipf accept at most {MAX_SAMPLES} samples; got {len(samples):,}"
        )
    builders = ((plot_path, build_spectrum_chart), (zipf_path, build_zipf_chart))
    return {path: build_chart(_name_spectra(samples)) for path, build_chart in builders if path}


def _name_spectra(samples: list[_SampleResult]) -> list[tuple[str, Spectrum]]:
    """Return the spectrum of each sample, with a name that tells it from the others."""
    names = [sample.site or Path(sample.file_name).name for sample in samples]
    if len(set(names)) < len(names):
        names = [
            f"{sample.file_name}: {sample.site}" if sample.site else sample.file_name
            for sample in samples
        ]
    return [
        (name, sample.summary.estimates.spectrum)
        for name, sample in zip(names, samples, strict=True)
    ]


def _build_result(samples: list[_SampleResult], charts: dict[Path, Chart]) -> Result:
    """Build a row per type for a single sample, and otherwise a row per site or file."""
    if samples[0].site is not None:
        return _build_site_result(samples, charts)
    if len(samples) > 1:
        return _build_file_result(samples, charts)
    summary = samples[0].summary
    probabilities = pd.DataFrame({"probability": summary.estimates.probabilities})
    rows = concat_columns(samples[0].rows, probabilities)
    lines = _describe_summary(summary)
    return Result(
        rows=rows,
        json_fields=_serialize_summary(summary),
        display=[*lines, *format_preview(rows, _PREVIEW_TYPE_COUNT)],
        conclusion=[lines[1]],
        caption=lines[1],
        charts=charts,
    )


def _build_file_result(samples: list[_SampleResult], charts: dict[Path, Chart]) -> Result:
    records, lines = [], []
    for sample in samples:
        records.append({"file": sample.file_name, **_serialize_summary(sample.summary)})
        lines.append(f"{sample.file_name}:")
        lines += [f"  {line}" for line in _describe_summary(sample.summary)]
    return Result(
        rows=pd.json_normalize(records, sep="_"),
        json_rows_key="files",
        display=lines,
        caption="Unseen mass by file.",
        charts=charts,
    )


def _build_site_result(samples: list[_SampleResult], charts: dict[Path, Chart]) -> Result:
    records = [
        {"sample": sample.site, "file": sample.file_name, **_serialize_summary(sample.summary)}
        for sample in samples
    ]
    rows = pd.json_normalize(records, sep="_")
    display_columns = [
        *(["file"] if rows["file"].nunique() > 1 else []),
        "sample",
        *_SITE_COLUMNS,
        *(name for name in ("check_predicted", "check_observed") if name in rows),
    ]
    summary = samples[0].summary
    has_one_horizon = rows["more"].nunique() == 1
    horizon = f"{summary.more:,.0f} more tokens" if has_one_horizon else "as many tokens again"
    caption = (
        f"Unseen mass by sample, with {format_level(summary.level)} intervals, and the new types "
        f"in {horizon}."
    )
    return Result(
        rows=rows,
        display=[caption, *format_preview(rows[display_columns])],
        caption=caption,
        latex_tables=[(format_result_table(rows[display_columns]), caption)],
        charts=charts,
    )


def _serialize_summary(summary: UnseenSummary) -> dict[str, Any]:
    estimates, spectrum = summary.estimates, summary.estimates.spectrum
    record: dict[str, Any] = {
        "method": estimates.method,
        "note": estimates.note,
        "tokens": int(spectrum.tokens),
        "types": int(spectrum.types),
        "unseen_mass": estimates.unseen_mass,
        "lower": summary.lower,
        "upper": summary.upper,
        "level": summary.level,
        "coverage": estimates.coverage,
        "per_unseen_type": estimates.per_unseen_type,
        "chao1": estimates.chao1,
        "slope": estimates.slope,
        "intercept": estimates.intercept,
        "zipf_exponent": spectrum.zipf_exponent,
        "more": summary.more,
        "new_types": summary.new_types,
        "caution": estimates.caution,
    }
    if passage := summary.passage:
        record |= {"next_passage": passage.proportion, "passage_tokens": passage.tokens}
    if check := summary.check:
        record["check"] = {
            key: value for key, value in check._asdict().items() if value is not None
        }
    return record


def _describe_summary(summary: UnseenSummary) -> list[str]:
    estimates, spectrum = summary.estimates, summary.estimates.spectrum
    note = f" ({estimates.note})" if estimates.note else ""
    mass = _format_with_interval(estimates.unseen_mass, summary.lower, summary.upper, summary.level)
    lines = [
        f"{int(spectrum.tokens):,} tokens of {int(spectrum.types):,} types. "
        f"Method: {estimates.method}{note}.",
        f"Unseen mass: {mass}. Coverage: {format_cell(estimates.coverage)}.",
    ]
    if passage := summary.passage:
        lines.append(
            f"Next passage: {format_cell(passage.proportion)} of the next {passage.tokens:,} "
            "words should be new. Words come in bursts, and the interval allows for that."
        )
    lines.append(
        f"Types in all: at least about {estimates.chao1:,.0f} (Chao1). New types to expect in "
        f"{summary.more:,.0f} more tokens: {summary.new_types:,.1f}."
    )
    if estimates.per_unseen_type:
        lines.append(f"Each unseen type: {format_cell(estimates.per_unseen_type)}.")
    if math.isfinite(estimates.slope):
        lines.append(
            f"Spectrum: slope {estimates.slope:.4f}, intercept {estimates.intercept:.4f}. Zipf "
            f"exponent: {spectrum.zipf_exponent:.2f}."
        )
    if check := summary.check:
        predicted = _format_with_interval(check.predicted, check.lower, check.upper, summary.level)
        observed = format_cell(check.observed)
        lines.append(
            f"Check: a random half predicts {predicted}; in the other half, {observed} of the "
            "tokens are new."
            if check.next_passage is None
            else f"Check: the first half predicts {predicted}; {format_cell(check.next_passage)} "
            f"of the next passage is new, and {observed} of the whole second half."
        )
    return lines


def _format_with_interval(estimate: float, lower: float, upper: float, level: float) -> str:
    estimate_text, lower_text, upper_text = format_distinct([estimate, lower, upper])
    return f"{estimate_text} ({format_level(level)} interval {lower_text} to {upper_text})"
