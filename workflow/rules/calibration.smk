# Calibration studies: one simulation job for each number of groups, population and design.

import re
from dataclasses import asdict

SCENARIOS_BY_CELL = {}
for scenario in study.scenarios:
    cell = f"groups{scenario.groups}_{scenario.population}_{scenario.design}"
    SCENARIOS_BY_CELL.setdefault(cell, []).append(scenario)
COVERAGE_JOBS = [{"cell": cell} for cell in SCENARIOS_BY_CELL]
MEASUREMENT_FILES = CELL_FILES = format_names("cells/{cell}.parquet", COVERAGE_JOBS)

get_scenarios = lambda wildcards: SCENARIOS_BY_CELL[wildcards["cell"]]
estimate_coverage_seconds = lambda wildcards: sum(
    scenario.repeats * (50 + scenario.groups) / 2e3 for scenario in get_scenarios(wildcards)
)
estimate_coverage_megabytes = lambda wildcards: max(
    scenario.groups / 1000 + scenario.observation_count / 5000
    for scenario in get_scenarios(wildcards)
)


rule coverage:
    """Simulate the scenarios of one number of groups, population and design."""
    input:
        stamp=make_stamp_input("coverage"),
    output:
        OUTPUT_DIRECTORY / "cells/{cell}.parquet",
    log:
        STATE_DIRECTORY / "logs/coverage/{cell}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/coverage/{cell}.tsv"
    wildcard_constraints:
        cell="|".join(map(re.escape, SCENARIOS_BY_CELL)),
    group:
        get_group_if_small("coverage", estimate_coverage_seconds, COVERAGE_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_coverage_seconds, estimate_coverage_megabytes),
    params:
        scenarios=lambda wildcards: list(map(asdict, get_scenarios(wildcards))),
        methods=lambda wildcards: [method.settings for method in study.variants],
        settings=lambda wildcards: study.job_settings,
        study_directory=get_study_directory,
    script:
        "../scripts/coverage.py"


include: "collect.smk"
