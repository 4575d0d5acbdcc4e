"""The report of a study of intervals."""
