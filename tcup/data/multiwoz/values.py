"""Brings tokens, slot names and values to one spelling, in text, states, goals and the database alike."""

import re
import unicodedata
from functools import lru_cache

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


DONT_CARE = "dontcare"
UNSET = frozenset({"", "none", "not mentioned"})
TIME_SLOTS = frozenset({"arrive", "leave", "time"})
PLACE_SLOTS = frozenset({"name", "departure", "destination"})

_DONT_CARE_FORMS = frozenset({"don't care", "dont care", "do n't care", "do not care"})
_SLOT_NAMES = {"arriveby": "arrive", "leaveat": "leave"}
_FREE_IS_YES = {"free": "yes"}
_RESPELLINGS = {
    "internet": _FREE_IS_YES,
    "parking": _FREE_IS_YES,
    "type": {
        "guest house": "guesthouse",
        "mutliple sports": "multiple sports",
        "night club": "nightclub",
        "swimming pool": "swimmingpool",
    },
    "food": {
        "brazilian": "portuguese",
        "modern american": "north american",
        "portugese": "portuguese",
        "sea food": "seafood",
    },
}
# Names that people use in the corpus and that are too far from the database's for the fuzzy match.
VENUE_SPELLINGS = {
    "cafe jello museum": "cafe jello gallery",
    "cafe uno": "caffe uno",
    "caffee uno": "caffe uno",
    "christ college": "christ's college",
    "christs": "christ's college",
    "cityrooms": "cityroomz",
    "lime house": "limehouse",
    "nando's": "nandos",
    "parkside pools": "parkside swimming pool",
    "the junction": "junction theatre",
    "whale of time": "whale of a time",
}
_TIMES_OF_DAY = {
    "morning": "08:00",
    "noon": "12:00",
    "midday": "12:00",
    "lunch": "12:00",
    "afternoon": "13:00",
}
_CLOCK = re.compile(r"(?:by|after|at|before|around)?(\d\d?)(?:[:.]?(\d\d))?(?:([ap])\.?m)?[.,?]?")


@lru_cache(maxsize=2**10)
def slot_name(slot: str) -> str:
    name = slot.lower().replace(" ", "")
    return _SLOT_NAMES.get(name, name)


def plain(value: str) -> str:
    return " ".join(value.lower().replace("&", " and ").split())


@lru_cache(maxsize=2**14)
def slot_value(slot: str, value: str) -> str:
    """The one spelling of a value. `slot` has been through `slot_name`."""
    value = plain(value)
    if value in _DONT_CARE_FORMS:
        return DONT_CARE
    if slot in TIME_SLOTS:
        return _time(value)
    if slot in PLACE_SLOTS:
        value = value.replace(" '", "'")
        return VENUE_SPELLINGS.get(value, value)
    return _RESPELLINGS.get(slot, {}).get(value, value)


@lru_cache(maxsize=2**12)
def minutes(time: str) -> int:
    """Minutes after midnight, or 0 for a time that cannot be read."""
    clock = re.match(r"(\d\d):(\d\d)", time)
    return 60 * int(clock[1]) + int(clock[2]) if clock else 0


def _time(value: str) -> str:
    clock = _CLOCK.fullmatch(value.replace(" ", ""))
    if not clock:
        return _TIMES_OF_DAY.get(value.rpartition(" ")[2], value)
    hour = int(clock[1])
    if clock[3] and hour <= 12:
        hour = hour % 12 + 12 * (clock[3] == "p")
    return f"{hour:02}:{clock[2] or '00'}"
