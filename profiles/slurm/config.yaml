__use_yte__: true
__definitions__:
  - import subprocess
executor: slurm
jobs: 100
# Small jobs share an allocation: up to this many of a kind, on at most `cores` cores.
cores: 2
group-components:
  - samples=50
  - counts=50
  - cells=50
  - coverage=50
  - simulate=50
  - type_samples=10
  - type_scores=50
  - splits=10
  - classify=10
# squeue soon forgets a finished job, which the executor then takes for running. So it is the
# choice only where sacct cannot answer the executor's query.
?if subprocess.getstatusoutput("sacct -X --noheader --clusters all --name smallsample")[0]:
  slurm-status-command: squeue
?else:
  slurm-status-command: sacct
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
latency-wait: 60
show-failed-logs: true
