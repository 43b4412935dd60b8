"""What the tracker remembers of a dialogue, and its turns as arrays."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tcup.data.multiwoz.state import DOMAINS, BeliefState
from tcup.data.multiwoz.values import DONT_CARE
from tcup.dialogue.mentions import Utterance, unlisted
from tcup.dialogue.ontology import UNLISTED, Learned, Mention
from tcup.dialogue.slots import (
    KINDS,
    MENTIONED,
    NAMED_DOMAINS,
    OPEN_KINDS,
    SOURCES,
    TRACKED,
    Slot,
    flat,
    kind_of,
)
from tcup.nets.vocabulary import START

LONGEST_INPUT = 96
"""In tokens. The oldest words give way."""
EARLIER_USER, RESPONSE, USER = range(3)
TOPICS = ("", *DOMAINS)

_AGES = (1, 2, 3, 5)
STATUSES = len(_AGES) + 3
"""A source is empty, is don't-care, or has held its value for some number of turns."""
_SOURCE_NUMBERS = {source: number for number, source in enumerate(SOURCES)}
_NAMED = {kind_of(domain, "name"): (domain, MENTIONED) for domain in NAMED_DOMAINS}


@dataclass(frozen=True)
class Memory:
    """All that the tracker keeps from the earlier turns."""

    turn: int = 0
    held: dict[Slot, tuple[str, int]] = field(default_factory=dict)
    """Each source's value, and the turn in which it got it."""
    topic: str = ""
    user: Utterance = field(default_factory=lambda: Utterance([], []))

    def after(self, response: Utterance, user: Utterance, state: BeliefState, topic: str) -> "Memory":
        """The memory once this turn has been given its state."""
        values = {source: value for source, (value, _) in self.held.items() if source[1] == MENTIONED}
        # Of several venues in one utterance the first counts, and the user's count over the system's.
        for mention in (*reversed(response.mentions), *reversed(user.mentions)):
            if mention and mention.how != UNLISTED:
                values |= {_NAMED[kind]: value for kind, value in mention.values if kind in _NAMED}
        held = {
            source: old if (old := self.held.get(source)) and old[0] == value else (value, self.turn)
            for source, value in (values | flat(state)).items()
        }
        return Memory(self.turn + 1, held, topic, user)


class Reading(NamedTuple):
    """All that the tracker reads in one turn."""

    memory: Memory
    response: Utterance
    user: Utterance


def class_values(learned: Learned) -> list[str]:
    """The values with a fixed number. Number 0 is no value."""
    return list(dict.fromkeys(["", DONT_CARE, *(v for values in learned.classes().values() for v in values)]))


class Examples:
    """Turns as arrays. Values and mentions are numbered as they come, so a new one needs no retraining."""

    def __init__(self, readings: Sequence[Reading], learned: Learned) -> None:
        self._numbers = {value: number for number, value in enumerate(class_values(learned))}
        mentions: dict[Mention | None, int] = {None: 0}
        self.tokens, self.mentions, self.speakers = np.zeros((3, len(readings), LONGEST_INPUT), np.int32)
        self.sources, self.statuses = np.zeros((2, len(readings), len(SOURCES)), np.int32)
        self.topics = np.array([TOPICS.index(reading.memory.topic) for reading in readings])
        for row, (memory, response, user) in enumerate(readings):
            tokens, found, speakers = [], [], []
            for speaker, utterance in enumerate((memory.user, response, user)):
                tokens += [START, *utterance.tokens]
                found += [0, *(mentions.setdefault(each, len(mentions)) for each in utterance.mentions)]
                speakers += [speaker] * (1 + len(utterance.tokens))
            for array, items in ((self.tokens, tokens), (self.mentions, found), (self.speakers, speakers)):
                array[row, : len(items)] = items[-LONGEST_INPUT:]
            for source, (value, turn) in memory.held.items():
                place = row, _SOURCE_NUMBERS[source]
                self.sources[place] = self._number(value)
                self.statuses[place] = 1 if value == DONT_CARE else 2 + bisect_left(_AGES, memory.turn - turn)

        self.disguises = np.array([mentions.setdefault(_disguised(m), len(mentions)) for m in list(mentions)])
        """For each mention, the one that it would be if the database lacked its value."""
        self.meanings = np.zeros((len(mentions), 1 + len(KINDS)), np.int64)
        """For each mention: how it was found, then its value of each kind."""
        for number, mention in enumerate(mentions):
            if mention:
                self.meanings[number, 0] = mention.how
                for kind, value in mention.values:
                    self.meanings[number, 1 + KINDS.index(kind)] = self._number(value)

    def _number(self, value: str) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def encode(self, states: Iterable[BeliefState]) -> np.ndarray:
        """[turns, slots]"""
        return np.array(
            [[self._number(state.get(slot, "")) for slot in TRACKED] for state in map(flat, states)]
        )

    def decode(self, numbers: np.ndarray) -> list[BeliefState]:
        values = list(self._numbers)
        states: list[BeliefState] = [{} for _ in numbers]
        for row, place in zip(*np.nonzero(numbers), strict=True):
            domain, slot = TRACKED[place]
            states[row].setdefault(domain, {})[slot] = values[numbers[row, place]]
        return states

    def inputs(self, rows: np.ndarray) -> list[np.ndarray]:
        """Copies, in the order in which the network takes them."""
        arrays = self.tokens, self.mentions, self.speakers, self.sources, self.statuses, self.topics
        return [array[rows].astype(np.int64) for array in arrays]


def _disguised(mention: Mention | None) -> Mention | None:
    value = next((value for kind, value in mention.values if kind in OPEN_KINDS), None) if mention else None
    return unlisted(value) if value else mention
