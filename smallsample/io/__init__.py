"""Input and output: table readers, saved priors, and result writers.

A table passes through these modules in order:

1. `text` opens, decompresses and decodes the input.
2. `csv`, `excel` or `parquet` parses it into cells, and `header` locates the header row.
3. `table` gives access to columns by name, and drops excluded, summary and invalid rows.
   `streaming` joins batches and files into one such table.
4. `schema` gives each column in use its type.
5. `groups`, `scores` or `type_counts` extracts the input of one command.

This file imports no submodule, because every workflow job pays for each import.
"""
