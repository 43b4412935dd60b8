"""The venues and trains, and which of them a state matches."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from tcup.data.multiwoz.delexicalise import Lexicon
from tcup.data.multiwoz.state import DONT_CARE, minutes, plain, slot_name, slot_value
from tcup.data.store import read_lines, write_lines

DATABASE_DOMAINS = ("attraction", "hotel", "restaurant", "train")

_NOT_COLUMNS = frozenset({"introduction", "openhours", "signature", "takesbookings"})
_FUZZY_SLOTS = frozenset({"name", "food", "departure", "destination"})
_FUZZY_RATIO = 90
_ANYTHING = "?"
_OPEN = (DONT_CARE, "not mentioned")

Venues = int
"""A set of one domain's venues, a bit for each, so that containment is one operation."""


class Database:
    def __init__(self, tables: Mapping[str, Mapping[str, list[str]]]) -> None:
        """`tables` is domain -> column -> values, in one spelling."""
        self._tables = tables
        self._column = lru_cache(maxsize=None)(self._index_column)
        self._rows = lru_cache(maxsize=2**11)(self._matching_rows)
        self._venues = lru_cache(maxsize=2**13)(self._matching_venues)

    @classmethod
    def from_rows(cls, rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> Self:
        """From the content of each domain's `_db.json`. Its first row names the columns."""
        return cls({domain: _columns(rows[domain]) for domain in DATABASE_DOMAINS})

    @classmethod
    def load(cls, path: Path) -> Self:
        [tables] = read_lines(path)
        return cls(tables)

    def save(self, path: Path) -> None:
        """Write one small file of compressed JSON."""
        write_lines(path, [self._tables])

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._tables)

    def query(self, domain: str, constraints: Mapping[str, str]) -> Venues:
        """The venues that meet constraints in one spelling; none for a domain without a database."""
        columns = self._tables.get(domain)
        if not columns:
            return 0
        binding = (pair for pair in constraints.items() if pair[0] in columns and pair[1] not in _OPEN)
        return self._venues(domain, frozenset(binding))

    def rows(self, domain: str, constraints: Mapping[str, str]) -> list[int]:
        """The places in the domain's file of the rows that meet constraints in one spelling."""
        columns = self._tables[domain]
        rows = np.ones(len(columns["id"]), bool)
        for slot, value in constraints.items():
            if slot in columns and value not in _OPEN:
                rows &= self._rows(domain, slot, value)
        return np.flatnonzero(rows).tolist()

    def _matching_venues(self, domain: str, constraints: frozenset[tuple[str, str]]) -> Venues:
        # Trains that share an id count as one.
        ids, id_of_row = self._column(domain, "trainid" if domain == "train" else "id")
        rows = np.ones(len(id_of_row), bool)
        for slot, value in constraints:
            rows &= self._rows(domain, slot, value)
        found = np.zeros(len(ids), bool)
        found[id_of_row[rows]] = True
        return int.from_bytes(np.packbits(found, bitorder="little").tobytes(), "little")

    def _matching_rows(self, domain: str, slot: str, wanted: str) -> np.ndarray:
        values, value_of_row = self._column(domain, slot)
        if slot in ("leave", "arrive"):
            late_by = np.fromiter(map(minutes, values.tolist()), int) - minutes(wanted)
            matches = late_by >= 0 if slot == "leave" else late_by <= 0
        elif slot in _FUZZY_SLOTS:
            matches = np.array([_is_near(value, wanted) for value in values.tolist()])
        else:
            matches = values == wanted
        return (matches | (values == _ANYTHING))[value_of_row]

    def _index_column(self, domain: str, slot: str) -> tuple[np.ndarray, np.ndarray]:
        """A column's distinct values, and the index of each row's among them."""
        return np.unique(self._tables[domain][slot], return_inverse=True)


def _is_near(value: str, wanted: str) -> bool:
    """The partial ratio as the standard evaluator takes it: only where the two texts line up.

    RapidFuzz tries every window, and so would take "acorn guest house" for "alpha-milton guest house".
    """
    if round(fuzz.partial_ratio(value, wanted)) < _FUZZY_RATIO:
        return False
    short, long = sorted((value, wanted), key=len)
    starts = (max(0, block.b - block.a) for block in Levenshtein.opcodes(short, long).as_matching_blocks())
    return any(round(fuzz.ratio(short, long[start : start + len(short)])) >= _FUZZY_RATIO for start in starts)


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    columns = {"id": [str(number) for number in range(len(rows))]}
    for key, example in rows[0].items():
        slot = slot_name(key)
        if isinstance(example, (str, int)) and slot not in _NOT_COLUMNS:
            # The standard evaluator respells the names in states, but not those in its database.
            spell = plain if slot == "name" else partial(slot_value, slot)
            columns[slot] = [spell(str(row.get(key, ""))) for row in rows]
    return columns
