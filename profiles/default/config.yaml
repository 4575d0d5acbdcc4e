__use_yte__: true
__definitions__:
  - import os, sys
# This profile takes precedence over the user's, which may name a cluster's executor.
?if "SNAKEMAKE_PROFILE" in os.environ or any(word.startswith("--prof") for word in sys.argv):
  scheduler: greedy # the default scheduler doubles the cost of a small job
?else:
  executor: smallsample
  scheduler: smallsample
  ?if not any(word.startswith(("--exe", "-e")) for word in sys.argv):
    max-jobs-per-timespan: 1000000/1s # the default of 100 protects a cluster
?if os.isatty(2):
  logger: smallsample
# Each job's stamp covers its params, code and files by content. Snakemake's own triggers would
# also fire after a reinstall, or when a project has moved.
rerun-triggers: [mtime]
rerun-incomplete: true
# The workflow holds a lock of its own, which a killed run cannot leave behind.
nolock: true
