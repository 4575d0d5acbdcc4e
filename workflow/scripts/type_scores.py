"""Write one method's scores on the samples of one distribution."""

from pathlib import Path

from smallsample.pipeline.job import run_job
from smallsample.studies.simulation.parts import write_part
from smallsample.studies.unseen.compute import SmootherExperiment, read_samples
from smallsample.studies.unseen.distributions import load_true_probabilities
from smallsample.studies.unseen.schema import Distribution, Smoother

params = snakemake.params

with run_job(snakemake) as job:
    distribution = Distribution(**params.distribution)
    truth = load_true_probabilities(distribution, params.seed, job.study_directory)
    experiment = SmootherExperiment(
        distribution, truth, [Smoother(**params.method)], params.metrics, job.study_directory
    )
    samples = read_samples(Path(snakemake.input.samples), truth.size)
    write_part(
        job.get_temporary_path(snakemake.output[0]),
        (chunk for size in params.sizes for chunk in experiment.run(samples, size, params.repeats)),
    )
