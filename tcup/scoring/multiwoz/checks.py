"""Looks for signs that a file means something else than it is read as, so that its scores would mislead.

A real system makes a few stray mistakes, which its score rightly counts. Many of one kind mean that the file
follows another convention. None of the 16 systems that come with the standard evaluator passes a limit here.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tcup.data.multiwoz.corpus import Labels
from tcup.data.multiwoz.database import DATABASE_DOMAINS, Database
from tcup.data.multiwoz.state import ANY_SLOT, DOMAINS, DONT_CARE, BeliefState, minutes
from tcup.scoring.bleu import bleu_counts, bleu_score
from tcup.scoring.multiwoz.normalisation import debris, key_bits, scored_tokens, unknown_placeholders

_KNOWN_DOMAINS = (*DOMAINS, "bus", "general", "none")
_KEY_PLACEHOLDERS = ("[name]", "[trainid]", "[phone]", "[address]", "[postcode]", "[ref]")
_CODE = re.compile(r"\b(?:tr\d{4}|cb\d\d? ?\d[a-z]{2}|0\d{4} ?\d{6})\b")

# For each turn.
_MOST_UNKNOWN_NAMES = 0.001
_MOST_MARKS = 0.005
_MOST_CODES = 0.01

_MOST_STRANGE_VALUES = 0.03
_LEAST_KEY_PLACEHOLDERS = 0.2
_LEAST_KEPT_SLOTS = 0.75
_LEAST_STATE_RECALL = 0.5
_LEAST_REFERENCE_BLEU = 50
_FEW_RESPONSES = 100
_ENOUGH = 5
"""With fewer cases than this, a share says little."""


class Finding(NamedTuple):
    text: str
    misleads: bool = True
    """Whether scoring must stop. If not, the text is a warning."""


def response_findings(responses: Sequence[str], human: Sequence[str]) -> Iterator[Finding]:
    """`human` has the corpus's own response for each turn."""
    yield from _text_findings(responses, "responses")
    if empty := sum(not text.strip() for text in responses):
        yield Finding(f"Empty responses: {empty:,} of {len(responses):,}.", misleads=False)
    # A model that has collapsed onto a few responses really does lack them, and earns its low score.
    collapsed = len(set(responses)) < min(_FEW_RESPONSES, len(set(human)) / 2)
    yield from (Finding(text, not collapsed) for text in _rare_placeholders(responses, human, "responses"))


def reference_faults(references: Sequence[str], human: Sequence[str]) -> list[str]:
    """The reasons not to score against these references."""
    faults = [each.text for each in _text_findings(references, "references") if each.misleads]
    faults += _rare_placeholders(references, human, "references")
    pairs = zip(references, human, strict=True)
    empty = sum(bool(own.strip()) and not text.strip() for text, own in pairs)
    if empty > _MOST_UNKNOWN_NAMES * len(references):
        faults.append(f"Empty references: {empty:,} of {len(references):,}.")
    given, own = (list(map(scored_tokens, texts)) for texts in (references, human))
    bleu = bleu_score(bleu_counts(own, given).sum(axis=0))
    if bleu < _LEAST_REFERENCE_BLEU and given != own:
        faults.append(f"They are not the corpus's system turns in order: those get BLEU {bleu:.0f} on them.")
    return faults


def state_findings(
    states: Sequence[BeliefState], labels: Sequence[Labels], database: Database
) -> Iterator[Finding]:
    own, gold = _values(states), _values(state for each in labels for state in each.states)
    yield from _unknown_domains((domain for state in states for domain in state), len(states), "the states")
    # A slot of another domain is a tracker's mistake, and no matter of spelling.
    slots = Counter(f"{domain}-{slot}" for _, domain, slot, _ in own if slot not in ANY_SLOT)
    yield from _counted("Unknown slots in the states", slots, _MOST_UNKNOWN_NAMES * len(states))

    usual = {each[1:] for each in gold}
    strange = Counter(
        value
        for _, domain, slot, value in own
        if (domain, slot, value) not in usual and not _is_readable(domain, slot, value, database)
    )
    if strange.total() > max(_ENOUGH, _MOST_STRANGE_VALUES * len(own)):
        yield Finding(f"Values in the states that no venue and no gold state has: {_examples(strange)}.")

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


def _text_findings(texts: Sequence[str], what: str) -> Iterator[Finding]:
    turns = len(texts)
    unknown = unknown_placeholders(texts)
    yield from _counted(f"Unknown placeholders in the {what}", unknown, _MOST_UNKNOWN_NAMES * turns)
    yield from _counted(
        f"Marks in the {what} that are no word or known placeholder", debris(texts), _MOST_MARKS * turns
    )
    codes = Counter(code for text in texts for code in _CODE.findall(text.lower()))
    if codes.total() > _MOST_CODES * turns:
        yield Finding(
            f"The {what} are not delexicalised: they have values for placeholders: {_examples(codes)}."
        )


def _rare_placeholders(texts: Sequence[str], human: Sequence[str], what: str) -> Iterator[str]:
    own, usual = _key_counts(texts), _key_counts(human)
    if rare := [
        f"{placeholder} {count:,} against {expected:,}"
        for placeholder, count, expected in zip(_KEY_PLACEHOLDERS, own, usual, strict=True)
        if count < _LEAST_KEY_PLACEHOLDERS * expected and (expected >= _ENOUGH or not any(own))
    ]:
        yield (
            f"Far fewer {what} have placeholders than in the corpus: {', '.join(rare)}. "
            "The scores need delexicalised text, such as '[name] is in the [area]'."
        )


def _key_counts(texts: Sequence[str]) -> list[int]:
    counts = Counter(map(cache(key_bits), texts))
    return [sum(n for bits, n in counts.items() if bits >> bit & 1) for bit in range(len(_KEY_PLACEHOLDERS))]


def _unknown_domains(domains: Iterable[str], turns: int, where: str) -> Iterator[Finding]:
    unknown = Counter(domain for domain in domains if domain not in _KNOWN_DOMAINS)
    what = f"Unknown domains in {where} (the domains are {', '.join(DOMAINS)})"
    return _counted(what, unknown, _MOST_UNKNOWN_NAMES * turns)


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


def _counted(what: str, found: Counter[str], limit: float) -> Iterator[Finding]:
    if found:
        yield Finding(f"{what}: {_examples(found)}.", misleads=found.total() > limit)


def _examples(found: Counter[str]) -> str:
    return f"{found.total():,}, such as " + ", ".join(repr(each[:40]) for each, _ in found.most_common(5))
