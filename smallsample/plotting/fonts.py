"""Choose the fonts of a figure from the characters that it shows."""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font
lazy from fontTools import subset

from smallsample.io.atomic import write_atomically

_DEFAULT_FAMILY = "DejaVu Sans"
_DEFAULT_FACES = ("DejaVuSans", "DejaVuSans-Oblique", "DejaVuSans-Bold", "DejaVuSans-BoldOblique")
_LATIN_FAMILY = "smallsample Latin"
_LATIN_CHARACTERS = frozenset(
    map(chr, [*range(0x20, 0x7F), *range(0xA0, 0x100), 0x2013, 0x2026, 0x2212, 0x2264, 0x2265])
)
_LATIN_MATH_PARAMS = {
    "mathtext.fontset": "custom",
    "mathtext.it": f"{_LATIN_FAMILY}:italic",
    **{f"mathtext.{name}": _LATIN_FAMILY for name in ("rm", "cal", "tt", "bf", "sf", "bfit")},
}


class FontFallback(NamedTuple):
    """The font families to add for a text, and the characters that no installed font has."""

    families: list[str]
    missing_characters: list[str]


def find_font_fallback(text: str) -> FontFallback:
    """Find installed fonts for the characters of `text` that the current font lacks."""
    missing = _list_missing_characters(get_font(findfont(FontProperties())), sorted(set(text)))
    families = []
    for path in _list_installed_fonts() if missing else []:
        with suppress(OSError, RuntimeError):  # a damaged file, or a font of bitmaps
            font = FT2Font(path)
            remaining = _list_missing_characters(font, missing)
            if font.scalable and not font.family_name.startswith(".") and remaining != missing:
                if font.family_name not in fontManager.get_font_names():
                    fontManager.addfont(path)  # it is newer than Matplotlib's list
                families.append(font.family_name)
                missing = remaining
        if not missing:
            break
    return FontFallback(families, missing)


def _list_missing_characters(font: FT2Font, characters: Iterable[str]) -> list[str]:
    return [
        char for char in characters if char.isprintable() and not font.get_char_index(ord(char))
    ]


@cache
def _list_installed_fonts() -> list[str]:
    """Return the paths of the system's fonts, with sans-serif and regular faces first."""
    return sorted(
        (path for path in font_manager.findSystemFonts() if "LastResort" not in path),
        key=lambda path: ("Sans" not in Path(path).name, "Regular" not in Path(path).name, path),
    )


def get_latin_font_params(text: str) -> dict[Any, Any]:
    """Return rcParams that replace the default font by its Latin subset, if that has all of `text`.

    The glyphs are the same, and a PDF takes half the time, as there is less of the font to read.
    """
    is_default = Path(findfont(FontProperties())).stem == _DEFAULT_FACES[0]
    if not is_default or not _LATIN_CHARACTERS.issuperset(text.replace("\n", "")):
        return {}
    _register_latin_fonts()
    has_math_command = "\\" in text or matplotlib.rcParams["mathtext.fontset"] != "dejavusans"
    return {"font.family": [_LATIN_FAMILY, _DEFAULT_FAMILY]} | (
        {} if has_math_command else _LATIN_MATH_PARAMS
    )


@cache
def _register_latin_fonts() -> None:
    """Add the subsets to Matplotlib's list of fonts. They are created once, in its cache."""
    directory = Path(matplotlib.get_cachedir(), f"smallsample-latin-v2-{matplotlib.__version__}")
    for face in _DEFAULT_FACES:
        path = directory / f"{face}.ttf"
        if not path.is_file():
            data = _build_latin_subset(Path(matplotlib.get_data_path(), "fonts", "ttf", path.name))
            directory.mkdir(exist_ok=True)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
        entry = font_manager.ttfFontProperty(FT2Font(str(path)))
        fontManager.ttflist.append(replace(entry, name=_LATIN_FAMILY))


def _build_latin_subset(path: Path) -> bytes:
    options = subset.Options(glyph_names=True, recommended_glyphs=True, notdef_outline=True)
    options.layout_scripts = ["DFLT", "latn"]
    options.legacy_kern = True  # mathtext reads that table
    options.drop_tables += ["FFTM", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=map(ord, _LATIN_CHARACTERS))
    with subset.load_font(path, options) as font, io.BytesIO() as buffer:
        subsetter.subset(font)
        font.save(buffer)
        return buffer.getvalue()
