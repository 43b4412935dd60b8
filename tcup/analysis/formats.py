"""A table, and its forms as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_SYMBOLS = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    **{chr(0x3B1 + n): f"$\\{name}$" if name != "o" else "o" for n, name in enumerate(_GREEK.split())},
    **{
        unicodedata.lookup(f"GREEK CAPITAL LETTER {name.replace('Lambda', 'Lamda')}"): f"$\\{name}$"
        for name in ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega")
    },
    **{
        symbol: f"\\{name}{{}}"
        for symbol, name in {
            "\\": "textbackslash",
            "~": "textasciitilde",
            "^": "textasciicircum",
            "<": "textless",
            ">": "textgreater",
            "|": "textbar",
            "\N{EN DASH}": "textendash",
            "\N{EM DASH}": "textemdash",
            "\N{LEFT SINGLE QUOTATION MARK}": "textquoteleft",
            "\N{RIGHT SINGLE QUOTATION MARK}": "textquoteright",
            "“": "textquotedblleft",
            "”": "textquotedblright",
            **dict(zip("ßøØæÆœŒłŁ", ("ss", "o", "O", "ae", "AE", "oe", "OE", "l", "L"), strict=True)),
        }.items()
    },
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{FRACTION SLASH}": "/",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    # Only the typewriter font has these in every encoding, and some languages make the first a command.
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char96}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def escaped(text: str) -> str:
    """A character that pdfLaTeX has no glyph for is written as its code point."""
    whole = unicodedata.normalize("NFKC", " ".join(text.split()))
    # Doubled, these would be set as one other sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_character, whole)))


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isprintable() and len(marks) < 2 and set(marks) <= _ACCENTS.keys()):
        return f"[U+{ord(character):04X}]"
    return f"\\{_ACCENTS[marks[0]]}{{{letter}}}" if marks else letter


Rows = list[dict[str, Any]]

_FIGURES = re.compile(r"(?:[-+\d.,±\[\] ]|(?<=\d)e)*")
_LINE = 80
"""About how many characters a line of a LaTeX page holds."""
_PAGE = 35
"""How many lines a LaTeX table may have, since it cannot run over a page."""
_FITTED = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
"""Sets the table, scaled down if it is too wide and the document loads graphicx."""


@dataclass(frozen=True)
class Table:
    title: str
    rows: Rows
    split: str = ""
    scores: Collection[str] = ()
    """The columns that hold scores on `split`."""

    def headings(self, gap: str = " ") -> dict[str, str]:
        """What stands above each column."""
        return {
            name: f"{name}{gap}({self.split})" if name in self.scores else name
            for name in columns_of(self.rows)
        }


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def to_csv(rows: Rows) -> str:
    text, columns = io.StringIO(), columns_of(rows)
    lines: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell


def to_markdown(tables: Iterable[Table]) -> str:
    def text(cell: Any) -> str:
        return re.sub(r"[\\|`*\[\]<>&~$]|\b_|_\b", r"\\\g<0>", " ".join(str(cell).split()))

    def line(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(map(text, cells))} |\n"

    parts = []
    for table in tables:
        headings = table.headings()
        body = "".join(line(row.get(name, "") for name in headings) for row in table.rows)
        parts.append(f"{text(table.title)}\n\n{line(headings.values())}{'|---' * len(headings)}|\n{body}")
    return "\n".join(parts)


def to_latex(tables: Iterable[Table]) -> str:
    """Floats to `\\input` in a document that loads booktabs."""
    return "\n".join(
        ["% Needs \\usepackage{booktabs}.\n", *(each for table in tables for each in _floats(table))]
    )


DOCUMENTS: Mapping[str, Callable[[Iterable[Table]], str]] = {"md": to_markdown, "tex": to_latex}


def _floats(table: Table) -> Iterator[str]:
    names = columns_of(table.rows)
    cells = [[str(row.get(name, "")) for name in names] for row in table.rows]
    columns = list(zip(*cells, strict=True))
    long = [max(map(len, column)) > _LINE / 2 for column in columns]
    share = (0.85 if len(names) == 2 else 0.5) / max(1, sum(long))
    wrapped = rf"p{{{share:.2f}\linewidth}}"
    kinds = [
        wrapped if is_long else "r" if all(map(_FIGURES.fullmatch, column)) else "l"
        for column, is_long in zip(columns, long, strict=True)
    ]
    for index, page in enumerate(_pages(cells, int(share * _LINE) + 1)):
        lines = [
            # LaTeX holds back only so many floats.
            *([r"\clearpage"] if index else []),
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{escaped(table.title)}{', continued' if index else ''}.}}",
            rf"\sbox0{{\begin{{tabular}}{{{''.join(kinds)}}}",
            r"\toprule",
            *_split_heading(table, names),
            _row(map(escaped, names)),
            r"\midrule",
            *(_row(map(_cell, row, long)) for row in page),
            r"\bottomrule",
            r"\end{tabular}}",
            _FITTED,
            r"\end{table}",
        ]
        yield "\n".join(lines) + "\n"


def _pages(rows: Sequence[list[str]], width: int) -> list[list[list[str]]]:
    pages: list[list[list[str]]] = []
    room = 0
    for row in rows:
        lines = 1 + max(map(len, row)) // width
        if lines > room:
            pages.append([])
            room = _PAGE
        pages[-1].append(row)
        room -= lines
    return pages


def _split_heading(table: Table, names: Sequence[str]) -> list[str]:
    """The split's name, over a rule that spans the columns of scores."""
    cells, rules = [], ""
    for scored, group in groupby(enumerate(names, 1), lambda column: column[1] in table.scores):
        places = [place for place, _ in group]
        if scored:
            cells.append(rf"\multicolumn{{{len(places)}}}{{c}}{{{escaped(table.split)}}}")
            rules += rf"\cmidrule(lr){{{places[0]}-{places[-1]}}}"
        else:
            cells += [""] * len(places)
    return [_row(cells), rules] if rules else []


def _cell(text: str, wraps: bool) -> str:
    if wraps:
        return rf"\raggedright {escaped(text)}"
    return re.sub(r"(?<![\de])-(?=\d)", "$-$", escaped(text)) if _FIGURES.fullmatch(text) else escaped(text)


def _row(cells: Iterable[str]) -> str:
    line = " & ".join(cells)
    # The command that ends the line before would take these as its options, and \raggedright redefines it.
    return (
        ("{}" if line.lstrip().startswith(("[", "*", "(")) else "")
        + line
        + (r" \tabularnewline" if r"\raggedright" in line else r" \\")
    )
