"""The parts of a report that all study types share: sections, number formatting and HTML.

A workflow lists its output files before it computes anything, so sections import pandas lazily.
"""
