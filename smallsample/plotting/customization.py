"""A study's choices for its figures: display labels, a width and a Matplotlib style."""

import re
from dataclasses import dataclass

lazy from matplotlib.font_manager import findfont, get_font
lazy from matplotlib.mathtext import MathTextParser

from smallsample.errors import InputError
lazy from smallsample.plotting.fonts import find_font_fallback

_UNESCAPED_DOLLAR = re.compile(r"(?<!\\)\$")


@dataclass(frozen=True)
class FigureStyle:
    """The `width` of a figure in inches, and a Matplotlib `style` as a name or as rcParams."""

    width: float | None = None
    style: str | dict[str, str] | None = None


def contains_mathtext(label: str) -> bool:
    """Return whether `label` has an unescaped $."""
    return bool(_UNESCAPED_DOLLAR.search(label))


def validate_label(label: str) -> None:
    """Raise InputError if Matplotlib could not render `label`."""
    if not label.strip() or not label.isprintable():
        raise InputError(
            f"the label {label!r} is empty or has a control character; in YAML, put a label with "
            "a backslash in single quotes"
        )
    if len(_UNESCAPED_DOLLAR.findall(label)) % 2:
        raise InputError(f"the label '{label}' has an unmatched $; write \\$ for a dollar sign")
    if contains_mathtext(label):
        _validate_mathtext(label)
    if not label.isascii():
        _validate_glyphs(label)


def _validate_mathtext(label: str) -> None:
    try:
        MathTextParser("path").parse(label)
    except (ValueError, RecursionError) as error:
        reason = re.sub(r"^\w+Exception: |\s+\(at char.*", "", str(error).strip().splitlines()[-1])
        raise InputError(f"the label '{label}' cannot be drawn: {reason}") from None


def _validate_glyphs(label: str) -> None:
    if contains_mathtext(label):  # mathtext uses no fallback font
        font = get_font(findfont("DejaVu Sans"))
        missing_characters = [char for char in label if not font.get_char_index(ord(char))]
        reason = "the font for a label with mathtext has no"
    else:
        missing_characters = find_font_fallback(label).missing_characters
        reason = "no installed font has"
    if missing_characters:
        raise InputError(f"the label '{label}' cannot be drawn: {reason} {missing_characters[0]}")
