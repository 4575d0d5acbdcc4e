# For a study type whose errors.parquet is the concatenation of its CELL_FILES.


rule collect:
    """Concatenate the rows of all cells."""
    input:
        cells=get_result_paths(CELL_FILES),
        stamp=make_stamp_input("collect"),
    output:
        OUTPUT_DIRECTORY / "errors.parquet",
    log:
        STATE_DIRECTORY / "logs/collect.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        cells=CELL_FILES,
    script:
        "../scripts/collect.py"
