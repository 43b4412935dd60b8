"""Dialogue states, and the estimate of the domain that a turn is about."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tcup.data.limits import limited_text
from tcup.data.multiwoz.values import DONT_CARE, UNSET, slot_name, slot_value
from tcup.errors import InputError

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
