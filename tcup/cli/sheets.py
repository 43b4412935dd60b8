"""Prints rows of figures without ever cutting one short."""

from typing import Any

from tcup.analysis.sheets import columns_of
from tcup.cli.output import console
from tcup.cli.tables import table

_WIDEST = 1000


def print_rows(title: str, rows: list[dict[str, Any]]) -> None:
    columns = columns_of(rows)
    drawn = table(title, columns, ([row.get(name) for name in columns] for row in rows))
    drawn.min_width = len(title)
    screen = console()
    screen.width = max(
        screen.width, screen.measure(drawn, options=screen.options.update_width(_WIDEST)).maximum
    )
    screen.print(drawn, "")
