"""Cuts raw and already tokenised text into one style of token."""

import re
import unicodedata

PLACEHOLDERS = frozenset(
    f"[{slot}]"
    for slot in (
        *("address", "area", "arriveby", "bookday", "bookpeople", "bookstay", "booktime", "choice", "count"),
        *("day", "department", "departure", "destination", "duration", "entrancefee", "food", "leaveat"),
        *("name", "openhours", "phone", "postcode", "price", "pricerange", "ref", "stars", "time"),
        *("trainid", "type"),
    )
)

_CLITIC = r"n't\b|'(?:s|re|m|d|ll|ve)\b"
_WORD = re.compile(rf"\d+(?:[:.]\d+)+|\d+(?=[ap]m\b)|{_CLITIC}|o'clock|\w+(?=n't\b)|\w+|\S")
# The later alternatives undo what ConvLab-2's tokeniser does to "cannot", "id", "dont" and the like.
_SPLIT_WORD = re.compile(
    rf" (?:(?<=\w )(?={_CLITIC})|(?=nt\b)|(?<=\bcan )(?=not\b)|(?<=\bi )(?=(?:d|m|ve)\b)|(?<=\bgon )(?=na\b))"
)


def is_placeholder(token: str) -> bool:
    return token in PLACEHOLDERS


def split_words(text: str) -> list[str]:
    """Lower-case words and marks, with clitics apart, which is how the corpus's span labels count."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'"))


def join_words(words: list[str]) -> str:
    """Tokens with single spaces between them. A contraction is one token, as it is for BLEU."""
    return _SPLIT_WORD.sub("", " ".join(filter(None, words)))
