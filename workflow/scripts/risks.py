"""Write one method's Bayes risks and worst cases, and its exact losses on a fine grid."""

import pyarrow as pa

from smallsample.experiment.engine import build_cell_columns, compute_errors
from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.risks import Weighting, compute_risks, refine_grid
from smallsample.io.parquet import build_arrow_table, write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.errors.methods import Variant, load_losses

params, output = snakemake.params, snakemake.output

with run_job(snakemake) as job:
    weighting = Weighting(**params.weighting)
    sizes = [parse_size(size) for size in params.sizes]
    plotted_sizes = [parse_size(size) for size in params.plotted_sizes]
    (method,) = (Variant(**fields).load_method(job.study_directory) for fields in params.methods)
    losses = load_losses(params.losses, job.study_directory)
    rows = list(compute_risks(method, sizes, losses, weighting, params.worst_case))
    grid = refine_grid(weighting.grid) if losses and not method.d_s else weighting.grid
    curves = build_cell_columns(
        grid,
        plotted_sizes,
        [method],
        compute_errors(grid, plotted_sizes, [method], losses=losses),
    )
    write_parquet(
        job.get_temporary_path(output.risks),
        [pa.Table.from_pylist([row._asdict() for row in rows])],
    )
    write_parquet(job.get_temporary_path(output.curves), [build_arrow_table(curves)])
