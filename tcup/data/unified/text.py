"""Splits text into words, and replaces values in it by placeholders."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

Words = tuple[str, ...]

# Chinese and Japanese leave no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\d+|[{_UNSPACED}]|'?[^\W\d_{_UNSPACED}]+|\S")
_NO_VALUE = frozenset({"", "none", "null", "unknown", "yes", "no", "true", "false", "dontcare"})


def split_words(text: str) -> list[str]:
    """In lower case. Numbers stand apart from letters, so that `4pm` is `4 pm`."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("\u2019", "'").lower())


def letters(name: str) -> str:
    """The form in which names and values are compared: `Price Range` is `pricerange`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def placeholder(slot: str) -> str:
    """It is one word, so `price range` gives `[price_range]`."""
    return "[" + re.sub(r"[\s\[\]]+", "_", unicodedata.normalize("NFKC", slot).strip().lower()) + "]"


def is_said(value: str) -> bool:
    """Whether the value can stand in a text, as `yes` and `dontcare` cannot."""
    return letters(value) not in _NO_VALUE


class Phrases:
    """Values to look for, each with its slot. Of two slots with one value, the first has it."""

    def __init__(self, values: Iterable[tuple[str, str]] = ()) -> None:
        self._slots: dict[Words, str] = {}
        for slot, value in values:
            for spelling in filter(is_said, value.split("|")):
                self._slots.setdefault(tuple(split_words(spelling)), slot)
        self._longest = max(map(len, self._slots), default=0)

    def at(self, words: Sequence[str], start: int) -> tuple[int, str] | None:
        """The length and the slot of the longest value that starts there."""
        for length in range(min(self._longest, len(words) - start), 0, -1):
            if slot := self._slots.get(tuple(words[start : start + length])):
                return length, slot
        return None


def delexicalise(text: str, spans: Iterable[tuple[int, int, str]], phrases: Sequence[Phrases]) -> list[str]:
    """Its words, with placeholders for the spans (start, end, slot), and then for the phrases."""
    words, done = [], 0
    for start, end, slot in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            words += [*split_words(text[done:start]), placeholder(slot)]
            done = end
    words += split_words(text[done:])
    place = 0
    while place < len(words):
        found = [match for each in phrases if (match := each.at(words, place))]
        if found:
            length, slot = max(found, key=lambda match: match[0])
            words[place : place + length] = [placeholder(slot)]
        place += 1
    return words
