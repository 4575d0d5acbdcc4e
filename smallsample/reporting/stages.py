"""Computing a stage of a report: its table files, and the content for its figures and page."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from smallsample.plotting.charts import Chart, apply_labels, deserialize_chart, serialize_chart
lazy from smallsample.experiment.method import Method
lazy from smallsample.io.latex import detect_numeric_columns, format_latex_table
lazy from smallsample.io.parquet import read_parquet
lazy from smallsample.io.writers import to_json, write_csv
lazy from smallsample.reporting.sections import Item, Results, Table, restore_section


def read_charts(content_path: Path) -> dict[str, Chart]:
    """Return the chart of each figure by name, from the file that `write_stage` wrote."""
    return {
        item["name"]: deserialize_chart(item["chart"])
        for section in json.loads(content_path.read_bytes())
        for item in section["items"]
        if item["kind"] == "figure"
    }


_MAX_PAGE_ROWS = 500


def write_stage(
    settings: Iterable[Mapping[str, Any]],
    content_path: Path,
    output_paths: Mapping[str, Path],
    errors_path: Path | None = None,
    second_grid_path: Path | None = None,
    load_method: Callable[[str], Method] | None = None,
    coverage_summary_path: Path | None = None,
    examples_path: Path | None = None,
) -> None:
    """Compute the sections that `settings` describe, and write their files.

    `output_paths` maps the name of each table and document to its destination. `content_path`
    receives the findings, charts and table rows as JSON, for `read_charts` and `render_page`.
    """
    results = Results(
        errors=_read_results(errors_path),
        second_grid=_read_results(second_grid_path),
        load_method=load_method,
        summary=_read_results(coverage_summary_path),
        examples=_read_results(examples_path),
    )
    section_records = []
    for section in (restore_section(section_settings, results) for section_settings in settings):
        for name, build in section.list_documents().items():
            output_paths[name].write_text(to_json(build()) + "\n", encoding="utf-8")
        section_records.append(
            {
                "title": section.title,
                "text": section.format_introduction(),
                "findings": section.format_findings(),
                "labels": section.labels,
                "items": [
                    _build_item(item, output_paths, section.labels)
                    for item in section.list_numbered_items()
                ],
            }
        )
    content_path.write_text(to_json(section_records, None), encoding="utf-8")


def _read_results(path: Path | None) -> pd.DataFrame | None:
    if path is None:
        return None
    return read_parquet(path).to_pandas(self_destruct=True, split_blocks=True, use_threads=False)


def _build_item(
    item: Item, output_paths: Mapping[str, Path], labels: Mapping[str, str]
) -> dict[str, Any]:
    """Build `item`, write its files if it is a table, and return its JSON record."""
    item_type = type(item).__name__
    caption = f"{item_type} {item.number}. {item.caption}" if item.number else item.caption
    record = {
        "kind": item_type.lower(),
        "name": item.name,
        "caption": caption,
        "file": item.files[0],
    }
    if not isinstance(item, Table):
        return record | {"chart": serialize_chart(apply_labels(item.build(), labels))}
    cells = item.build()
    csv_path, latex_path = (output_paths[name] for name in item.files)
    with csv_path.open("wb") as file:
        write_csv(cells, file)
    text = format_latex_table(cells, item.caption, item.name, labels)  # LaTeX does the numbering
    latex_path.write_text(text, encoding="utf-8")
    return record | {
        "is_supplementary": item.is_supplementary,
        "columns": list(cells.columns),
        "numeric": detect_numeric_columns(cells),
        "rows": cells.head(_MAX_PAGE_ROWS).to_numpy().tolist(),
        "omitted": max(len(cells) - _MAX_PAGE_ROWS, 0),
    }
