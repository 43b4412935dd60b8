"""The slots that the tracker fills, and the kind of value that each takes."""

from tcup.data.multiwoz.state import SLOTS, BeliefState
from tcup.data.multiwoz.values import TIME_SLOTS

Slot = tuple[str, str]
"""A domain and one of its slots."""

TRACKED: tuple[Slot, ...] = tuple((domain, slot) for domain, slots in SLOTS.items() for slot in slots)
NAMED_DOMAINS = ("attraction", "hotel", "restaurant")
MENTIONED = "mentioned"
SOURCES: tuple[Slot, ...] = (*TRACKED, *((domain, MENTIONED) for domain in NAMED_DOMAINS))
"""What a slot can copy from: a slot of the last state, or the venue that was last named in a domain."""


def kind_of(domain: str, slot: str) -> str:
    if slot in ("name", MENTIONED):
        return f"{domain} name"
    if slot in ("departure", "destination"):
        return "place" if domain == "taxi" else "station"
    if slot in TIME_SLOTS:
        return "time"
    if slot in ("people", "stars", "stay"):
        return "count"
    return f"{domain} type" if slot == "type" else slot


KINDS = tuple(dict.fromkeys(kind_of(*slot) for slot in TRACKED))
NAME_KINDS = tuple(kind_of(domain, "name") for domain in NAMED_DOMAINS)
OPEN_KINDS = (*NAME_KINDS, "place", "station", "food")
"""A user can ask for one of these that the database does not have."""


def can_copy(slot: Slot, source: Slot) -> bool:
    wanted, given = kind_of(*slot), kind_of(*source)
    return wanted == given or (wanted == "place" and given in (*NAME_KINDS, "station"))


def flat(state: BeliefState) -> dict[Slot, str]:
    return {(domain, slot): value for domain, slots in state.items() for slot, value in slots.items()}
