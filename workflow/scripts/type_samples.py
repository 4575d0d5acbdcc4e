"""Write the samples of one distribution, each as a row group."""

from smallsample.io.parquet import write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.unseen.compute import build_sample_tables, generate_samples
from smallsample.studies.unseen.distributions import load_true_probabilities
from smallsample.studies.unseen.schema import Distribution

params = snakemake.params

with run_job(snakemake) as job:
    distribution = Distribution(**params.distribution)
    truth = load_true_probabilities(distribution, params.seed, job.study_directory)
    samples = generate_samples(distribution.name, truth, params.sizes, params.repeats, params.seed)
    write_parquet(
        job.get_temporary_path(snakemake.output[0]),
        build_sample_tables(samples, params.sizes, params.repeats),
    )
