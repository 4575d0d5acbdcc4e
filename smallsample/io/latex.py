"""LaTeX tables that fit the page of the `article` class and need only the booktabs package.

A table that is too wide gets a smaller font, then wrapped text, and is finally split between
columns. All output compiles with pdflatex.
"""

import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

lazy import pandas as pd

from smallsample.io.text import NUMBER_PATTERN, escape_control_characters

_MAX_WIDTH_POINTS = 340  # the text width of `article` is 345
_MAX_HEIGHT_POINTS = 500  # its text height is 550, less the rules and the caption's spacing
_MAX_PAGE_ROWS = 40
_CAPTION_LINE_EMS = 30
_WRAP_EMS = (24, 16, 12, 9, 7)  # column widths to try, in order
_MAX_WORD_EMS = 18  # half the page; only a wider word is broken
_MAX_PENDING_FLOATS = 10  # LaTeX limits the number of floats that await placement
_ALLOW_BREAK = r"\allowbreak{}"

_GREEK_LOWERCASE = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
_GREEK_UPPERCASE = (
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P - Sigma T Upsilon Phi X Psi Omega"
)
_SYMBOL_COMMANDS = {
    0xB1: "pm", 0xB5: "mu", 0xB7: "cdot", 0xD7: "times", 0xF7: "div", 0x3D1: "vartheta",
    0x3D5: "phi", 0x3F5: "epsilon", 0x2113: "ell", 0x2190: "leftarrow", 0x2192: "rightarrow",
    0x2208: "in", 0x221A: "surd", 0x221E: "infty", 0x2248: "approx", 0x2260: "neq",
    0x2264: "leq", 0x2265: "geq",
}  # fmt: skip
_GREEK_COMMANDS = {
    **dict(enumerate(_GREEK_LOWERCASE.split(), 0x3B1)),
    **dict(enumerate(_GREEK_UPPERCASE.split(), 0x391)),
}
_MATH_ESCAPES = {
    chr(code): rf"\{name} " if len(name) > 1 else name
    for code, name in (_GREEK_COMMANDS | _SYMBOL_COMMANDS).items()
} | {"\u2212": "-", "\u00b0": r"{}^\circ", "\u00b2": "{}^2", "\u00b3": "{}^3"}
_TEXT_ESCAPES = {
    **{char: f"${math.strip()}$" for char, math in _MATH_ESCAPES.items()},
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{'"': r"\texttt{\char34}", "`": r"\`{}", "\u00a0": "~"},
    **{char: char for char in "ßæÆœŒøØłŁ\u0131\u2013\u2014\u2018\u2019“”…¡¿§£€"},
}
# Keyed by Unicode combining character.
_ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327",
        "`'^~=u.\"rHvdcc",
        strict=True,
    )
)
_ALLOWED_MATH_COMMANDS = {
    name for name in (_GREEK_COMMANDS | _SYMBOL_COMMANDS).values() if len(name) > 1
} | set(
    re.findall(
        r"\w+",
        "hat widehat bar overline tilde widetilde dot ddot vec check sqrt frac mathrm mathbf "
        "mathit mathsf mathtt mathcal rm log ln exp min max sin cos arcsin arg inf sup lim Pr sum "
        "prod int partial nabla ast star circ dagger prime sim simeq propto equiv le ge ne ll gg "
        "to mid mp ldots cdots dots left right langle rangle lfloor rfloor lceil rceil quad "
        "varrho varpi cap cup subset top perp",
    )
)
# Matplotlib supports these commands, but LaTeX needs a package for them.
_COMMAND_SUBSTITUTES = {
    "text": "mathrm",
    "operatorname": "mathrm",
    "mathbb": "mathbf",
    "dfrac": "frac",
}
_SCIENTIFIC_PATTERN = r"(?P<digits>-?\d(?:\.\d+)?)e(?P<power>[-+]\d{2,3})"
_MATH_NOTATION = re.compile(rf"(?<![\w.\\])(?:(?P<symbol>p_[ad]|d_s)|{_SCIENTIFIC_PATTERN})(?!\w)")
_FORMULA = re.compile(r"(?<!\\)\$(.+?)(?<!\\)\$")
# Approximate widths in Computer Modern.
_CHARACTER_EMS = {
    **dict.fromkeys("il.,:;'![]|", 0.28),
    **dict.fromkeys(" -fjI", 0.34),
    **dict.fromkeys("rst()", 0.4),
    **dict.fromkeys("cez", 0.45),
    **dict.fromkeys("0123456789ago/_*$", 0.5),
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("m%#", 0.84),
    **dict.fromkeys("MW", 1.03),
}


# Escaping


def escape_text(value: object) -> str:
    """Return LaTeX that prints `str(value)` verbatim."""
    text = unicodedata.normalize("NFC", escape_control_characters(value))
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, text)))  # no dash ligatures


def _escape_character(char: str) -> str:
    if char in _TEXT_ESCAPES or char.isascii():
        return _TEXT_ESCAPES.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    latex = _TEXT_ESCAPES.get(base, base)
    if base.isascii() and all(accent in _ACCENT_COMMANDS for accent in accents):
        for accent in accents:
            latex = rf"\{_ACCENT_COMMANDS[accent]}{{{latex}}}"
        return latex
    # Unicode engines print the character. pdflatex prints its base letter or its code point.
    fallback = latex if base in _TEXT_ESCAPES or base.isascii() else f"(U+{ord(char):04X})"
    return rf"\ifdefined\Umathchar {char}\else {fallback}\fi{{}}"


def format_prose(value: str) -> str:
    """Escape text that this package generated, setting symbols such as p_d and 7e-18 as math."""
    parts, end = [], 0
    for match in _MATH_NOTATION.finditer(value):
        math = match["symbol"] or rf"{match['digits']}\times10^{{{int(match['power'])}}}"
        parts += [escape_text(value[end : match.start()]), f"${math}$"]
        end = match.end()
    return "".join([*parts, escape_text(value[end:])])


def format_number(value: str) -> str:
    """Convert the formatted number `value` to LaTeX."""
    if value.startswith("-"):
        return "$-$" + format_number(value[1:])
    return r"$\infty$" if value == "inf" else format_prose(value)


def format_label(value: str) -> str:
    """Convert a method's label, which may have formulas between dollar signs, to LaTeX."""
    return "".join(
        _format_formula(part) if index % 2 else escape_text(part.replace(r"\$", "$"))
        for index, part in enumerate(_FORMULA.split(value))
    )


def _format_formula(source: str) -> str:
    """Set `source` as math if it is well formed and uses only allowed commands, else as text."""
    math = re.sub(
        r"\\([a-z]+)", lambda match: "\\" + _COMMAND_SUBSTITUTES.get(match[1], match[1]), source
    )
    math = re.sub(r"(?<!\\)[%#&]", r"\\\g<0>", math).translate(str.maketrans(_MATH_ESCAPES))
    commands = set(re.findall(r"\\([A-Za-z]+|[^,;:! {}%#&_|])", math))
    unmatched_braces = re.sub(r"\\.|[^{}]", "", math)
    while "{}" in unmatched_braces:
        unmatched_braces = unmatched_braces.replace("{}", "")
    is_malformed = unmatched_braces or re.search(r"[_^]\s*($|[_^}])", math)
    is_allowed = commands <= _ALLOWED_MATH_COMMANDS and math.isascii() and math.isprintable()
    return f"${math}$" if is_allowed and not is_malformed else escape_text(f"${source}$")


# Measuring and wrapping


def estimate_width(latex: str) -> float:
    """Estimate the width of `latex` in Computer Modern, in ems, erring on the high side."""
    text = re.sub(r"\\ifdefined.*?\\else |\\fi\b|\\math[a-z]+", "", latex)
    operator_count = sum(len(re.findall("[-+=<>]", math)) for math in _FORMULA.findall(text))
    text = re.sub(r"\\(log|ln|exp|min|max|sin|cos|arcsin|arg|inf|sup|lim)\b", r" \1 ", text)
    text = re.sub(r"\\[A-Za-z]+", "W", text)  # any other command counts as one wide letter
    text = re.sub(r"(?<!\\)[${}^_]|\\", "", text)
    ems = sum(_CHARACTER_EMS.get(char, 0.79 if char.isascii() else 1) for char in text)
    return ems + 0.5 * operator_count


def _split_tokens(latex: str) -> list[str]:
    """Split `latex` into unbreakable tokens: characters, commands, groups and formulas."""
    block = r"\\ifdefined.*?\\fi\{\}|\$(?:\\.|[^$])+\$|\{[^{}]*\}"
    command = r"\\[_&%$#{}]|\\(?:[A-Za-z]+|.)\{(?:[^{}]|\{[^{}]*\})*\}"
    return re.findall(f"{block}|{command}|.", latex)


def _split_words(latex: str) -> list[str]:
    """Split `latex` after each space outside a formula."""
    words = [""]
    for token in _split_tokens(latex):
        words[-1] += token
        if token == " ":
            words.append("")
    return words


@dataclass(frozen=True)
class _FontSize:
    """A font size command, with its metrics and the padding of a column's sides in points."""

    command: str
    em: float
    line_height: float
    padding: int


_NORMAL_SIZE = _FontSize(r"\normalsize", 10, 12, 6)
_SMALL_SIZE = _FontSize(r"\small", 9.25, 11, 4)
_FOOTNOTE_SIZE = _FontSize(r"\footnotesize", 8.5, 9.5, 3)


@dataclass(frozen=True)
class _Column:
    """The LaTeX `cells` of a column, header first, and its width in `ems`.

    The label of an unnamed table is a checksum of this class's `repr`. Renaming the class or a
    field therefore changes labels that documents refer to.
    """

    cells: list[str]
    numeric: bool
    ems: float
    wraps: bool = False

    @property
    def alignment(self) -> str:
        """The column specifier in a `tabular` environment."""
        return "r" if self.numeric else "l"

    def wrap_to_width(self, ems: float) -> _Column:
        """Return the column wrapped to `ems`, or to its widest word or number if that is wider."""
        numbers = self.cells[1:] if self.numeric else []
        words = {word.strip() for cell in self.cells for word in _split_words(cell)}
        word_ems = min(max(map(estimate_width, words)), _MAX_WORD_EMS)
        ems = max([ems, word_ems, *map(estimate_width, numbers)]) + 0.1
        return replace(self, ems=ems, wraps=True) if ems < self.ems else self

    def split_lines(self, row: int) -> list[str]:
        """Return the lines of the cell in `row`, where row 0 is the header."""
        if not self.wraps:
            return [self.cells[row]]
        lines = [""]
        for word in _split_words(self.cells[row]):
            for part in _split_tokens(word) if estimate_width(word.strip()) > self.ems else [word]:
                if lines[-1] and estimate_width((lines[-1] + part).strip()) > self.ems:
                    lines.append("")
                lines[-1] += part
        return [line.strip() for line in lines]

    def format_cell(self, row: int) -> str:
        """Return the cell in `row`. A wrapped header is bottom-aligned, other cells top-aligned."""
        lines = self.split_lines(row)
        if len(lines) == 1:
            return lines[0]
        begin = rf"\begin{{tabular}}[{'t' if row else 'b'}]{{@{{}}{self.alignment}@{{}}}}"
        return begin + r"\\".join(lines) + r"\end{tabular}"


# Tables


def detect_numeric_columns(cells: pd.DataFrame) -> list[bool]:
    """Return whether each column of the formatted `cells` is numeric, and so right-aligned."""
    number = re.compile(f"(?:[<>]?{NUMBER_PATTERN}%?|-?inf|)")
    return [all(number.fullmatch(cell) for cell in column) for _, column in cells.items()]


def format_latex_table(
    cells: pd.DataFrame,
    caption: str,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """Format `cells` as one `table` environment, or as many as are needed to fit the pages.

    Parameters
    ----------
    cells : DataFrame
        The cells, already formatted as text.
    caption : str
        Caption of the first environment.
    name : str or None
        Name of a study's table, which is labelled `tab:NAME`. If None, the label is a checksum,
        and text cells are treated as user data, in which nothing is set as math.
    labels : mapping of str to str, or None
        Display labels, which may contain formulas, for the cells and headers that equal a key.

    Returns
    -------
    str
        The LaTeX source.
    """
    columns = _build_columns(cells, labels or {}, format_prose if name else escape_text)
    font_size, blocks = _fit_page_width(columns)
    title = _format_caption(caption)
    if name is None:
        name = f"{zlib.crc32(repr([caption, columns]).encode()):08x}"
    key = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"+{ord(match[0]):x}", name)
    caption_height = _NORMAL_SIZE.line_height * (1 + estimate_width(title) // _CAPTION_LINE_EMS)
    max_lines = (_MAX_HEIGHT_POINTS - caption_height) / font_size.line_height
    pages = [(block, rows) for block in blocks for rows in _split_pages(block, max_lines)]
    lines = []
    for index, (block, rows) in enumerate(pages):
        if index and index % _MAX_PENDING_FLOATS == 0:
            lines += [r"\clearpage"]
        lines += [r"\begin{table}", r"\centering"]
        if index:
            lines += [r"\addtocounter{table}{-1}\caption[]{Continued.}"]
        else:
            lines += [rf"\caption{{{title}}}", rf"\label{{tab:{key}}}"]
        lines += [rf"{font_size.command}\setlength{{\tabcolsep}}{{{font_size.padding}pt}}"]
        lines += [*_format_tabular(block, rows), r"\end{table}"]
    return "\n".join([*lines, ""])


def _format_caption(caption: str) -> str:
    """Format `caption` ragged-right, since names do not hyphenate. Long words break anywhere."""
    max_ems = _WRAP_EMS[0]
    title = "".join(
        _ALLOW_BREAK.join(_split_tokens(word)) if estimate_width(word) > max_ems else word
        for word in _split_words(format_prose(caption))
    )
    return title if estimate_width(title) < max_ems else rf"\protect\raggedright {title}"


def _build_columns(
    cells: pd.DataFrame, labels: Mapping[str, str], format_text: Callable[[str], str]
) -> list[_Column]:
    latex_labels = {name: format_label(label) for name, label in labels.items()}
    columns = []
    for (header, values), numeric in zip(cells.items(), detect_numeric_columns(cells), strict=True):
        body = [
            format_number(value) if numeric else latex_labels.get(value) or format_text(value)
            for value in values
        ]
        latex = [latex_labels.get(str(header)) or format_prose(str(header)), *body]
        columns.append(_Column(latex, numeric, max(map(estimate_width, set(latex)))))
    return columns


def _is_within_page(columns: list[_Column], font_size: _FontSize = _FOOTNOTE_SIZE) -> bool:
    width = sum(column.ems * font_size.em + 2 * font_size.padding for column in columns)
    return width <= _MAX_WIDTH_POINTS


def _fit_page_width(columns: list[_Column]) -> tuple[_FontSize, list[list[_Column]]]:
    """Choose the font size, and split `columns` into blocks that each repeat the key columns."""
    for font_size in (_NORMAL_SIZE, _SMALL_SIZE, _FOOTNOTE_SIZE):
        if _is_within_page(columns, font_size):
            return font_size, [columns]
    for ems in _WRAP_EMS:
        wrapped = [column.wrap_to_width(0 if column.numeric else ems) for column in columns]
        if _is_within_page(wrapped):
            return _FOOTNOTE_SIZE, [wrapped]
    wrapped = [column.wrap_to_width(0 if column.numeric else _WRAP_EMS[-2]) for column in columns]
    key_columns = wrapped[: _count_key_columns(wrapped)]
    blocks = [list(key_columns)]
    for column in wrapped[len(key_columns) :]:
        if len(blocks[-1]) > len(key_columns) and not _is_within_page([*blocks[-1], column]):
            blocks.append(list(key_columns))
        blocks[-1].append(column)
    return _FOOTNOTE_SIZE, blocks


def _count_key_columns(columns: list[_Column]) -> int:
    """Count the leading columns that identify a row, leaving room for the widest other column."""
    widest = max(columns, key=lambda column: column.ems)
    for count in range(1, len(columns)):
        keys = list(zip(*(column.cells for column in columns[:count]), strict=True))
        if len(set(keys)) == len(keys) or not _is_within_page([*columns[: count + 1], widest]):
            return count
    return 1


def _split_pages(columns: list[_Column], max_lines: float) -> Iterator[list[int]]:
    """Yield the row indices of each page, which has at most `max_lines` with the header."""
    header_height, *row_heights = (
        max(len(column.split_lines(row)) for column in columns)
        for row in range(len(columns[0].cells))
    )
    rows: list[int] = []
    line_count = header_height
    for row, height in enumerate(row_heights, 1):
        if rows and (line_count + height > max_lines or len(rows) == _MAX_PAGE_ROWS):
            yield rows
            rows, line_count = [], header_height
        rows.append(row)
        line_count += height
    yield rows


def _format_tabular(columns: list[_Column], rows: list[int]) -> list[str]:
    """Return the lines of a `tabular` environment with the header and `rows`."""
    header, *body = (
        " & ".join(column.format_cell(row) for column in columns) + r" \\" for row in [0, *rows]
    )
    begin = rf"\begin{{tabular}}{{{''.join(column.alignment for column in columns)}}}"
    return [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
