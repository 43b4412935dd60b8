"""The one formatter of numbers and tables: CSV, Markdown, HTML and LaTeX. In each, users' text stays text.

The terminal's form is in `cli/tables.py`, and takes its cells from here too.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Estimate:
    """A cell that shows as `81.20 ± 1.35` if it has a margin, and as `81.20 [79.85, 82.55]` with ends."""

    value: float | None
    low: float | None = None
    high: float | None = None
    margin: float | None = None
    signed: bool = False

    def __str__(self) -> str:
        return self.text()

    def text(self, decimals: int | None = None) -> str:
        # Rounding first keeps the noise of floating point, such as 1e-15, out of a difference.
        value, low, high = (
            number(each and round(each, 10), "+" if self.signed else "", decimals)
            for each in (self.value, self.low, self.high)
        )
        if self.margin is not None:
            return f"{value} ± {number(round(self.margin, 10), '', decimals)}"
        return value if self.low is None else f"{value} [{low}, {high}]"


def number(value: Any, sign: str = "", decimals: int | None = None) -> str:
    """By default a float gets two decimals, none from 1,000 on, and three significant digits below 1."""
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if decimals is not None:
        return f"{value:{sign}z.{decimals}f}"
    if 0 < abs(value) < 1 or abs(value) >= 1e12:
        return f"{value:{sign}.3g}"
    return f"{value:{sign}.0f}" if abs(value) >= 1000 else f"{value:{sign}.2f}"


def _decimals(cells: Iterable[Any]) -> int | None:
    """Those that the largest of a column's scores would get, so that all line up. None for extreme ones."""
    values = (each.value if isinstance(each, Estimate) else each for each in cells)
    largest = max((abs(each) for each in values if isinstance(each, float)), default=0)
    if largest < 1e-10:
        return 2
    if not 1e-4 <= largest < 1e12:
        return None
    return 0 if largest >= 1000 else 2 if largest >= 1 else 2 - math.floor(math.log10(largest))


_ACRONYMS = (
    "bleu",
    "apra",
    "kl",
    "rl",
    "sl",
    "cpu",
    "nll",
    "mse",
    "rmse",
    "mae",
    "wer",
    "auc",
    "f1",
    "rouge",
)


def axis_name(metric: str, split: str = "") -> str:
    """`joint_goal_accuracy` becomes `Joint goal accuracy (test)`, and `bleu` becomes `BLEU (test)`."""
    if re.fullmatch(r"[a-z\d]+(_[a-z\d]+)*", metric):
        words = " ".join(word.upper() if word in _ACRONYMS else word for word in metric.split("_"))
        metric = words[0].upper() + words[1:]
    return f"{metric} ({split})" if split else metric


def span(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def pairs(values: Mapping[str, Any], between: str = ", ") -> str:
    return between.join(f"{name}={number(value)}" for name, value in values.items())


def scope(split: str, demo: bool, data_share: float = 1.0, data: str = "") -> str:
    """What a title says about its scores, such as `(MultiWOZ 2.1, test, trained on 10% of the data)`."""
    parts = [data, split] if data else [split]
    if data_share < 1:
        parts.append(f"trained on {100 * data_share:g}% of the data")
    if demo:
        parts.append("demo scores")
    return f"({', '.join(parts)})"


def cell_text(value: Any) -> str:
    """A name that the file system gave may hold surrogates, which no encoding can write."""
    return number(value).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Table:
    title: str
    records: Rows
    """Its values as they are, which only `cell_text` rounds."""
    split: str = ""
    scores: Collection[str] = ()
    """The columns that hold scores on `split`."""
    label: str | None = None
    """For LaTeX."""

    def frame(self, cell: Callable[[Any], Any] = lambda value: value) -> "pd.DataFrame":
        """The table with `cell` applied to each value. What a record lacks is None."""
        import pandas as pd

        names = columns_of(self.records)
        cells = [[cell(record.get(name)) for name in names] for record in self.records]
        return pd.DataFrame(cells, columns=list(map(cell_text, names)), dtype=object)

    def cells(self) -> "pd.DataFrame":
        """As text, without empty columns, and with even decimals in each column of scores."""
        names = [
            n for n in columns_of(self.records) if not all(_is_empty(row.get(n)) for row in self.records)
        ]
        places = {n: _decimals(row.get(n) for row in self.records) for n in names if n in self.scores}

        def rounded(value: Any, decimals: int | None) -> str:
            return value.text(decimals) if isinstance(value, Estimate) else number(value, "", decimals)

        rows = [{n: rounded(row.get(n), places.get(n)) for n in names} for row in self.records]
        return Table("", rows).frame(cell_text)

    def text(self, gap: str = " ") -> "pd.DataFrame":
        """The table as it is read. Above each column of scores stands its split, after `gap`."""
        frame = self.cells()
        frame.columns = [f"{n}{gap}({self.split})" if n in self.scores else n for n in frame.columns]
        return frame


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == "" or (isinstance(cell, Estimate) and cell.value is None)


def columns_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def to_json(document: Any) -> str:
    """JSON has no infinity, so a setting that is one becomes the text `Infinity`."""
    return json.dumps(json.loads(json.dumps(document), parse_constant=str), indent=2)


def to_csv(table: Table) -> str:
    """With every digit of each number."""
    frame = table.frame(_inert)
    return str(frame.to_csv(index=False, header=list(map(_inert, frame.columns)), lineterminator="\r\n"))


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False)
    if not isinstance(cell, str):
        return cell
    return cell_text(f"'{cell}" if re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell)


def to_html(table: Table) -> str:
    """The `<table>` element, without the title."""
    return str(table.text().to_html(index=False, border=0))


def to_markdown(tables: Iterable[Table]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\|`*\[\]<>&~$]|\b_|_\b", r"\\\g<0>", " ".join(cell.split()))

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |\n"

    parts = []
    for table in tables:
        frame = table.text()
        head = f"{line(frame.columns)}{'|---' * len(frame.columns)}|\n"
        parts.append(f"{text(cell_text(table.title))}\n\n{head}{''.join(map(line, frame.to_numpy()))}")
    return "\n".join(parts)


def to_latex(tables: Iterable[Table]) -> str:
    """Floats to `\\input` in a document that loads booktabs."""
    floats = [each for table in tables for each in _floats(table)]
    return "\n".join(["% Needs \\usepackage{booktabs}.\n", *floats])


DOCUMENTS: Mapping[str, Callable[[Iterable[Table]], str]] = {"md": to_markdown, "tex": to_latex}

_FIGURES = re.compile(r"(?:[-+\d.,±\[\] ]|(?<=\d)e)*")
_LINE = 80
"""About how many characters a line of a LaTeX page holds."""
_PAGE = 35
"""How many lines a LaTeX table may have, since it cannot run over a page."""
_FITTED = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
"""Sets the table, scaled down if it is too wide and the document loads graphicx."""


def _floats(table: Table) -> Iterator[str]:
    frame = table.cells()
    names, cells = list(frame.columns), frame.to_numpy().tolist()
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
            rf"\caption{{{escaped(table.title.removesuffix('.'))}{', continued' if index else ''}.}}",
            *([rf"\label{{{table.label}}}"] if table.label and not index else []),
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
