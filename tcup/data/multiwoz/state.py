"""Dialogue states: one spelling for their tokens, slots and values, and the domain that a turn is about."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tcup.data.limits import limited_text
from tcup.errors import InputError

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


BeliefState = dict[str, dict[str, str]]
"""Domain -> slot -> value, in one spelling."""

SLOTS = {
    "attraction": ("area", "name", "type"),
    "hospital": ("department",),
    "hotel": ("area", "day", "internet", "name", "parking", "people", "pricerange", "stars", "stay", "type"),
    "police": (),
    "restaurant": ("area", "day", "food", "name", "people", "pricerange", "time"),
    "taxi": ("arrive", "departure", "destination", "leave"),
    "train": ("arrive", "day", "departure", "destination", "leave", "people"),
}
DOMAINS = tuple(SLOTS)
ANY_SLOT = frozenset(slot for slots in SLOTS.values() for slot in slots)

_SECTIONS = ("semi", "book")
_SHORT_NAMES = {"depart": "departure", "dest": "destination", "price": "pricerange"}
_FORM = 'a state must look like {"hotel": {"area": "north"}} or {"hotel-area": "north"}'


def spell_state(state: Any, spell: Callable[[str, str], str] = slot_value) -> BeliefState:
    """A state as people and systems write it, in one spelling.

    Slots whose value `spell` makes blank are dropped, and so is a domain that has only those. A domain that
    is given as `{}` stays, since the standard evaluator lets it offer every venue.
    """
    if not isinstance(state, dict):
        raise InputError(_FORM)
    spelt: BeliefState = {}
    for key, content in state.items():
        if content == {}:
            spelt.setdefault(domain_name(key), {})
        for path, value in _values(str(key), content):
            domain, slot = _domain_and_slot(limited_text(path))
            value = spell(slot, limited_text(value))
            if value and spelt.setdefault(domain, {}).setdefault(slot, value) != value:
                raise InputError(f"the state has two values for {domain}-{slot}")
    return spelt


def domain_name(name: str) -> str:
    """`Trains` is `train`. An unknown name stays, so that a message can show it."""
    name = name.strip().lower()
    return name[:-1] if name.endswith("s") and name[:-1] in DOMAINS else name


def read_state(state: Any) -> BeliefState:
    """A state in one spelling, without the slots and domains that have no value."""
    return _without(spell_state(state), UNSET)


def without_dont_care(state: BeliefState) -> BeliefState:
    """What the scorer takes as the gold state."""
    return _without(state, {DONT_CARE})


def _without(state: BeliefState, values: Collection[str]) -> BeliefState:
    return {
        domain: kept
        for domain, slots in state.items()
        if (kept := {slot: value for slot, value in slots.items() if value not in values})
    }


def _values(path: str, content: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each value as text, after the keys that lead to it."""
    if isinstance(content, list) and content and not isinstance(content[0], Mapping):
        content = content[0]  # version 2.2 lists a value's spellings
    if isinstance(content, Mapping) and (not depth or path.lower().endswith(_SECTIONS)):
        for key, inner in content.items():
            if key != "booked":
                yield from _values(f"{path} {key}", inner, depth + 1)
    elif isinstance(content, bool):
        yield path, "yes" if content else "no"
    elif isinstance(content, (str, int, float)):
        yield path, f"{content:g}" if isinstance(content, float) else str(content)
    elif content not in (None, []):
        raise InputError(f"the value of {path!r} must be text; {_FORM}")


@lru_cache(maxsize=2**10)
def _domain_and_slot(path: str) -> tuple[str, str]:
    """`Hotel hotel-book day`, `hotel_bookday` and `hotel book day` are all the hotel's day."""
    first, *words = re.findall(r"[^\W_]+", path.lower()) or [path]
    if not words:
        raise InputError(f"{path!r} is not a slot of a domain; {_FORM}")
    domain = domain_name(first)
    name = "".join(word for word in words if domain_name(word) != domain and word not in _SECTIONS)
    name = slot_name(name.removeprefix("book") or words[-1])
    return domain, _SHORT_NAMES[name] if _SHORT_NAMES.get(name) in SLOTS.get(domain, ()) else name


class DomainTracker:
    """Follows one dialogue's states and estimates the active domain as the standard evaluator does."""

    def __init__(self) -> None:
        self.active = ""
        self._state: BeliefState = {}
        self._changed: list[str] = []

    def step(self, state: BeliefState) -> str:
        """The domain of the next turn, or an empty string while nothing has been asked for."""
        changed = [
            domain
            for domain, slots in state.items()
            if not slots.items() <= self._state.get(domain, {}).items()
        ]
        if changed and self.active not in changed:
            self.active = max(changed, key=lambda domain: len(state[domain]))
        elif not changed and len(self._changed) > 1:
            waiting = (domain for domain in self._changed if domain != self.active and domain in state)
            self.active = next(waiting, self.active)
        self._state, self._changed = state, changed
        return self.active
