"""Tables in the terminal. Their cells come from `analysis.formats`, as those of every other form do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from tcup.analysis import formats
from tcup.cli.options import console, printable

_STATE_STYLES = {
    "running": "cyan",
    "complete": "green",
    "pruned": "yellow",
    "failed": "red",
    "pending": "dim",
}
_GAP = 3
_LAST_COLUMN = 34
"""The room that the one column that wraps is sure of."""


def shown(value: Any) -> str:
    return printable(formats.cell_text(value))


def pairs(values: Mapping[str, Any]) -> str:
    return printable(formats.pairs(values, "  "))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Cells are text, never markup. Only the last column wraps."""
    result = Table(title=Text(printable(title)), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        result.add_column(Text(printable(column)), overflow="fold", no_wrap=column != columns[-1])
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(shown(cell)) for cell in row))
    return result


def state_text(state: str, detail: str = "") -> Text:
    return Text(f"{state} {printable(detail)}".strip(), style=_STATE_STYLES[state])


def scores_title(what: str, split: str, demo: bool, data_share: float = 1.0) -> str:
    return f"{what} {formats.scope(split, demo, data_share)}"


def scores_table(title: str, columns: Mapping[str, Mapping[str, Any]]) -> Table:
    """A row for each metric, and a column for each set of scores."""
    names = dict.fromkeys(name for scores in columns.values() for name in scores)
    result = table(
        title, ["metric", *columns], ([n, *(each.get(n) for each in columns.values())] for n in names)
    )
    result.min_width = len(title)
    return result


def print_rows(title: str, rows: formats.Rows) -> None:
    print_table(formats.Table(title, rows))


def print_table(content: formats.Table) -> None:
    """Prints rows of figures without ever cutting one short."""
    title, frame = content.title, content.text("\n")
    columns, lines = list(frame.columns), frame.to_numpy().tolist()
    *fixed, last = [
        max(cell_len(line) for cell in cells for line in cell.split("\n"))
        for cells in zip(columns, *lines, strict=True)
    ] or [0]
    drawn = table(title, columns, lines)
    screen = console()
    drawn.min_width = min(len(title), screen.width)
    screen.width = max(screen.width, sum(fixed) + min(last, _LAST_COLUMN) + _GAP * len(columns))
    screen.print(drawn, "")
