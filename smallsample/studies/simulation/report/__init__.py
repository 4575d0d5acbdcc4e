"""The sections of a simulation's report."""
