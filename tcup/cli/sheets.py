"""Prints rows of figures without ever cutting one short."""

from typing import Any

from rich.cells import cell_len

from tcup.analysis.sheets import columns_of
from tcup.cli.output import console
from tcup.cli.tables import shown, table

_GAP = 3
_LAST_COLUMN = 34
"""The room that the one column that wraps is sure of."""


def print_rows(title: str, rows: list[dict[str, Any]]) -> None:
    columns = columns_of(rows)
    lines = [[shown(row.get(name)) for name in columns] for row in rows]
    *fixed, last = [max(map(cell_len, cells)) for cells in zip(columns, *lines, strict=True)] or [0]
    drawn = table(title, columns, lines)
    drawn.min_width = len(title)
    screen = console()
    screen.width = max(screen.width, sum(fixed) + min(last, _LAST_COLUMN) + _GAP * len(columns))
    screen.print(drawn, "")
