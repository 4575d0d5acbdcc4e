# From errors.parquet to tables, the ranking and figures. These rules are cheap, so they run locally.
# A stage also writes its findings and charts as data, for the figures and the page.

from dataclasses import asdict

from smallsample.studies.styles import STYLE_SUFFIX

CONTENT_FILES = {stage: f".smallsample/contents/{stage}.json" for stage in outline.stages}
NON_RANKING_STAGES = [stage for stage in outline.stages if stage != "ranking"]
FIGURES = [figure for stage in NON_RANKING_STAGES for figure in outline.list_figures(stage)]
RANKING_FIGURES = outline.list_figures("ranking")
REPORTED_FILES = ("second_grid.parquet", "coverage_summary.parquet", "examples.parquet")
ERROR_FILES = ["errors.parquet", *(name for name in MEASUREMENT_FILES if name in REPORTED_FILES)]
STYLE_OPTIONS = {"width": study.figure_width, "style": study.figure_style}
# The methods whose exact curves are drawn between the study's probabilities
CURVE_METHODS = [
    asdict(variant) for variant in getattr(study, "variants", []) if study.kind == "errors"
]
STYLE_FILE_RESULTS = (
    list_figure_files(FIGURES)[:1] if (study.figure_style or "").endswith(STYLE_SUFFIX) else []
)
# The results whose jobs may read the user's files. `provenance` follows their job records.
USER_DEPENDENT_RESULTS = [*ERROR_FILES, *STYLE_FILE_RESULTS]


rule tables:
    """Compute the tables and findings, and what the figures show."""
    input:
        errors=get_result_paths(ERROR_FILES),
        stamp=make_stamp_input("tables", modules=outline.list_modules("tables")),
    output:
        contents=STATE_DIRECTORY / "contents/tables.json",
        tables=mark_for_report(outline.list_files("tables"), outline.list_tables("tables")),
    log:
        STATE_DIRECTORY / "logs/tables.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=400 + ERROR_ROW_COUNT // 4000,
    params:
        sections=lambda wildcards: outline.get_settings("tables"),
        methods=lambda wildcards: CURVE_METHODS,
        study_directory=get_study_directory,
    script:
        "../scripts/tables.py"


if "optimal_m" in outline.stages:

    rule optimal_m:
        """Search for the m with the least exact error."""
        input:
            stamp=make_stamp_input(
                "optimal_m", script="tables", modules=outline.list_modules("optimal_m")
            ),
        output:
            contents=STATE_DIRECTORY / "contents/optimal_m.json",
            tables=mark_for_report(
                outline.list_files("optimal_m"), outline.list_tables("optimal_m")
            ),
        log:
            STATE_DIRECTORY / "logs/optimal_m.log",
        benchmark:
            STATE_DIRECTORY / "benchmarks/optimal_m.tsv"
        localrule: True
        conda:
            CONDA_ENVIRONMENT
        params:
            sections=lambda wildcards: outline.get_settings("optimal_m"),
        script:
            "../scripts/tables.py"


if "ranking" in outline.stages:

    rule friedman_nemenyi:
        """Rank the methods, test their differences, and draw the critical difference."""
        input:
            errors=OUTPUT_DIRECTORY / "errors.parquet",
            stamp=make_stamp_input("friedman_nemenyi", modules=outline.list_modules("ranking")),
        output:
            contents=STATE_DIRECTORY / "contents/ranking.json",
            tables=mark_for_report(outline.list_files("ranking"), outline.list_tables("ranking")),
            figures=mark_for_report(list_figure_files(RANKING_FIGURES), RANKING_FIGURES),
        log:
            STATE_DIRECTORY / "logs/friedman_nemenyi.log",
        localrule: True
        conda:
            CONDA_ENVIRONMENT
        resources:
            mem_mb=400 + ERROR_ROW_COUNT // 4000,
        params:
            sections=lambda wildcards: outline.get_settings("ranking"),
            style_options=lambda wildcards: STYLE_OPTIONS,
            study_directory=get_study_directory,
        script:
            "../scripts/friedman_nemenyi.py"


rule figures:
    """Draw the other figures, as PNG and PDF. As a target, it builds every figure."""
    input:
        contents=get_result_paths(CONTENT_FILES[stage] for stage in NON_RANKING_STAGES),
        after=make_order_only_input(list_figure_files(RANKING_FIGURES), make_stamp_input("figures")),
        stamp=make_stamp_input("figures"),
    output:
        mark_for_report(list_figure_files(FIGURES), FIGURES),
    log:
        STATE_DIRECTORY / "logs/figures.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    threads: min(4, 1 + len(FIGURES) // 3)
    params:
        style_options=lambda wildcards: STYLE_OPTIONS,
        study_directory=get_study_directory,
    script:
        "../scripts/figures.py"
