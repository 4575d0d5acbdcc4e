"""Rank tests for several methods on several problems (Demšar 2006)."""
