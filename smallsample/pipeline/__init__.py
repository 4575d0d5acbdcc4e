"""Run a study's workflow: the output directory, job freshness, provenance and archives."""
