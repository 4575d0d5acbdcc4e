"""Draw a sample for each probability."""

from smallsample.experiment.sampling import draw_samples
from smallsample.io.parquet import write_sample
from smallsample.pipeline.job import report_progress, run_job

params = snakemake.params

with run_job(snakemake) as job:
    samples = draw_samples(params.generator, params.seed, params.lengths)
    for output, (p, length), sample in zip(snakemake.output, params.lengths, samples, strict=True):
        write_sample(
            job.get_temporary_path(output), report_progress(sample, length, f"drawing p = {p:g}")
        )
