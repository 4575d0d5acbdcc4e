# Simulation studies: jobs score the user's methods on the user's data, and `collect` joins them.

from smallsample.studies.simulation.jobs import PART_PATTERN, JobPlan

JOB_PLAN = JobPlan(study, OUTPUT_DIRECTORY)
SIMULATION_JOBS = JOB_PLAN.list_jobs()
PARTS = {PART_PATTERN.format(**job): JOB_PLAN.describe_part(job) for job in SIMULATION_JOBS}
RESULT_METHODS = study.method_names
COUNTS_FAILURES = True


rule simulate:
    """Score some methods on some repeats of some conditions."""
    input:
        stamp=make_stamp_input("simulate"),
    output:
        OUTPUT_DIRECTORY / PART_PATTERN,
    log:
        STATE_DIRECTORY / "logs/simulate/{method}/{condition}/{start}-{stop}.log",
    wildcard_constraints:
        method="[^/]+",
        condition="[^/]+",
        start="[0-9]+",
        stop="[0-9]+",
    group:
        get_group_if_small("simulate", JOB_PLAN.estimate_seconds, SIMULATION_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(JOB_PLAN.estimate_seconds, lambda wildcards: 1600),
    params:
        experiment=lambda wildcards: study.experiment_settings,
        conditions=lambda wildcards: JOB_PLAN.list_conditions(wildcards),
        methods=lambda wildcards: JOB_PLAN.list_method_settings(wildcards),
        repeats=lambda wildcards: [int(wildcards.start), int(wildcards.stop)],
        study_directory=get_study_directory,
    script:
        "../scripts/simulate.py"


include: "replicates.smk"


if "differences" in outline.stages:

    rule ranking:
        """Rank the methods, with the paired errors of their differences."""
        input:
            errors=OUTPUT_DIRECTORY / "errors.parquet",
            differences=OUTPUT_DIRECTORY / "differences.parquet",
            stamp=make_stamp_input("ranking", modules=outline.list_modules("differences")),
        output:
            contents=STATE_DIRECTORY / "contents/differences.json",
            tables=mark_for_report(
                outline.list_files("differences"), outline.list_tables("differences")
            ),
        log:
            STATE_DIRECTORY / "logs/ranking.log",
        localrule: True
        conda:
            CONDA_ENVIRONMENT
        params:
            sections=lambda wildcards: outline.get_settings("differences"),
        script:
            "../scripts/ranking.py"
