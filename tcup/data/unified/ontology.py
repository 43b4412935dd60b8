"""A corpus's domains, slots and database, and the features of a turn that follow from them."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

import numpy as np

from tcup.data.corpus import DATABASE, SUMMARY, Corpus, State
from tcup.data.store import read_lines, write_lines
from tcup.data.unified.text import Phrases, delexicalise, letters, placeholder
from tcup.errors import InputError
from tcup.files import read_json

DONT_CARE = "dontcare"
_DONT_CARE = frozenset({DONT_CARE, "donotcare", "doesntmatter", "any"})
_UNSET = frozenset({"", "none", "null", "notmentioned"})
# The upper end of each bucket but the last.
_MATCH_BUCKETS = (0, 1, 3, 5, 10)
_TURN_BUCKETS = (0, 1, 2, 3, 5, 7, 10)

SuccessFrom = Literal["goals", "requests", "goals and requests"] | None


class Understood(TypedDict):
    """What tcup made of a corpus."""

    domains: list[str]
    placeholders: dict[str, int]
    """How often the system's turns have each."""
    spans: dict[str, int]
    """The system's `labelled` values, how many of them were `found`, and the `unlabelled` ones found."""
    databases: dict[str, dict[str, Any]]
    """By domain: its `file`, its number of `rows`, the `columns` that are slots, and the `name` of a row."""
    unscored_requests: list[str]
    """Slots that users ask for, and that no system turn has a placeholder for."""
    success_from: SuccessFrom


@dataclass(frozen=True)
class Ontology:
    slots: dict[str, list[str]]
    """By domain."""
    tables: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    """The database's rows, by domain. Their keys are slots."""
    names: dict[str, str] = field(default_factory=dict)
    """For each table, the slot that names a row. A response with its placeholder makes an offer."""
    keys: list[str] = field(default_factory=list)
    """The placeholders that Success depends on."""

    @classmethod
    def load(cls, path: Path) -> Self:
        [document] = read_lines(path)
        return cls(**document)

    def save(self, path: Path) -> None:
        write_lines(path, [asdict(self)])

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """By the letters of their slots. Slots that differ only in spelling share the first one's."""
        every = [slot for slots in self.slots.values() for slot in slots]
        return {letters(slot): placeholder(slot) for slot in reversed(every)}

    def read_state(self, given: Any) -> State:
        """Without its unset slots."""
        if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
            raise InputError('a state must look like {"domain": {"slot": "value"}}')
        state: State = {}
        for domain, slots in given.items():
            for slot, value in slots.items():
                self.check(domain, slot)
                text = "|".join(map(str, value)) if isinstance(value, list) else str(value)
                if letters(text) not in _UNSET:
                    state.setdefault(domain, {})[slot] = DONT_CARE if letters(text) in _DONT_CARE else text
        return state

    def check(self, domain: str, slot: str) -> None:
        if domain not in self.slots:
            raise InputError(f"the ontology has no domain {domain!r}; it has {', '.join(self.slots):.300}")
        if slot not in self.slots[domain]:
            known = ", ".join(self.slots[domain])
            raise InputError(f"the ontology has no slot {slot!r} in {domain}; it has {known:.300}")

    def query(self, domain: str, constraints: Mapping[str, str]) -> int:
        """The rows that meet the constraints, a bit for each. A slot that is no column is passed over."""
        rows = (1 << len(self.tables.get(domain, ()))) - 1
        for slot, value in constraints.items():
            if value != DONT_CARE and (column := self._index.get((domain, slot))):
                rows &= sum({column.get(letters(spelling), 0) for spelling in value.split("|")})
        return rows

    @cached_property
    def _index(self) -> dict[tuple[str, str], dict[str, int]]:
        index: dict[tuple[str, str], dict[str, int]] = {}
        for domain, rows in self.tables.items():
            for number, row in enumerate(rows):
                for slot, value in row.items():
                    column = index.setdefault((domain, slot), {})
                    column[letters(value)] = column.get(letters(value), 0) | 1 << number
        return index

    @cached_property
    def feature_names(self) -> dict[str, int]:
        """Each one's column."""
        facts = ("filled", "dontcare", "changed")
        names = [
            *(
                f"{domain}.{slot}.{fact}"
                for domain, slots in self.slots.items()
                for slot in slots
                for fact in facts
            ),
            *(f"active.{domain}" for domain in self.slots),
            "state.changed",
            *(f"matches.{bucket}" for bucket in range(len(_MATCH_BUCKETS) + 1)),
            *(f"turn.{bucket}" for bucket in range(len(_TURN_BUCKETS) + 1)),
        ]
        return {name: column for column, name in enumerate(dict.fromkeys(names))}

    def features(self, states: Sequence[State], results: Sequence[Mapping[str, int]]) -> Iterator[np.ndarray]:
        """Of each turn of a dialogue. Without a table, the sizes of the `db_results` count instead."""
        before: State = {}
        active, found = "", dict[str, int]()
        for turn, (state, sizes) in enumerate(zip(states, results, strict=True)):
            facts = [f"turn.{bisect_left(_TURN_BUCKETS, turn)}"]
            for domain, slots in state.items():
                for slot, value in slots.items():
                    facts.append(f"{domain}.{slot}.{'dontcare' if value == DONT_CARE else 'filled'}")
                    if value != before.get(domain, {}).get(slot):
                        active = domain
                        facts += [f"{domain}.{slot}.changed", "state.changed"]
            before, found = state, {**found, **sizes}
            if active in self.tables:
                found[active] = self.query(active, state.get(active, {})).bit_count()
            facts += [f"active.{active}"] if active else []
            facts += [f"matches.{bisect_left(_MATCH_BUCKETS, found[active])}"] if active in found else []
            features = np.zeros(len(self.feature_names), np.uint8)
            features[[self.feature_names[fact] for fact in facts]] = 1
            yield features

    def user_words(self, text: str, state: State) -> str:
        """With placeholders for the state's values. It needs no labels, so a live turn reads the same."""
        values = Phrases(pair for slots in state.values() for pair in slots.items())
        return self.joined(delexicalise(text, (), [values]))

    def joined(self, words: Sequence[str]) -> str:
        return " ".join(self.placeholders[letters(w)] if w[0] == "[" and w[1:] else w for w in words)


class UnifiedCorpus(Corpus):
    @cached_property
    def ontology(self) -> Ontology:
        return Ontology.load(self.folder / DATABASE)

    @cached_property
    def understood(self) -> Understood:
        found: Understood = read_json(self.folder / SUMMARY)["understood"]
        return found

    @property
    def features(self) -> int:  # type: ignore[override]
        return len(self.ontology.feature_names)

    @property
    def placeholders(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(self.ontology.placeholders.values())
