"""What differs between corpora in scoring: how a response is read, and what a goal asks of the responses."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tcup.data.corpus import Goal, Labels, State
from tcup.data.unified.ontology import SuccessFrom, UnifiedCorpus
from tcup.data.unified.text import letters, split_words
from tcup.scoring.bleu import bleu_tokens

MOST_UNKNOWN_NAMES = 0.001
"""For each turn."""


class Finding(NamedTuple):
    """A sign that a file means something else than it is read as."""

    text: str
    misleads: bool = True
    """Whether scoring must stop. If not, the text is a warning."""


def counted(what: str, found: Counter[str], limit: float) -> Iterator[Finding]:
    if found:
        yield Finding(f"{what}: {examples(found)}.", misleads=found.total() > limit)


def examples(found: Counter[str]) -> str:
    return f"{found.total():,}, such as " + ", ".join(repr(each[:40]) for each, _ in found.most_common(5))


class Rules(ABC):
    """Success sees only a response's key placeholders and a database's rows, each as a set of bits."""

    keys: Sequence[str]
    """Key placeholder i is bit i."""
    key_tags: Sequence[str]
    """What `normalise` writes for each."""
    details: Sequence[int]
    """The key bits that `detail_weight` rewards, in the `detail_domains`."""
    detail_domains: Sequence[str]
    needs_every_key = False
    """Whether every known system uses them all, so that a file without one must spell it otherwise."""
    success_from: SuccessFrom = "goals"
    unmeasured: Mapping[str, str] = {}
    """The metrics that this corpus cannot give, and why."""

    @abstractmethod
    def normalise(self, response: str) -> str:
        """The text on which every metric is computed."""

    def tokens(self, response: str) -> str:
        return bleu_tokens(self.normalise(response))

    @abstractmethod
    def key_bits(self, text: str) -> int: ...

    @abstractmethod
    def findings(self, texts: Sequence[str], what: str) -> Iterator[Finding]:
        """The signs that a file's texts follow another convention."""

    @abstractmethod
    def active_domains(self, labels: Labels, states: Sequence[State]) -> list[list[str]]: ...

    @abstractmethod
    def offering_bit(self, domain: str) -> int:
        """The key bit with which a response makes an offer."""

    @abstractmethod
    def requested_bits(self, domain: str, goal: Goal) -> int: ...

    def counted_bits(self, domain: str, booked: Collection[str]) -> int:
        return (1 << len(self.keys)) - 1

    @abstractmethod
    def offer_in(self, state: State, domain: str) -> int:
        """The rows that a turn with this state offers."""

    @abstractmethod
    def is_matched(self, offer: int, domain: str, goal: Goal) -> bool: ...

    def offered_thing(self, domain: str) -> str:
        """For the reason why a dialogue failed, as is `request_name`."""
        return "row"

    def request_name(self, key: int) -> str:
        return self.keys[key]


def lies_within(offer: int, rows: int) -> bool:
    return offer != 0 and not offer & ~rows


_BRACKETS = re.compile(r"(\[[^\[\]\n]{1,80}\])")


class UnifiedRules(Rules):
    """All of them come from the corpus."""

    def __init__(self, corpus: UnifiedCorpus) -> None:
        self._ontology = ontology = corpus.ontology
        self.keys, self.success_from = ontology.keys, corpus.understood["success_from"]
        self.key_tags = [_tag(letters(each)) for each in self.keys]
        self._bits = {tag: 1 << bit for bit, tag in enumerate(self.key_tags)}
        prefixes = ("value", *map(letters, ontology.slots), "")
        self._tags = {prefix + slot: _tag(slot) for prefix in prefixes for slot in ontology.placeholders}
        offering = set(map(self.offering_bit, ontology.slots))
        self.details = [bit for bit in self._bits.values() if bit not in offering]
        self.detail_domains = list(ontology.slots)
        if self.success_from is None:
            self.unmeasured = dict.fromkeys(
                ("inform", "success"), "it has no goals, and its users request no slot"
            )
        elif not any(
            goal.constraints for each in corpus.labels("validation") for goal in each.goals.values()
        ):
            self.unmeasured = {"inform": "it has no goals that a row of a database meets"}

    def normalise(self, response: str) -> str:
        parts = _BRACKETS.split(response)
        parts[::2] = [" ".join(split_words(text)) for text in parts[::2]]
        parts[1::2] = [self._tags.get(letters(text)) or " ".join(split_words(text)) for text in parts[1::2]]
        return " ".join(filter(None, parts))

    def key_bits(self, text: str) -> int:
        return sum({self._bits.get(self._tags.get(letters(each), ""), 0) for each in _BRACKETS.findall(text)})

    def findings(self, texts: Sequence[str], what: str) -> Iterator[Finding]:
        # The corpus's own brackets stand apart from their words.
        found = (each for text in texts for each in _BRACKETS.findall(text) if not each.startswith("[ "))
        unknown = Counter(each for each in found if letters(each) not in self._tags)
        return counted(f"Unknown placeholders in the {what}", unknown, MOST_UNKNOWN_NAMES * len(texts))

    def active_domains(self, labels: Labels, states: Sequence[State]) -> list[list[str]]:
        return [[domain] for domain in labels.domains[: len(states)]]

    def _bit(self, slot: str) -> int:
        return self._bits.get(_tag(letters(slot)), 0)

    def offering_bit(self, domain: str) -> int:
        return self._bit(self._ontology.names.get(domain, ""))

    def requested_bits(self, domain: str, goal: Goal) -> int:
        return sum(set(map(self._bit, goal.requests)))

    def offer_in(self, state: State, domain: str) -> int:
        return self._ontology.query(domain, state.get(domain, {}))

    def is_matched(self, offer: int, domain: str, goal: Goal) -> bool:
        if self._ontology.names.get(domain) in goal.constraints and goal.requests:
            return True  # The user names the row, and only asks about it.
        return not goal.constraints or lies_within(offer, self._ontology.query(domain, goal.constraints))


def _tag(slot: str) -> str:
    """One word for BLEU, which no text in lower case can hold."""
    return f"SLOT{slot.upper()}X"
