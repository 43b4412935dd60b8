"""Inform and Success from tables, for training loops.

With gold states, a dialogue's result depends only on the key bits of its responses. So every database query
is made once, and what remains is a few integer operations a turn.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tcup.data.multiwoz.corpus import Corpus, Labels
from tcup.data.multiwoz.database import Database
from tcup.data.store import cached
from tcup.scoring.multiwoz import success

_CACHE_KEY = "success-tables-1"


class Task(NamedTuple):
    """One domain of one dialogue's goal. Offer 0 is none, and offer i is the one that its i-th turn makes."""

    offering: int
    """The key bit that makes an offer."""
    requested: int
    matching: int
    """Bit i is set if offer i matches the goal."""
    turns: tuple[tuple[int, int, int], ...]
    """Where the domain is active: the turn, the key bits that count, and the earlier offers that it keeps."""

    def points(self, bits: list[int], start: int) -> int:
        """0 without a match, 1 with a match, 2 with the requests too. The dialogue begins at bits[start]."""
        offering, requested, matching, turns = self
        offer = provided = 0
        for number, (turn, counted, kept) in enumerate(turns, 1):
            said = bits[start + turn] & counted
            provided |= said
            if said & offering and not kept >> offer & 1:
                offer = number
        return (1 if requested & ~provided else 2) if matching >> offer & 1 else 0


class SuccessTables:
    """`dialogues` are indices into the split; `bits` has the key bits of their turns, in that order."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self.lengths: list[int] = []
        self.tasks: list[list[Task]] = []
        for length, tasks in rows:
            self.lengths.append(length)
            self.tasks.append([Task._make((*head, tuple(map(tuple, turns)))) for *head, turns in tasks])

    def outcomes(self, dialogues: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inform and Success, each [dialogues] bool."""
        said, lengths = bits.tolist(), [self.lengths[index] for index in dialogues]
        if len(said) != sum(lengths):
            raise ValueError(f"these dialogues have {sum(lengths)} turns, and need key bits for each")
        starts = zip(dialogues, accumulate(lengths, initial=0), strict=False)
        worst = np.array(
            [
                min((task.points(said, start) for task in self.tasks[index]), default=2)
                for index, start in starts
            ]
        )
        return worst >= 1, worst == 2


def success_tables(corpus: Corpus, split: str) -> SuccessTables:
    """The tables of a split, which are built once and then kept in the cache."""
    return SuccessTables(
        cached(
            [_CACHE_KEY, corpus.fingerprint, split],
            lambda: (table_row(labels, corpus.database) for labels in corpus.labels(split)),
        )
    )


def table_row(labels: Labels, database: Database) -> tuple[int, list[Task]]:
    """A dialogue's length and its tasks."""
    active = success.estimated_domains(labels.states)
    tasks = []
    for domain, goal in labels.goals.items():
        offers, turns = [0], []
        for turn, state in enumerate(labels.states):
            if domain in active[turn]:
                venues = success.offer_in(state, domain, database)
                kept = _as_bits(success.lies_within(offer, venues) for offer in offers)
                turns.append((turn, success.counted_bits(domain, labels.booked[turn]), kept))
                offers.append(venues)
        matching = _as_bits(success.is_matched(offer, domain, goal, database) for offer in offers)
        tasks.append(
            Task(success.offering_bit(domain), success.requested_bits(domain, goal), matching, (*turns,))
        )
    return len(labels.states), tasks


def _as_bits(facts: Iterable[bool]) -> int:
    return sum(fact << bit for bit, fact in enumerate(facts))
