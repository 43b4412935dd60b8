"""Inform and Success: in a plain form that can say what failed, and from tables for training loops.

With gold states, a dialogue's result depends only on the key bits of its responses. So every database query
is made once, and what remains is a few integer operations a turn.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tcup.data.multiwoz.corpus import Corpus, Goal, Labels
from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database, Venues
from tcup.data.multiwoz.state import BeliefState, DomainTracker
from tcup.data.store import cached
from tcup.scoring.multiwoz.normalisation import ADDRESS, NAME, PHONE, POST, REFERENCE, TRAINID

_VENUE_REQUESTS = {"phone": PHONE, "address": ADDRESS, "postcode": POST}
_TRAIN_REQUESTS = {"trainid": TRAINID}
_REQUEST_WORDS = {
    PHONE: "phone number",
    ADDRESS: "address",
    POST: "postcode",
    TRAINID: "train id",
    REFERENCE: "booking reference",
}


@dataclass(frozen=True)
class DomainResult:
    matched: bool
    offered: bool
    """Whether the last offer held any venue."""
    missing: int
    """The key bits of the requests that were not provided."""


@dataclass(frozen=True)
class DialogueResult:
    domains: dict[str, DomainResult]

    @property
    def inform(self) -> bool:
        return all(result.matched for result in self.domains.values())

    @property
    def success(self) -> bool:
        return self.inform and not any(result.missing for result in self.domains.values())

    def failures(self) -> list[str]:
        reasons = []
        for domain, result in self.domains.items():
            if not result.matched:
                thing = "train" if domain == "train" else "venue"
                cause = f"a {thing} outside the goal" if result.offered else f"no {thing}"
                reasons.append(f"{domain}: {cause} was offered")
            missing = (words for bit, words in _REQUEST_WORDS.items() if bit & result.missing)
            reasons += [f"{domain}: the {words} was not given" for words in missing]
        return reasons


def requested_bits(domain: str, goal: Goal) -> int:
    scored = _TRAIN_REQUESTS if domain == "train" else _VENUE_REQUESTS
    return sum(bit for slot, bit in scored.items() if slot in goal.requests) | (REFERENCE if goal.book else 0)


def offering_bit(domain: str) -> int:
    """The key bit with which a response offers a venue."""
    return TRAINID if domain == "train" else NAME


def counted_bits(domain: str, booked: Collection[str]) -> int:
    """The key bits that count in a turn: a reference does only while there is a booking."""
    return NAME | TRAINID | PHONE | ADDRESS | POST | (REFERENCE if domain in booked else 0)


def offer_in(state: BeliefState, domain: str, database: Database) -> Venues:
    return database.query(domain, state[domain]) if domain in state else 0


def lies_within(offer: Venues, venues: Venues) -> bool:
    return offer != 0 and not offer & ~venues


def is_matched(offer: Venues, domain: str, goal: Goal, database: Database) -> bool:
    if "name" in goal.constraints or domain not in DATABASE_DOMAINS:
        return True
    if domain == "train" and not offer:
        return not requested_bits(domain, goal) & TRAINID
    return lies_within(offer, database.query(domain, goal.constraints))


def estimated_domains(states: Sequence[BeliefState]) -> list[list[str]]:
    tracker = DomainTracker()
    return [[tracker.step(state)] for state in states]


def judge_dialogue(
    labels: Labels,
    bits: Sequence[int],
    database: Database,
    states: Sequence[BeliefState] | None = None,
    active_domains: Sequence[Collection[str]] | None = None,
) -> DialogueResult:
    """The result of a dialogue whose responses hold these key bits. States default to the gold ones."""
    states = labels.states if states is None else states
    active_domains = estimated_domains(states) if active_domains is None else active_domains
    results = {}
    for domain, goal in labels.goals.items():
        offer = provided = 0
        for said, state, active, booked in zip(bits, states, active_domains, labels.booked, strict=True):
            if domain not in active:
                continue
            if said & offering_bit(domain):
                venues = offer_in(state, domain, database)
                offer = offer if lies_within(offer, venues) else venues
            provided |= said & counted_bits(domain, booked)
        missing = requested_bits(domain, goal) & ~provided
        results[domain] = DomainResult(is_matched(offer, domain, goal, database), offer != 0, missing)
    return DialogueResult(results)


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


class SuccessTables:
    """The number of turns and the tasks of each dialogue of a split."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self.lengths: list[int] = []
        self.tasks: list[list[Task]] = []
        for length, tasks in rows:
            self.lengths.append(length)
            self.tasks.append([Task._make((*head, tuple(map(tuple, turns)))) for *head, turns in tasks])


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
    active = estimated_domains(labels.states)
    tasks = []
    for domain, goal in labels.goals.items():
        offers, turns = [0], []
        for turn, state in enumerate(labels.states):
            if domain in active[turn]:
                venues = offer_in(state, domain, database)
                kept = _as_bits(lies_within(offer, venues) for offer in offers)
                turns.append((turn, counted_bits(domain, labels.booked[turn]), kept))
                offers.append(venues)
        matching = _as_bits(is_matched(offer, domain, goal, database) for offer in offers)
        tasks.append(Task(offering_bit(domain), requested_bits(domain, goal), matching, (*turns,)))
    return len(labels.states), tasks


def _as_bits(facts: Iterable[bool]) -> int:
    return sum(fact << bit for bit, fact in enumerate(facts))
