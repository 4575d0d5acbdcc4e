"""Write the scores of some methods on some repeats of some conditions."""

from smallsample.pipeline.job import run_job
from smallsample.studies.custom_methods import CustomMethod
from smallsample.studies.simulation.experiment import Experiment
from smallsample.studies.simulation.parts import write_part

params = snakemake.params

with run_job(snakemake) as job:
    methods = [CustomMethod(**settings) for settings in params.methods]
    experiment = Experiment(job.study_directory, methods=methods, **params.experiment)
    repeats = range(*params.repeats)
    write_part(
        job.get_temporary_path(snakemake.output[0]),
        (chunk for condition in params.conditions for chunk in experiment.run(condition, repeats)),
    )
