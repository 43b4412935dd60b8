"""Dialogue states, and the estimate of the domain that a turn is about."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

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


def spell_state(state: Any) -> BeliefState:
    """A state as people and systems write it, in one spelling and otherwise as given."""
    if not isinstance(state, dict) or not all(isinstance(slots, dict) for slots in state.values()):
        raise InputError('a state must look like {"hotel": {"area": "north"}}')
    return {domain.strip().lower(): dict(_spell_slots(slots)) for domain, slots in state.items()}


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


def _spell_slots(slots: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for slot, value in slots.items():
        if value in ("", None, []) or slot == "booked":
            continue
        if isinstance(value, list):
            value = value[0]  # version 2.2 lists a value's spellings
        if isinstance(value, bool):
            value = "yes" if value else "no"
        if not isinstance(value, (str, int, float)):
            raise InputError(f"the value of the slot {slot!r} must be text")
        name = slot_name(slot)
        yield name, slot_value(name, str(value))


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
