"""Inform and Success: in a plain form that can say what failed, and from tables for training loops.

With gold states, a dialogue's result depends only on the key bits of its responses. So every database query
is made once, and what remains is a few integer operations a turn.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tcup.data import multiwoz
from tcup.data.corpus import Corpus, Labels, State
from tcup.data.store import cached
from tcup.data.unified.ontology import UnifiedCorpus
from tcup.scoring.multiwoz.rules import MultiwozRules
from tcup.scoring.rules import Rules, UnifiedRules, lies_within


def rules_of(corpus: Corpus) -> Rules:
    if isinstance(corpus, UnifiedCorpus):
        return UnifiedRules(corpus)
    assert isinstance(corpus, multiwoz.Corpus)
    return MultiwozRules(corpus.database)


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
    """Empty if the dialogue has nothing to judge. It then counts neither way."""

    @property
    def inform(self) -> bool:
        return all(result.matched for result in self.domains.values())

    @property
    def success(self) -> bool:
        return self.inform and not any(result.missing for result in self.domains.values())

    def failures(self, rules: Rules) -> list[str]:
        reasons = []
        for domain, result in self.domains.items():
            if not result.matched:
                thing = rules.offered_thing(domain)
                cause = f"a {thing} outside the goal" if result.offered else f"no {thing}"
                reasons.append(f"{domain}: {cause} was offered")
            missing = (key for key in range(len(rules.keys)) if result.missing >> key & 1)
            reasons += [f"{domain}: the {rules.request_name(key)} was not given" for key in missing]
        return reasons


def judge_dialogue(
    labels: Labels,
    bits: Sequence[int],
    rules: Rules,
    states: Sequence[State] | None = None,
    active_domains: Sequence[Collection[str]] | None = None,
) -> DialogueResult:
    """The result of a dialogue whose responses hold these key bits. States default to the gold ones."""
    states = labels.states if states is None else states
    active_domains = rules.active_domains(labels, states) if active_domains is None else active_domains
    results = {}
    for domain, goal in labels.goals.items():
        offer = provided = 0
        for said, state, active, booked in zip(bits, states, active_domains, labels.booked, strict=True):
            if domain not in active:
                continue
            if said & rules.offering_bit(domain):
                venues = rules.offer_in(state, domain)
                offer = offer if lies_within(offer, venues) else venues
            provided |= said & rules.counted_bits(domain, booked)
        missing = rules.requested_bits(domain, goal) & ~provided
        results[domain] = DomainResult(rules.is_matched(offer, domain, goal), offer != 0, missing)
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
    rules = rules_of(corpus)
    return SuccessTables(
        cached(
            [_CACHE_KEY, corpus.fingerprint, split],
            lambda: (table_row(labels, rules) for labels in corpus.labels(split)),
        )
    )


def table_row(labels: Labels, rules: Rules) -> tuple[int, list[Task]]:
    """A dialogue's length and its tasks."""
    active = rules.active_domains(labels, labels.states)
    tasks = []
    for domain, goal in labels.goals.items():
        offers, turns = [0], []
        for turn, state in enumerate(labels.states):
            if domain in active[turn]:
                venues = rules.offer_in(state, domain)
                kept = _as_bits(lies_within(offer, venues) for offer in offers)
                turns.append((turn, rules.counted_bits(domain, labels.booked[turn]), kept))
                offers.append(venues)
        matching = _as_bits(rules.is_matched(offer, domain, goal) for offer in offers)
        tasks.append(
            Task(rules.offering_bit(domain), rules.requested_bits(domain, goal), matching, (*turns,))
        )
    return len(labels.states), tasks


def _as_bits(facts: Iterable[bool]) -> int:
    return sum(fact << bit for bit, fact in enumerate(facts))
