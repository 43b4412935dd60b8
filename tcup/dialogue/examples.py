"""The tracker's input: the values that an utterance may mention, what it remembers, and turns as arrays."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from tcup.data.multiwoz.state import DOMAINS, DONT_CARE, BeliefState, slot_value, split_words
from tcup.dialogue.ontology import (
    KINDS,
    MENTIONED,
    NAMED_DOMAINS,
    OPEN_KINDS,
    PART,
    SOURCES,
    TRACKED,
    UNLISTED,
    WHOLE,
    Learned,
    Mention,
    Ontology,
    Slot,
    flat,
    kind_of,
    letters,
)
from tcup.dialogue.plain_forms import NUMBERS
from tcup.nets.vocabulary import START, Vocabulary

LONGEST_UTTERANCE = 60
"""In words. Of a longer one, the start and the end are read."""
LONGEST_INPUT = 96
"""In tokens, for three utterances together. The oldest are dropped."""
EARLIER_USER, RESPONSE, USER = range(3)
TOPICS = ("", *DOMAINS)

_AGES = (1, 2, 3, 5)
STATUSES = len(_AGES) + 3
"""A source is empty, is don't-care, or has held its value for some number of turns."""
_SOURCE_NUMBERS = {source: number for number, source in enumerate(SOURCES)}
_NAMED = {kind_of(domain, "name"): (domain, MENTIONED) for domain in NAMED_DOMAINS}

_CLOCK = re.compile(r"([01]?\d|2[0-4])(?:[:.]?([0-5]\d))?")
_HALF_OF_DAY = re.compile(
    r"(?:o'clock )?(?:([ap])(?:m\b| \. m\b)|in the (m)orning|in the (?:evening|afternoon))"
)
_CAPITALISED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_ENDS_A_NAME = frozenset(
    {"in", "on", "at", "for", "that", "which", "and", "please", "near", "to", "i", "can"}
)
_MISSPELT, _VARIANT = 80, 88
"""The least similarity, from 0 to 100, at which an unknown word and a known one are respelt."""


class Utterance(NamedTuple):
    tokens: list[int]
    mentions: list[Mention | None]
    """For each token, the mention that it is part of."""
    text: str = ""


def unlisted(value: str) -> Mention:
    return Mention(UNLISTED, tuple((kind, value) for kind in OPEN_KINDS))


class MentionFinder:
    """`read(text)` gives the text's tokens, and the values that they may mention."""

    def __init__(self, ontology: Ontology) -> None:
        self._ontology = ontology
        self._vocabulary = Vocabulary(ontology.learned.words)
        self._known = {*ontology.learned.words, *ontology.value_words}
        self._value_words = sorted(ontology.value_words)
        self._prefixes = {key[:stop] for key in ontology.phrases for stop in range(1, len(key) + 1)}
        self._spelling = lru_cache(maxsize=2**15)(self._respell)
        self.read = lru_cache(maxsize=2**14)(self._read)

    def _read(self, text: str) -> Utterance:
        said = split_words(text)
        if len(said) > LONGEST_UTTERANCE:
            said = said[: LONGEST_UTTERANCE // 2] + said[-LONGEST_UTTERANCE // 2 :]
        spellings = [self._spelling(word) for word in said]
        words = [word for word, _ in spellings]
        mentions = [_number(words, place) for place in range(len(words))]
        for place, mention in enumerate(mentions):
            if mention and mention.values[0][0] == "time":
                words[place] = mention.values[0][1]  # The network knows "19:00" far better than "7 pm".
        self._mark_phrases([key for _, key in spellings], mentions)
        self._mark_unlisted(text, said, words, mentions)
        return Utterance(self._vocabulary.encode(words), mentions, text)

    def _respell(self, word: str) -> tuple[str, str]:
        """The word for the network, and its letters for matching phrases."""
        if len(letters(word)) < 5 or not word.isalpha() or letters(word) in self._ontology.value_words:
            return word, letters(word)
        if word in self._known:
            variant = word not in self._ontology.common and _nearest(word, self._value_words, _VARIANT)
            return word, variant or letters(word)
        meant = _nearest(word, self._value_words, _MISSPELT)
        if meant and OSA.distance(letters(word), meant) > 1 + (len(word) > 8):
            return word, letters(word)  # "Peruvian" is no slip for "Persian".
        meant = meant or _nearest(word, self._ontology.learned.words, _MISSPELT) or word
        return meant, letters(meant)

    def _mark_phrases(self, keys: list[str], mentions: list[Mention | None]) -> None:
        """The longest phrase at each place. Part of a name gives way to a whole value that starts in it."""
        free = 0
        for start, first in enumerate(keys):
            if start < free or first not in self._prefixes:
                continue
            key, found = "", None
            for stop in range(start, len(keys)):
                key += keys[stop]
                if key not in self._prefixes:
                    break
                if keys[stop] and key in self._ontology.phrases:
                    found = self._ontology.phrases[key], stop + 1
            if found:
                mention, stop = found
                mentions[start:stop] = [mention] * (stop - start)
                free = start if mention.how == PART else stop

    def _mark_unlisted(
        self, text: str, said: list[str], words: list[str], mentions: list[Mention | None]
    ) -> None:
        """Unknown words, rare capitalised ones and what follows "called" may name what no list has."""
        capitalised = {word.lower() for word in _CAPITALISED.findall(text)} - self._ontology.common
        strange = [
            word.isalpha() and not mention and (word not in self._known or word in capitalised)
            for word, mention in zip(words, mentions, strict=True)
        ]
        for place, word in enumerate(words):
            if {word, said[place]} & {"called", "named"}:
                start = place + 2 if words[place + 1 : place + 2] in (["the"], ['"']) else place + 1
                stop = start
                while stop < len(words) and words[stop].isalpha() and words[stop] not in _ENDS_A_NAME:
                    stop += 1
                if not any(mention and "place" in dict(mention.values) for mention in mentions[start:stop]):
                    strange[start:stop] = [True] * (stop - start)
        for is_strange, run in groupby(range(len(words)), strange.__getitem__):
            if is_strange:
                places = list(run)
                mention = unlisted(" ".join(said[place] for place in places))
                mentions[places[0] : places[-1] + 1] = [mention] * len(places)


def _nearest(word: str, words: list[str], cutoff: int) -> str | None:
    found = process.extractOne(word, words, scorer=fuzz.ratio, score_cutoff=cutoff)
    return found[0] if found else None


def _number(words: list[str], place: int) -> Mention | None:
    """A count, a time of day, or a number that could be either."""
    word = NUMBERS.get(words[place], words[place])
    if word in ("noon", "midday"):
        return Mention(WHOLE, (("time", "12:00"),))
    if not (word[0].isdigit() and word.isascii()):
        return None
    values = [("count", str(int(word)))] if word.isdigit() and len(word) < 4 else []
    clock = _CLOCK.fullmatch(word)
    if clock:
        suffix, half = "", _HALF_OF_DAY.match(" ".join(words[place + 1 : place + 5]))
        if half:  # Then it is no count.
            suffix = "am" if half[1] == "a" or half[2] else "pm"
            values = []
        values.append(("time", slot_value("time", f"{clock[1]}:{clock[2] or '00'}{suffix}")))
    return Mention(WHOLE, tuple(values)) if values else None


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
        held = {}
        for source, value in (values | flat(state)).items():
            old = self.held.get(source)
            held[source] = old if old and old[0] == value else (value, self.turn)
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

        augmented = [mentions.setdefault(_as_unlisted(each), len(mentions)) for each in list(mentions)]
        self.augmented_mentions = np.array(augmented)
        """For value augmentation: what each mention would be if the database lacked its value."""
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


def _as_unlisted(mention: Mention | None) -> Mention | None:
    if mention is None:
        return None
    value = next((value for kind, value in mention.values if kind in OPEN_KINDS), None)
    return unlisted(value) if value else mention
