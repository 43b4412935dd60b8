"""Inform and Success from tables, for training loops.

With gold states, a dialogue's result depends only on the key bits of its responses. So every database query
is made once, and what remains is a few integer operations a turn.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcup.data.multiwoz.corpus import Corpus, Labels
from tcup.data.multiwoz.database import Database
from tcup.data.store import cached
from tcup.scoring.multiwoz import success

_CACHE_KEY = "success-tables-1"


class _Task(NamedTuple):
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
        self._lengths: list[int] = []
        self._tasks: list[list[_Task]] = []
        for length, tasks in rows:
            self._lengths.append(length)
            self._tasks.append([_Task._make((*head, tuple(map(tuple, turns)))) for *head, turns in tasks])

    def outcomes(self, dialogues: np.ndarray, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inform and Success, each [dialogues] bool."""
        worst = np.array([min(points, default=2) for points in self._points(dialogues, bits)])
        return worst >= 1, worst == 2

    def scores(self, dialogues: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """[dialogues] float32: the mean over goal domains of ½ for a match, and then ½ for all requests."""
        scores = [
            sum(points) / (2 * len(points)) if points else 1 for points in self._points(dialogues, bits)
        ]
        return np.array(scores, np.float32)

    def credit(self, dialogues: np.ndarray, base_bits: np.ndarray, other_bits: np.ndarray) -> np.ndarray:
        """[turns] float32: how a dialogue's score changes when one turn alone takes its other bits."""
        bits, others = base_bits.tolist(), other_bits.tolist()
        credit = np.zeros(len(bits), np.float32)
        for start, tasks in self._walk(dialogues, bits, others):
            for task in tasks:
                base, relevant = task.points(bits, start), task.offering | task.requested
                for turn, _, _ in task.turns:
                    index = start + turn
                    if (own := bits[index]) & relevant != others[index] & relevant:
                        bits[index] = others[index]
                        credit[index] = (task.points(bits, start) - base) / (2 * len(tasks))
                        bits[index] = own
        return credit

    def _points(self, dialogues: np.ndarray, bits: np.ndarray) -> list[list[int]]:
        said = bits.tolist()
        return [[task.points(said, start) for task in tasks] for start, tasks in self._walk(dialogues, said)]

    def _walk(self, dialogues: np.ndarray, *columns: Sequence[int]) -> Iterator[tuple[int, list[_Task]]]:
        """Where each dialogue's turns start, and its tasks."""
        indices = np.asarray(dialogues).tolist()
        turns = sum(self._lengths[index] for index in indices)
        if any(len(column) != turns for column in columns):
            raise ValueError(f"these dialogues have {turns} turns, and need key bits for each")
        start = 0
        for index in indices:
            yield start, self._tasks[index]
            start += self._lengths[index]


def success_tables(corpus: Corpus, split: str) -> SuccessTables:
    """The tables of a split, which are built once and then kept in the cache."""
    return SuccessTables(
        cached(
            [_CACHE_KEY, corpus.fingerprint, split],
            lambda: (table_row(labels, corpus.database) for labels in corpus.labels(split)),
        )
    )


def table_row(labels: Labels, database: Database) -> tuple[int, list[_Task]]:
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
            _Task(success.offering_bit(domain), success.requested_bits(domain, goal), matching, (*turns,))
        )
    return len(labels.states), tasks


def _as_bits(facts: Iterable[bool]) -> int:
    return sum(fact << bit for bit, fact in enumerate(facts))
