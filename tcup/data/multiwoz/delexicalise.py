"""Replaces values in text by placeholders.

The functions work on a list of words. A replaced value leaves its placeholder in its first word's place and
empty strings in the others', so that the positions in span labels stay valid.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from rapidfuzz import fuzz

from tcup.data.multiwoz.state import DONT_CARE, BeliefState, is_placeholder, join_words, split_words

_SPAN_SLOTS = {
    **{
        slot: slot
        for slot in ("area", "choice", "department", "food", "name", "phone", "ref", "stars", "type")
    },
    "addr": "address",
    "arrive": "arriveby",
    "car": "type",
    "day": "bookday",
    "depart": "departure",
    "dest": "destination",
    "fee": "entrancefee",
    "id": "trainid",
    "leave": "leaveat",
    "open": "openhours",
    "people": "bookpeople",
    "post": "postcode",
    "price": "pricerange",
    "stay": "bookstay",
    "ticket": "price",
    "time": "booktime",
}
_TRAIN_SPAN_SLOTS = _SPAN_SLOTS | {"day": "day", "time": "duration", "price": "price"}
_NO_VALUE = frozenset({"", "?", "none", DONT_CARE, "don'tcare"})
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS)}

_CODES = re.compile(
    r"(?P<trainid>tr\d{4})|(?P<postcode>(?:cb|pe)\d{2,3}[a-z]{2})|(?P<phone>\d{10,11})|(?P<time>\d\d?:\d\d)"
    r"|(?P<ref>(?=.*\d)(?=.*[a-z])[a-z\d]{8})"
)
_STATE_SLOTS = frozenset(
    {"area", "day", "department", "departure", "destination", "food", "name", "pricerange", "type"}
)
# Values that are mostly used as plain words.
_PLAIN_WORDS = frozenset({"ask", "hotel", "place", "restaurant", "the place", "?"})
_RUN = re.compile(r"(\[address\])(?: (?:, )?\[address\])+|(\[\w+\])(?: \2)+")


class Span(NamedTuple):
    """A labelled value of a system turn."""

    act: str
    slot: str
    value: str
    start: int | None = None
    """Where the label says that it starts, in words. Only a hint: the corpus's positions are often off."""
    end: int | None = None


class Lexicon:
    """The database's values, to find those that no label marks."""

    def __init__(self, tables: Mapping[str, Mapping[str, list[str]]]) -> None:
        self.venues = self._phrases(tables, ("address", "name"))
        self.properties = self._phrases(tables, ("area", "day", "destination", "food", "pricerange", "type"))

    @staticmethod
    def _phrases(tables: Mapping[str, Mapping[str, list[str]]], slots: Sequence[str]) -> "Phrases":
        placeholders = {
            value.removeprefix("the "): f"[{slot}]"
            for slot in slots
            for columns in tables.values()
            for value in columns.get(slot, ())
        }
        phrases: Phrases = {}
        for value in sorted(placeholders.keys() - _PLAIN_WORDS, key=lambda value: (-len(value), value)):
            if words := split_words(value):
                phrases.setdefault(words[0], []).append((words, placeholders[value]))
        return phrases


Phrases = dict[str, list[tuple[list[str], str]]]
"""First word -> the phrases that start with it, longest first, each with its placeholder."""


def delexicalise_response(text: str, spans: Sequence[Span] | None, lexicon: Lexicon) -> tuple[str, str]:
    """A system turn as the scorer's reference and as a training target. `spans` is None if unlabelled.

    The reference follows the labels alone. The target also loses the venues and codes that they miss, which
    a model could only learn as unknown words, and has one placeholder for a value labelled in pieces.
    """
    words = split_words(text)
    _replace_spans(words, spans or ())
    labelled = join_words(words)
    _replace_phrases(words, lexicon.venues)
    _replace_codes(words)
    if spans is None:
        _replace_phrases(words, lexicon.properties)
        _replace_numbers(words)
    target = _RUN.sub(lambda run: run[1] or run[2], join_words(words))
    return target if spans is None else labelled, target


def delexicalise_user(text: str, state: BeliefState, lexicon: Lexicon) -> str:
    """A user turn, without the use of labels, which a live turn does not have."""
    words = split_words(text)
    _replace_phrases(words, lexicon.venues)
    finder = _Finder(words)
    values = {
        value: slot for slots in state.values() for slot, value in slots.items() if slot in _STATE_SLOTS
    }
    for value in sorted(values, key=len, reverse=True):
        if value not in _PLAIN_WORDS and value != DONT_CARE:
            for start, stop in finder.find(value):
                _replace(words, start, stop, f"[{values[value]}]")
    _replace_phrases(words, lexicon.properties)
    _replace_codes(words)
    _replace_numbers(words)
    return join_words(words)


class _Finder:
    """Finds a value in words whatever the spaces in either, and in the plural too."""

    def __init__(self, words: list[str]) -> None:
        self._text = "".join(words)
        self._word_at = {offset: index for index, offset in enumerate(accumulate(map(len, words), initial=0))}

    def find(self, value: str) -> list[tuple[int, int]]:
        letters = _letters(value)
        places = []
        offset = self._text.find(letters) if letters else -1
        while offset >= 0:
            for ending in ("", "s", "es"):
                end = offset + len(letters + ending)
                if offset in self._word_at and end in self._word_at and self._text.endswith(ending, 0, end):
                    places.append((self._word_at[offset], self._word_at[end]))
                    break
            offset = self._text.find(letters, offset + 1)
        return places


def _letters(value: str) -> str:
    return "".join(value.lower().replace("’", "'").split())


def _replace(words: list[str], start: int, stop: int, placeholder: str) -> bool:
    """Replace words[start:stop], unless some of them have been replaced already."""
    if not all(word and not is_placeholder(word) for word in words[start:stop]):
        return False
    words[start:stop] = [placeholder] + [""] * (stop - start - 1)
    return True


def _replace_spans(words: list[str], spans: Iterable[Span]) -> None:
    finder = _Finder(words)
    # Longest first, so that "centre" is not taken out of "pizza hut city centre".
    for span in sorted(spans, key=lambda span: -len(span.value)):
        slots = _TRAIN_SPAN_SLOTS if span.act.lower().startswith("train") else _SPAN_SLOTS
        slot = slots.get(span.slot.lower(), span.slot)  # Version 2.2's labels are the placeholders' names.
        if not is_placeholder(f"[{slot}]") or _letters(span.value) in _NO_VALUE:
            continue
        places = finder.find(span.value) or _labelled_place(words, span)
        for start, stop in sorted(places, key=lambda place: abs(place[0] - (span.start or 0))):
            if _replace(words, start, stop, f"[{slot}]"):
                break


def _labelled_place(words: list[str], span: Span) -> list[tuple[int, int]]:
    """The label's own position, if the words there are another spelling of its value."""
    if span.start is None or span.end is None or not 0 <= span.start <= span.end < len(words):
        return []
    written, value = "".join(words[span.start : span.end + 1]), _letters(span.value)
    alike = _DIGITS.get(written, written) == _DIGITS.get(value, value) or fuzz.ratio(written, value) >= 70
    return [(span.start, span.end + 1)] if alike else []


def _replace_phrases(words: list[str], phrases: Phrases) -> None:
    for start, word in enumerate(words):
        if word in phrases:
            for phrase, placeholder in phrases[word]:
                if words[start : start + len(phrase)] == phrase:
                    _replace(words, start, start + len(phrase), placeholder)
                    break


def _replace_codes(words: list[str]) -> None:
    for index, word in enumerate(words):
        if len(word) > 3 and not word.isalpha() and (code := _CODES.fullmatch(word)):
            words[index] = f"[{code.lastgroup}]"


def _replace_numbers(words: list[str]) -> None:
    for index, word in enumerate(words):
        # "One" is more often a pronoun.
        if word.isdigit() or (word in _DIGITS and word != "one"):
            words[index] = "[count]"
