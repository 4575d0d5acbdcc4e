"""Snakemake plugins that run each job in a fork of one preloaded worker, and show the progress."""
