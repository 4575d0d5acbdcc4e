"""HTML representations of results for notebooks. Every name and value is escaped."""

from collections.abc import Iterable
from html import escape


def format_html_table(caption: str, rows: Iterable[tuple[object, object]]) -> str:
    """Format (name, value) `rows` as a table, omitting those whose value is None."""
    cells = "".join(
        f"<tr><th>{escape(str(name))}</th><td>{escape(_format_value(value))}</td></tr>"
        for name, value in rows
        if value is not None
    )
    # The classes stop Jupyter from rendering the text between two $ signs as a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{escape(caption)}</caption>{cells}</table>"
    )


def format_html_attributes(caption: str, result: object, *names: str) -> str:
    """Format the attributes `names` of `result` as a table."""
    return format_html_table(caption, [(name, getattr(result, name)) for name in names])


def _format_value(value: object) -> str:
    return f"{value:.8g}" if isinstance(value, float) else str(value)
