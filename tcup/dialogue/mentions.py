"""Finds the values that an utterance may mention. The tracker decides which of them count."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rapidfuzz import fuzz, process

from tcup.data.multiwoz.tokens import split_words
from tcup.data.multiwoz.values import slot_value
from tcup.dialogue.ontology import PART, UNLISTED, WHOLE, Mention, Ontology, letters
from tcup.dialogue.slots import OPEN_KINDS
from tcup.nets.vocabulary import Vocabulary

LONGEST_UTTERANCE = 60
"""In words. Of a longer one, the start and the end are read."""

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_CLOCK = re.compile(r"([01]?\d|2[0-4])(?:[:.]?([0-5]\d))?")
_HALF_OF_DAY = re.compile(
    r"(?:o'clock )?(?:([ap])(?:m\b| \. m\b)|in the (m)orning|in the (?:evening|afternoon))"
)
_CAPITALISED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_ENDS_A_NAME = frozenset(
    {"in", "on", "at", "for", "that", "which", "and", "please", "near", "to", "i", "can"}
)
_MISSPELT, _VARIANT = 80, 88
"""How like a known word an unknown one must be to stand for it, and how like a value's word a known one."""


class Utterance(NamedTuple):
    tokens: list[int]
    mentions: list[Mention | None]
    """For each token, the mention that it is part of."""


def unlisted(value: str) -> Mention:
    return Mention(UNLISTED, tuple((kind, value) for kind in OPEN_KINDS))


class MentionFinder:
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
        return Utterance(self._vocabulary.encode(words), mentions)

    def _respell(self, word: str) -> tuple[str, str]:
        """The word for the network, and its letters for matching phrases."""
        if len(word) < 5 or not word.isalpha() or letters(word) in self._ontology.value_words:
            return word, letters(word)
        if word in self._known:
            variant = word not in self._ontology.common and _nearest(word, self._value_words, _VARIANT)
            return word, variant or letters(word)
        meant = _nearest(word, self._value_words, _MISSPELT)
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
                stop = start = place + 1 + (words[place + 1 : place + 2] in (["the"], ['"']))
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
    word = _DIGITS.get(words[place], words[place])
    if word in ("noon", "midday"):
        return Mention(WHOLE, (("time", "12:00"),))
    if not (word[0].isdigit() and word.isascii()):
        return None
    values = [("count", str(int(word)))] if word.isdigit() and len(word) < 4 else []
    if clock := _CLOCK.fullmatch(word):
        half = _HALF_OF_DAY.match(" ".join(words[place + 1 : place + 5]))
        suffix = "" if not half else "am" if half[1] == "a" or half[2] else "pm"
        values = [] if half else values
        values.append(("time", slot_value("time", f"{clock[1]}:{clock[2] or '00'}{suffix}")))
    return Mention(WHOLE, tuple(values)) if values else None
