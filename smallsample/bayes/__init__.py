"""Posterior distributions, decision rules and MAP estimates (Kochanski 2004)."""
