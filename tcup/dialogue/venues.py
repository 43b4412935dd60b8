"""The database's rows as they are shown to a user, and those that a state asks for."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Self

from tcup.data.multiwoz import Database
from tcup.data.multiwoz.dialogues import VENUES
from tcup.data.multiwoz.state import SLOTS
from tcup.data.multiwoz.values import DONT_CARE, minutes, plain
from tcup.data.store import read_lines, write_lines

Row = Mapping[str, str]

BOOKING_DETAILS = {
    "hotel": ("day", "people", "stay"),
    "restaurant": ("day", "people", "time"),
    "train": ("people",),
}


def search_of(domain: str, slots: Mapping[str, str]) -> dict[str, str]:
    """The slots that narrow a search."""
    ignored = BOOKING_DETAILS.get(domain, ())
    return {slot: value for slot, value in slots.items() if slot not in ignored and value != DONT_CARE}


class Venues:
    def __init__(self, rows: Mapping[str, list[Row]]) -> None:
        self.rows = {domain: table for domain, table in rows.items() if domain in SLOTS}
        self.database = Database.from_rows(rows)
        self._matching = lru_cache(maxsize=2**14)(self._search)

    @classmethod
    def load(cls, folder: Path) -> Self:
        [rows] = read_lines(folder / VENUES)
        return cls(rows)

    def save(self, folder: Path) -> None:
        write_lines(folder / VENUES, [self.rows])

    def matching(self, domain: str, slots: Mapping[str, str]) -> list[Row]:
        """The best comes first: for trains, the one nearest the time that was asked for."""
        return self._matching(domain, frozenset(search_of(domain, slots).items()))

    def _search(self, domain: str, constraints: frozenset[tuple[str, str]]) -> list[Row]:
        wanted, rows = dict(constraints), self.rows.get(domain, [])
        # The scorer's names match loosely, but a user who asks for one venue must not be given another.
        exact = {slot: wanted.pop(slot) for slot in ("name", "department") if slot in wanted}
        if wanted and rows:
            rows = [rows[place] for place in self.database.rows(domain, wanted)]
        for slot, value in exact.items():
            rows = [row for row in rows if plain(row.get(slot, "")) == value]
        if domain != "train":
            return rows
        if "arrive" in wanted:  # not on the day after
            rows = [row for row in rows if minutes(row["arrive"]) >= minutes(row["leave"])]
        latest_first = "arrive" in wanted and "leave" not in wanted
        return sorted(rows, key=lambda row: row["leave"], reverse=latest_first)
