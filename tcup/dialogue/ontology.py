"""The slots that the tracker fills, the database's rows, and the values and phrases that slots can take."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel
from rapidfuzz import fuzz, process

from tcup.data.multiwoz import Database
from tcup.data.multiwoz.dialogues import VENUES, Dialogue
from tcup.data.multiwoz.state import (
    DONT_CARE,
    SLOTS,
    TIME_SLOTS,
    VENUE_SPELLINGS,
    BeliefState,
    minutes,
    plain,
    slot_value,
    split_words,
)
from tcup.data.store import read_lines, write_lines
from tcup.nets.vocabulary import SPECIALS

Slot = tuple[str, str]
"""A domain and one of its slots."""
Row = Mapping[str, str]
"""A venue or a train in the database."""

TRACKED: tuple[Slot, ...] = tuple((domain, slot) for domain, slots in SLOTS.items() for slot in slots)
NAMED_DOMAINS = ("attraction", "hotel", "restaurant")
MENTIONED = "mentioned"
SOURCES: tuple[Slot, ...] = (*TRACKED, *((domain, MENTIONED) for domain in NAMED_DOMAINS))
"""What a slot can copy from: a slot of the last state, or the venue that was last named in a domain."""

BOOKING_DETAILS = {
    "hotel": ("day", "people", "stay"),
    "restaurant": ("day", "people", "time"),
    "train": ("people",),
}

WHOLE, PART, UNLISTED = range(1, 4)
"""How a mention was found: as a whole value, as part of a name, or as words that no list has."""

_COMMON_WORDS = 300
_WORD_USES, _VALUE_USES = 6, 4
"""How often training must meet a word, or a value, to learn it."""
_SAME_VALUE = 90
"""The least similarity, from 0 to 100, of two spellings of one value."""


def kind_of(domain: str, slot: str) -> str:
    """The kind of value that a slot holds. Slots of one kind can copy from each other."""
    if slot in ("name", MENTIONED):
        return f"{domain} name"
    if slot in ("departure", "destination"):
        return "place" if domain == "taxi" else "station"
    if slot in TIME_SLOTS:
        return "time"
    if slot in ("people", "stars", "stay"):
        return "count"
    return f"{domain} type" if slot == "type" else slot


KINDS = tuple(dict.fromkeys(kind_of(*slot) for slot in TRACKED))
NAME_KINDS = tuple(kind_of(domain, "name") for domain in NAMED_DOMAINS)
OPEN_KINDS = (*NAME_KINDS, "place", "station", "food")
"""A user can ask for one of these that the database does not have."""
_POINTED_AT = (*NAME_KINDS, "place", "time")
"""The kinds of value that the tracker must find in the words or copy."""


def can_copy(slot: Slot, source: Slot) -> bool:
    wanted, given = kind_of(*slot), kind_of(*source)
    return wanted == given or (wanted == "place" and given in (*NAME_KINDS, "station"))


def flat(state: BeliefState) -> dict[Slot, str]:
    return {(domain, slot): value for domain, slots in state.items() for slot, value in slots.items()}


def search_of(domain: str, slots: Mapping[str, str]) -> dict[str, str]:
    """The slots that narrow a search."""
    ignored = BOOKING_DETAILS.get(domain, ())
    return {slot: value for slot, value in slots.items() if slot not in ignored and value != DONT_CARE}


class Venues:
    """The database's rows by domain, and a search over them."""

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
            branches = [
                row for row in rows if " " in value and plain(row.get(slot, "")).startswith(f"{value} ")
            ]
            rows = [row for row in rows if plain(row.get(slot, "")) == value] or branches  # of a chain
        for column in wanted.keys() & {"food", "departure", "destination"}:
            spellings = self._spellings(domain, column, wanted[column])
            rows = [row for row in rows if row.get(column, "") in spellings]
        if domain != "train":
            return rows
        if "arrive" in wanted:  # not on the day after
            rows = [row for row in rows if minutes(row["arrive"]) >= minutes(row["leave"])]
        latest_first = "arrive" in wanted and "leave" not in wanted
        return sorted(rows, key=lambda row: row["leave"], reverse=latest_first)

    def _spellings(self, domain: str, slot: str, wanted: str) -> set[str]:
        """The values that fit. "London" may stand for either station, but "north indian" is not "indian"."""
        column = {
            value: slot_value(slot, value)
            for value in {row.get(slot, "") for row in self.rows.get(domain, ())}
        }
        same = {value for value, spelt in column.items() if spelt == wanted}
        return same or {value for value, spelt in column.items() if wanted in spelt}


class Mention(NamedTuple):
    """Some words of an utterance that may be a slot's value."""

    how: int
    """WHOLE, PART or UNLISTED."""
    values: tuple[tuple[str, str], ...]
    """Each kind of value that they may be, with that value."""


class Learned(BaseModel):
    """What the tracker takes from the train split, beside its weights."""

    words: list[str]
    """The commonest in the users' turns come first."""
    values: dict[str, list[str]]
    """By kind, the values that the states often hold."""
    slots: list[tuple[str, str]]
    """Those that the states ever fill."""

    @classmethod
    def of(cls, dialogues: Sequence[Dialogue], rows: Mapping[str, Sequence[Row]]) -> Self:
        users = Counter(word for each in dialogues for text in each.users for word in split_words(text))
        words = users + Counter(
            word for each in dialogues for text in each.responses for word in split_words(text)
        )
        known = sorted((w for w, uses in words.items() if uses >= _WORD_USES), key=lambda w: (-users[w], w))
        database = Ontology(cls(words=[*SPECIALS, *known], values={}, slots=[]), rows)
        pairs = [
            pair
            for each in dialogues
            for pair in {pair for state in each.states for pair in flat(database.spelt(state)).items()}
        ]
        values = defaultdict(list)
        for (kind, value), uses in sorted(Counter((kind_of(*slot), v) for slot, v in pairs).items()):
            if uses >= _VALUE_USES and value != DONT_CARE and kind not in (*NAME_KINDS, "time"):
                values[kind].append(value)
        return cls(words=[*SPECIALS, *known], values=values, slots=sorted({slot for slot, _ in pairs}))

    def classes(self) -> dict[str, list[str]]:
        """By kind, the values that the tracker can choose without finding them in the words."""
        return {kind: values for kind, values in self.values.items() if kind not in _POINTED_AT}


@lru_cache(maxsize=2**15)
def letters(word: str) -> str:
    """The word as phrases are compared: without marks or a final s, and empty for the article."""
    if word == "&":
        return "and"
    return "" if word == "the" else re.sub(r"\W|s$", "", word)


def key_of(value: str) -> str:
    return "".join(map(letters, split_words(value)))


class Ontology:
    """The values of the database and the train split, and the phrases that mean them."""

    def __init__(self, learned: Learned, rows: Mapping[str, Sequence[Row]]) -> None:
        self.learned = learned
        self.common = frozenset(learned.words[:_COMMON_WORDS])
        self._values: dict[str, dict[str, str]] = defaultdict(dict)
        """Kind -> key -> value."""
        self.value_words: set[str] = set()
        for domain, table in rows.items():
            for slot in SLOTS[domain]:
                for value in dict.fromkeys(plain(row.get(slot, "?")) for row in table):
                    self._add(kind_of(domain, slot), value if slot == "name" else slot_value(slot, value))
        for kind, values in learned.values.items():
            for value in values:
                self._add(kind, value)
        self.phrases = self._whole_phrases()
        self.phrases = self._parts_of_names() | self.phrases
        """Key -> what it means."""
        self.canonical = lru_cache(maxsize=2**14)(self._canonical)

    def spelt(self, state: BeliefState) -> BeliefState:
        """The tracked slots of a state, with each value as the database spells it."""
        spelt: BeliefState = {}
        for (domain, slot), value in flat(state).items():
            if (domain, slot) in TRACKED:
                spelt.setdefault(domain, {})[slot] = self.canonical(kind_of(domain, slot), value)
        return spelt

    def _canonical(self, kind: str, value: str) -> str:
        if value == DONT_CARE or kind in ("time", "count"):
            return value
        key, known = key_of(value), self._values[kind]
        meant = dict(self.phrases[key].values).get(kind) if key in self.phrases else None
        if meant:
            return meant
        near = process.extractOne(key, list(known), scorer=fuzz.ratio, score_cutoff=_SAME_VALUE)
        return known[near[0]] if near else value

    def _add(self, kind: str, value: str) -> None:
        if kind in ("time", "count", "internet", "parking") or not key_of(value):
            return
        self.value_words.update(map(letters, split_words(value)))
        usual = slot_value("name", value)
        spellings = [value, usual, *(other for other, meant in VENUE_SPELLINGS.items() if meant == usual)]
        for spelling in spellings:
            self._values[kind].setdefault(key_of(spelling), value)
            if kind in (*NAME_KINDS, "station"):
                self._values["place"].setdefault(key_of(spelling), value)

    def _whole_phrases(self) -> dict[str, Mention]:
        meanings = defaultdict(list)
        for kind, values in self._values.items():
            for key, value in values.items():
                meanings[key].append((kind, value))
        return {key: Mention(WHOLE, tuple(values)) for key, values in meanings.items()}

    def _parts_of_names(self) -> dict[str, Mention]:
        """Runs of a name's words that hold an uncommon word and belong to no other name of its kind."""
        owners = defaultdict(set)
        for kind in (*NAME_KINDS, "station"):
            for name in self._values[kind].values():
                words = [word for word in split_words(name) if letters(word)]
                town = [letters(words[0])] if kind == "station" and len(words) > 1 else []
                for key in (*self._runs(words), *town):
                    owners[key].add((kind, name))
        parts = {}
        for key, names in owners.items():
            if len(key) > 3 and len(dict(names)) == len(names):
                place = [("place", name) for _, name in names if len(names) == 1]
                parts[key] = Mention(PART, (*sorted(names), *place))
        return parts

    def _runs(self, words: list[str]) -> Iterable[str]:
        for start in range(len(words)):
            for stop in range(start + 1, len(words) + 1):
                if not self.common.issuperset(words[start:stop]):
                    yield "".join(map(letters, words[start:stop]))
