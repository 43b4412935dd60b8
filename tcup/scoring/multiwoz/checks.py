"""Looks for signs that a file means something else than it is read as, so that its scores would mislead.

A real system makes a few stray mistakes, which its score rightly counts. Many of one kind mean that the file
follows another convention. None of the 16 systems that come with the standard evaluator passes a limit here.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from tcup.data.corpus import Labels
from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database
from tcup.data.multiwoz.state import ANY_SLOT, DOMAINS, DONT_CARE, BeliefState, minutes
from tcup.scoring.multiwoz.normalisation import debris, unknown_placeholders
from tcup.scoring.rules import MOST_UNKNOWN_NAMES, Finding, counted, examples

_KNOWN_DOMAINS = (*DOMAINS, "bus", "general", "none")
_CODE = re.compile(r"\b(?:tr\d{4}|cb\d\d? ?\d[a-z]{2}|0\d{4} ?\d{6})\b")

# For each turn.
_MOST_MARKS = 0.005
_MOST_CODES = 0.01

_MOST_STRANGE_VALUES = 0.03
_LEAST_KEPT_SLOTS = 0.75
_LEAST_STATE_RECALL = 0.5
_ENOUGH = 5
"""With fewer cases than this, a share says little."""


def state_findings(
    states: Sequence[BeliefState], labels: Sequence[Labels], database: Database
) -> Iterator[Finding]:
    own, gold = _values(states), _values(state for each in labels for state in each.states)
    yield from _unknown_domains((domain for state in states for domain in state), len(states), "the states")
    # A slot of another domain is a tracker's mistake, and no matter of spelling.
    slots = Counter(f"{domain}-{slot}" for _, domain, slot, _ in own if slot not in ANY_SLOT)
    yield from counted("Unknown slots in the states", slots, MOST_UNKNOWN_NAMES * len(states))

    usual = {each[1:] for each in gold}
    strange = Counter(
        value
        for _, domain, slot, value in own
        if (domain, slot, value) not in usual and not _is_readable(domain, slot, value, database)
    )
    if strange.total() > max(_ENOUGH, _MOST_STRANGE_VALUES * len(own)):
        yield Finding(f"Values in the states that no venue and no gold state has: {examples(strange)}.")

    kept, held = _kept_slots(states, labels)
    right = len(set(own) & set(gold))
    if gold and not own:
        yield Finding("Every state is empty. To score with the gold states, leave out the key 'state'.")
    elif kept < _LEAST_KEPT_SLOTS * held and held >= _ENOUGH:
        yield Finding(
            f"Only {kept / held:.0%} of a state's slots are still there a turn later. "
            "Each turn needs the whole state so far, and not just what changed."
        )
    elif right < _LEAST_STATE_RECALL * len(gold):
        yield Finding(f"The states have only {right / len(gold):.0%} of the gold values.", misleads=False)


def domain_findings(active_domains: Sequence[Sequence[str]], labels: Sequence[Labels]) -> Iterator[Finding]:
    named = [domain for turn in active_domains for domain in turn]
    yield from _unknown_domains(named, len(active_domains), "active_domains")
    goals = Counter(domain for each in labels for domain in each.goals)
    if idle := [name for name in goals if name not in named and (goals[name] >= _ENOUGH or not named)]:
        yield Finding(
            f"No turn has {' or '.join(idle)} in active_domains, so nothing said of it would count."
        )


def text_findings(texts: Sequence[str], what: str) -> Iterator[Finding]:
    turns = len(texts)
    unknown = unknown_placeholders(texts)
    yield from counted(f"Unknown placeholders in the {what}", unknown, MOST_UNKNOWN_NAMES * turns)
    yield from counted(
        f"Marks in the {what} that are no word or known placeholder", debris(texts), _MOST_MARKS * turns
    )
    codes = Counter(code for text in texts for code in _CODE.findall(text.lower()))
    if codes.total() > _MOST_CODES * turns:
        yield Finding(
            f"The {what} are not delexicalised: they have values for placeholders: {examples(codes)}."
        )


def _unknown_domains(domains: Iterable[str], turns: int, where: str) -> Iterator[Finding]:
    unknown = Counter(domain for domain in domains if domain not in _KNOWN_DOMAINS)
    what = f"Unknown domains in {where} (the domains are {', '.join(DOMAINS)})"
    return counted(what, unknown, MOST_UNKNOWN_NAMES * turns)


def _is_readable(domain: str, slot: str, value: str, database: Database) -> bool:
    if slot in ("leave", "arrive"):
        return value == DONT_CARE or minutes(value) > 0
    return domain not in DATABASE_DOMAINS or bool(database.query(domain, {slot: value}))


def _values(states: Iterable[BeliefState]) -> list[tuple[int, str, str, str]]:
    """Every domain, slot and value, after the number of its turn."""
    return [
        (turn, domain, slot, value)
        for turn, state in enumerate(states)
        for domain, slots in state.items()
        for slot, value in slots.items()
    ]


def _kept_slots(states: Sequence[BeliefState], labels: Sequence[Labels]) -> tuple[int, int]:
    """How many slots last into the next turn of their dialogue, and how many could."""
    filled = ({(domain, slot) for domain in state for slot in state[domain]} for state in states)
    pairs = [pair for each in labels for pair in pairwise([next(filled) for _ in each.states])]
    return sum(len(before & after) for before, after in pairs), sum(len(before) for before, _ in pairs)
