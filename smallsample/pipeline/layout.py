"""Paths relative to an output directory. The Snakemake rules define the remaining ones."""

from smallsample.user_code.dependencies import STATE_DIRECTORY_NAME

FORMAT_VERSION = 1

ERRORS = "errors.parquet"
SECOND_ERRORS = "second_grid.parquet"
RANKING = "ranking.json"
REPORT = "report.html"
PROVENANCE = "provenance"
STUDY = "provenance/study.yaml"
REQUIREMENTS = "provenance/requirements.txt"
MANIFEST = "manifest.json"
ARCHIVE = "archive.zip"
CHECKSUMS = "SHA256SUMS"  # only in an archive

STATE = STATE_DIRECTORY_NAME
JOBS = f"{STATE}/jobs"  # each job's stamp and record
TRACKED = f"{STATE}/receipts"  # the checksum of each file that smallsample wrote
SCRATCH = f"{STATE}/scratch"  # outputs that are being written
BACKUPS = f"{STATE}/set-aside"  # copies of outputs that were edited
