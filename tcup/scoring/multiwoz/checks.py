"""Looks for signs that a file means something else than it was read as, so that its scores would mislead.

None of the 16 systems that come with the standard evaluator reaches a limit below on the test set.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tcup.data.multiwoz.corpus import Labels
from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database
from tcup.data.multiwoz.state import DOMAINS, SLOTS, BeliefState
from tcup.data.multiwoz.values import DONT_CARE, minutes
from tcup.scoring.multiwoz.normalisation import KEY_TAGS, debris, key_bits, unknown_slots

_UNSCORED_DOMAINS = ("bus", "general", "none")
_ANY_SLOT = frozenset(slot for slots in SLOTS.values() for slot in slots)
_KEY_PLACEHOLDERS = ("[name]", "[trainid]", "[phone]", "[address]", "[postcode]", "[ref]")
_CODE = re.compile(r"\b(?:tr\d{4}|cb\d\d? ?\d[a-z]{2}|0\d{4} ?\d{6})\b")

_MOST_CODES = 0.01
_MOST_STRANGE_VALUES = 0.03
_LEAST_KEY_PLACEHOLDERS = 0.2
_LEAST_STATE_RECALL = 0.5
_ENOUGH = 5
"""With fewer cases than this, a share says little."""


def text_warnings(texts: Sequence[str], human: Sequence[str], what: str) -> Iterator[str]:
    """`texts` are the responses or the references, as `what` says. `human` is the corpus's own."""
    if empty := sum(not text.strip() for text in texts):
        yield f"Empty {what}: {empty:,} of {len(texts):,}."
    if unknown := Counter({f"[{slot}]": count for slot, count in unknown_slots(texts).items()}):
        yield f"Unknown placeholders in the {what}, which count as nothing: {_examples(unknown)}."
    if marks := debris(texts):
        yield f"Marks in the {what} that are no known placeholder, and count as words: {_examples(marks)}."
    codes = Counter(code for text in texts for code in _CODE.findall(text.lower()))
    if codes.total() > _MOST_CODES * len(texts):
        yield f"The {what} are not delexicalised: they have values for placeholders: {_examples(codes)}."
    own, usual = _key_counts(texts), _key_counts(human)
    if rare := [
        f"{placeholder} {count:,} against {expected:,}"
        for placeholder, count, expected in zip(_KEY_PLACEHOLDERS, own, usual, strict=True)
        if count < _LEAST_KEY_PLACEHOLDERS * expected and (expected >= _ENOUGH or not any(own))
    ]:
        yield (
            f"Far fewer {what} have placeholders than in the corpus: {', '.join(rare)}. "
            "The scores hold only for delexicalised text, such as '[name] is in the [area]'."
        )


def state_warnings(
    states: Sequence[BeliefState], labels: Sequence[Labels], database: Database
) -> Iterator[str]:
    own, gold = _triples(states), _triples(state for each in labels for state in each.states)
    yield from _unknown_domains((domain for state in states for domain in state), "the states")
    # A slot of another domain is a tracker's mistake, and no matter of spelling.
    if slots := Counter(f"{domain}-{slot}" for _, domain, slot, _ in own if slot not in _ANY_SLOT):
        yield f"Unknown slots in the states: {_examples(slots)}."
    usual = {each[1:] for each in gold}
    strange = Counter(
        value
        for _, domain, slot, value in own
        if (domain, slot, value) not in usual and not _is_readable(domain, slot, value, database)
    )
    if strange.total() > _MOST_STRANGE_VALUES * len(own):
        yield f"Values in the states that no venue and no gold state has: {_examples(strange)}."
    if (found := len(set(own) & set(gold))) < _LEAST_STATE_RECALL * len(gold):
        yield (
            f"The states have only {found / len(gold):.0%} of the gold states' values. "
            "Each turn needs the whole state so far, and not just what changed."
        )


def domain_warnings(active_domains: Sequence[Sequence[str]], labels: Sequence[Labels]) -> Iterator[str]:
    named = [domain for turn in active_domains for domain in turn]
    yield from _unknown_domains(named, "active_domains")
    goals = Counter(domain for each in labels for domain in each.goals)
    if idle := [name for name in goals if name not in named and (goals[name] >= _ENOUGH or not named)]:
        yield f"No turn has {' or '.join(idle)} in active_domains, so nothing that is said of it counts."


def _unknown_domains(domains: Iterable[str], where: str) -> Iterator[str]:
    if unknown := Counter(domain for domain in domains if domain not in DOMAINS + _UNSCORED_DOMAINS):
        yield f"Unknown domains in {where}: {_examples(unknown)}. The domains are {', '.join(DOMAINS)}."


def _is_readable(domain: str, slot: str, value: str, database: Database) -> bool:
    if slot in ("leave", "arrive"):
        return value == DONT_CARE or minutes(value) > 0
    return domain not in DATABASE_DOMAINS or bool(database.query(domain, {slot: value}))


def _triples(states: Iterable[BeliefState]) -> list[tuple[int, str, str, str]]:
    """Every domain, slot and value, after the number of its turn."""
    return [
        (turn, domain, slot, value)
        for turn, state in enumerate(states)
        for domain, slots in state.items()
        for slot, value in slots.items()
    ]


def _key_counts(texts: Sequence[str]) -> list[int]:
    counts = Counter(map(cache(key_bits), texts))
    return [sum(n for bits, n in counts.items() if bits >> bit & 1) for bit in range(len(KEY_TAGS))]


def _examples(found: Counter[str]) -> str:
    return f"{found.total():,}, such as " + ", ".join(repr(each[:40]) for each, _ in found.most_common(5))
