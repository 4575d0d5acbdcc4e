# Draw samples, count their windows, and compute and average errors. A wildcard may be `all`.

from smallsample.studies.errors.jobs import ErrorJobs

JOBS = ErrorJobs(study)
SAMPLE_PATTERN = "samples/p{p}.parquet"
COUNTS_PATTERN = "counts/p{p}_size{size}.parquet"
CELL_FILES = format_names("cells/{method}/p{p}_size{size}_pd{p_d}_ds{d_s}.parquet", JOBS.cell_jobs)
SECOND_GRID_FILES = format_names("cells/{method}/second_grid.parquet", JOBS.second_grid_jobs)
RISK_FILES = format_names("cells/{method}/risks.parquet", JOBS.risk_jobs)
CURVE_FILES = format_names("cells/{method}/curves.parquet", JOBS.risk_jobs)

ERROR_ROW_COUNT = JOBS.row_count
MEASUREMENT_FILES = [
    *format_names(SAMPLE_PATTERN, JOBS.sample_jobs),
    *format_names(COUNTS_PATTERN, JOBS.count_jobs),
    *CELL_FILES,
    *SECOND_GRID_FILES,
    *["second_grid.parquet"] * bool(SECOND_GRID_FILES),
    *RISK_FILES,
    *CURVE_FILES,
    *["risks.parquet"] * bool(RISK_FILES),
    "amae.parquet",
    "adiff.parquet",
]

if study.generator == "r":

    rule samples:
        """Draw every sample from R's single stream."""
        input:
            stamp=make_stamp_input("samples"),
        output:
            get_result_paths(format_names(SAMPLE_PATTERN, JOBS.list_sample_inputs({}))),
        log:
            STATE_DIRECTORY / "logs/samples.log",
        benchmark:
            STATE_DIRECTORY / "benchmarks/samples.tsv"
        group:
            get_group_if_small("samples", JOBS.estimate_sample_seconds, [{}])
        conda:
            CONDA_ENVIRONMENT
        resources:
            **request_resources(JOBS.estimate_sample_seconds),
        params:
            generator=study.generator,
            seed=study.seed,
            lengths=JOBS.list_sample_lengths,
        script:
            "../scripts/samples.py"

else:

    rule samples:
        """Draw the sample for one probability."""
        input:
            stamp=make_stamp_input("samples"),
        output:
            OUTPUT_DIRECTORY / "samples/p{p}.parquet",
        log:
            STATE_DIRECTORY / "logs/samples/p{p}.log",
        cache: True
        group:
            get_group_if_small("samples", JOBS.estimate_sample_seconds, JOBS.sample_jobs)
        conda:
            CONDA_ENVIRONMENT
        resources:
            **request_resources(JOBS.estimate_sample_seconds),
        params:
            generator=study.generator,
            seed=study.seed,
            lengths=JOBS.list_sample_lengths,
        script:
            "../scripts/samples.py"


rule counts:
    """Count how many windows of each sample end in each outcome."""
    input:
        samples=make_results_input(SAMPLE_PATTERN, JOBS.list_sample_inputs),
        stamp=make_stamp_input("counts"),
    output:
        OUTPUT_DIRECTORY / "counts/p{p}_size{size}.parquet",
    log:
        STATE_DIRECTORY / "logs/counts/p{p}_size{size}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/counts/p{p}_size{size}.tsv"
    group:
        get_group_if_small("counts", JOBS.estimate_count_seconds, JOBS.count_jobs)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(JOBS.estimate_count_seconds, JOBS.estimate_count_megabytes),
    params:
        probabilities=JOBS.get_probabilities,
        sizes=JOBS.get_sizes,
        trials=study.window_count,
    script:
        "../scripts/counts.py"


rule mae:
    """Compute the MAE and the other metrics of the cells that `split_by` assigns to a job."""
    input:
        counts=make_results_input(COUNTS_PATTERN, JOBS.list_count_inputs),
        stamp=make_stamp_input("mae"),
    output:
        OUTPUT_DIRECTORY / "cells/{method}/p{p}_size{size}_pd{p_d}_ds{d_s}.parquet",
    log:
        STATE_DIRECTORY / "logs/mae/{method}/p{p}_size{size}_pd{p_d}_ds{d_s}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/mae/{method}/p{p}_size{size}_pd{p_d}_ds{d_s}.tsv"
    group:
        get_group_if_small("cells", JOBS.estimate_cell_seconds, JOBS.cell_jobs)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(JOBS.estimate_cell_seconds, JOBS.estimate_cell_megabytes),
    params:
        methods=JOBS.serialize_methods,
        probabilities=JOBS.get_probabilities,
        sizes=JOBS.get_sizes,
        trials=study.window_count,
        grid=JOBS.get_source_grid,
        count_probabilities=JOBS.list_count_probabilities,
        losses=study.losses,
        study_directory=get_study_directory,
    script:
        "../scripts/mae.py"


rule amae_adiff:
    """Concatenate the cells, and average over p: each method's AMAE, and each pair's ADIFF."""
    input:
        cells=get_result_paths(CELL_FILES),
        stamp=make_stamp_input("amae_adiff"),
    output:
        errors=OUTPUT_DIRECTORY / "errors.parquet",
        amae=OUTPUT_DIRECTORY / "amae.parquet",
        adiff=OUTPUT_DIRECTORY / "adiff.parquet",
    log:
        STATE_DIRECTORY / "logs/amae_adiff.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=400 + ERROR_ROW_COUNT // 4000,
    params:
        order=JOBS.row_order,
        cells=CELL_FILES,
    script:
        "../scripts/amae_adiff.py"


if study.second_grid:

    rule second_grid:
        """Compute exact errors on the second grid of probabilities."""
        input:
            stamp=make_stamp_input("second_grid", script="mae"),
        output:
            OUTPUT_DIRECTORY / "cells/{method}/second_grid.parquet",
        log:
            STATE_DIRECTORY / "logs/second_grid/{method}.log",
        benchmark:
            STATE_DIRECTORY / "benchmarks/second_grid/{method}.tsv"
        group:
            get_group_if_small("cells", JOBS.estimate_cell_seconds, JOBS.second_grid_jobs)
        conda:
            CONDA_ENVIRONMENT
        resources:
            **request_resources(JOBS.estimate_cell_seconds, JOBS.estimate_cell_megabytes),
        params:
            methods=JOBS.serialize_methods,
            probabilities=study.second_grid,
            sizes=study.ranked_sizes,
            trials=0,
            grid=study.second_grid,
            losses=study.losses,
            study_directory=get_study_directory,
        script:
            "../scripts/mae.py"

    rule collect:
        """Concatenate the cells of the second grid."""
        input:
            cells=get_result_paths(SECOND_GRID_FILES),
            stamp=make_stamp_input("collect"),
        output:
            OUTPUT_DIRECTORY / "second_grid.parquet",
        log:
            STATE_DIRECTORY / "logs/collect.log",
        localrule: True
        conda:
            CONDA_ENVIRONMENT
        params:
            order=JOBS.row_order,
            cells=SECOND_GRID_FILES,
        script:
            "../scripts/collect.py"


if RISK_FILES:

    rule risks:
        """Compute one method's Bayes risks and worst cases over continuous p."""
        input:
            stamp=make_stamp_input("risks"),
        output:
            risks=OUTPUT_DIRECTORY / "cells/{method}/risks.parquet",
            curves=OUTPUT_DIRECTORY / "cells/{method}/curves.parquet",
        log:
            STATE_DIRECTORY / "logs/risks/{method}.log",
        benchmark:
            STATE_DIRECTORY / "benchmarks/risks/{method}.tsv"
        group:
            get_group_if_small("risks", JOBS.estimate_risk_seconds, JOBS.risk_jobs)
        conda:
            CONDA_ENVIRONMENT
        resources:
            **request_resources(JOBS.estimate_risk_seconds),
        params:
            methods=JOBS.serialize_methods,
            losses=study.losses,
            sizes=study.ranked_sizes,
            plotted_sizes=study.plotted_sizes,
            weighting=study.weighting_fields,
            worst_case=study.finds_worst_case,
            study_directory=get_study_directory,
        script:
            "../scripts/risks.py"

    rule losses:
        """Compute the tables and charts of the extra losses, the Bayes risk and the worst case."""
        input:
            errors=OUTPUT_DIRECTORY / "errors.parquet",
            risks=get_result_paths(RISK_FILES),
            curves=get_result_paths(CURVE_FILES),
            stamp=make_stamp_input("losses", modules=outline.list_modules("losses")),
        output:
            risks=OUTPUT_DIRECTORY / "risks.parquet",
            contents=STATE_DIRECTORY / "contents/losses.json",
            tables=mark_for_report(outline.list_files("losses"), outline.list_tables("losses")),
        log:
            STATE_DIRECTORY / "logs/losses.log",
        localrule: True
        conda:
            CONDA_ENVIRONMENT
        resources:
            mem_mb=400 + ERROR_ROW_COUNT // 4000,
        params:
            sections=lambda wildcards: outline.get_settings("losses"),
        script:
            "../scripts/losses.py"
