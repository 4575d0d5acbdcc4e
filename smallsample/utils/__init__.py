"""Validation, label alignment, random sampling and numerical helpers for all other layers."""
