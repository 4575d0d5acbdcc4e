"""Studies of the exact coverage and width of confidence intervals."""
