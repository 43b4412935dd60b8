"""Holds the tracker's state to the user's words: which details were said, and which wishes were not."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tcup.data.multiwoz.state import DONT_CARE, BeliefState, split_words
from tcup.dialogue.acts import SUBJECTS, UserActs
from tcup.dialogue.ontology import BOOKING_DETAILS, NAMED_DOMAINS, UNLISTED, Mention, Row, kind_of

_LEAVING, _ARRIVING = r"\b(leav\w+|depart\w*|pick\w*|after)\b", r"\b(arriv\w+|there|get to)\b"
_CUES = {
    "people": (
        r"\b(party of|table for|group of)$",
        r"^(people|persons?|guests?|adults?|tickets?|seats?|passengers?)\b",
    ),
    "stay": (r"(?!)", r"^(nights?|days?)\b"),
    "departure": (r"\b(from|leaves?|leaving|departs?|departing|up at|out of)( the)?$", r"(?!)"),
    "destination": (r"\b(to|for|into|(arrives?|arriving) (at|in)|destination is)( the)?$", r"(?!)"),
    "leave": (rf"{_LEAVING}(?!.*{_ARRIVING})", r"(?!)"),
    "arrive": (rf"{_ARRIVING}(?!.*{_LEAVING})|^(?!.*{_LEAVING}).*\b(by|before)$", r"(?!)"),
}
"""Where slots share a kind of value: the words before a value, or after it, that show which is meant."""
_FOR_A_PARTY = (r"\b(for|make (it|that))$", r"^(?!nights?\b|days?\b|stars?\b|-|[ap]m\b|o'clock|of\b)")
_RULED_OUT = re.compile(
    r"\b(but|not|no|except|than|n't (want|like)|instead of)( (a|an|the|in|in the|on|at|for|any))?$"
)
_HALF_OF_DAY = re.compile(r"^([ap]m\b|[ap] \. m|o'clock in the|in the (morning|afternoon|evening))")
_A_FOOD = re.compile(r"^(food|cuisine|restaurants?)\b")
_RELATIVE_DAY = re.compile(r"\b(today|tonight|tomorrow)\b", re.I)
_ENDS = {"from": "departure", "to": "destination"}
_AMENITIES = ("internet", "parking")
_LAST_EVENING_HOUR = 10


class Said(NamedTuple):
    """A mention in the user's turn, with the words around it."""

    mention: Mention
    words: str
    before: str
    after: str


def mentions_in(user: str, mentions: Sequence[Mention | None]) -> list[Said]:
    """None in a line that the tracker has read only in part."""
    words, found, start = split_words(user), [], 0
    for place, mention in enumerate(mentions if len(words) == len(mentions) else ()):
        if place and mentions[place - 1] is not mention:
            start = place
        if mention and (place + 1 == len(words) or mentions[place + 1] is not mention):
            parts = words[start : place + 1], words[max(0, start - 12) : start], words[place + 1 : place + 5]
            found.append(Said(mention, *map(" ".join, parts)))
    return found


def stated(domain: str, said: Sequence[Said], asked: str | None) -> dict[str, str]:
    """The values whose slots leave no doubt. `asked` is the slot that the system has just asked for."""
    slots = (
        ["name", *BOOKING_DETAILS.get(domain, ())]
        if domain in NAMED_DOMAINS
        else ["departure", "destination"]
    )
    slots += {"train": ["day", "people"], "taxi": ["leave", "arrive"]}.get(domain, [])
    found: dict[str, set[str]] = {}
    for each in said:
        values = (
            {}
            if _RULED_OUT.search(each.before) or each.mention.how == UNLISTED
            else dict(each.mention.values)
        )
        fitting = [
            slot for slot in slots if kind_of(domain, slot) in values and _is_clear(slot, each, values)
        ]
        shown = [slot for slot in fitting if slot not in _CUES or _has_cue(_CUES[slot], each)]
        if not shown and asked in fitting:
            shown = [asked]
        elif not shown and "people" in fitting and _has_cue(_FOR_A_PARTY, each, both=True):
            shown = ["people"]
        if len(shown) == 1:
            found.setdefault(shown[0], set()).add(values[kind_of(domain, shown[0])])
    return {slot: min(values) for slot, values in found.items() if len(values) == 1}


def _is_clear(slot: str, said: Said, values: Mapping[str, str]) -> bool:
    """ "At 8" and "7:30" may be the morning or the evening, and "07:30" may not."""
    if "time" not in values or slot in ("people", "stay"):
        return True
    return bool(_HALF_OF_DAY.match(said.after)) or bool(re.match(r"\d\d[:.]\d\d|noon|midday", said.words))


def _has_cue(cues: tuple[str, str], said: Said, both: bool = False) -> bool:
    return (all if both else any)([re.search(cues[0], said.before), re.search(cues[1], said.after)])


def ruled_out(said: Sequence[Said]) -> Iterator[tuple[str, str]]:
    """The slots and values of "anything but Chinese" and the like."""
    for each in said:
        if each.mention.how != UNLISTED and _RULED_OUT.search(each.before):
            yield from (pair for pair in each.mention.values if pair[0] in ("food", "area", "pricerange"))


def grounded(
    tracked: BeliefState,
    before: BeliefState,
    user: str,
    said: Sequence[Said],
    acts: UserActs,
    offers: Mapping[str, Row],
    response: str,
) -> BeliefState:
    """The tracked state without the changes that nobody asked for. `response` is the system's last."""
    heard = {value for each in said for _, value in each.mention.values}
    unwanted, lower = set(ruled_out(said)), user.lower()
    unknown = [each.words for each in said if each.mention.how == UNLISTED and _A_FOOD.match(each.after)]

    def is_unfounded(domain: str, slot: str, value: str) -> bool:
        if slot in acts.asks_about and domain in offers:
            return True
        if slot in _AMENITIES:
            return not (SUBJECTS[slot].search(lower) or ("?" in response and SUBJECTS[slot].search(response)))
        if slot == "day" and value not in heard and value != DONT_CARE:
            return bool(_RELATIVE_DAY.search(user))
        return False

    state: BeliefState = {}
    for domain, slots in tracked.items():
        old, own = before.get(domain, {}), {}
        for slot, value in slots.items():
            if value != old.get(slot) and is_unfounded(domain, slot, value):
                value = old.get(slot, "")
            if slot == "food" and value != old.get(slot) and value not in heard and unknown:
                value = unknown[0]  # A food that no list has must not become a near one.
            if slot == "time" and value[:2].isdecimal() and 0 < int(value[:2]) <= _LAST_EVENING_HOUR:
                clear = stated(domain, said, None).get(slot) == value or value == old.get(slot)
                value = value if clear else f"{int(value[:2]) + 12}{value[2:]}"
            if value and (slot, value) not in unwanted:
                own[slot] = value
        for each in said if domain == "train" and own != old else ():
            if (
                each.mention.how == UNLISTED
                and each.words.title() in user
                and (end := _ENDS.get(each.before.rpartition(" ")[2]))
            ):
                own.setdefault(end, each.words)  # A station that no list has.
        if own:
            state[domain] = own
    return state


def with_stated(slots: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """What was said plainly overrules the tracker. The time of one end is not the other's too."""
    times = {values[end] for end in ("leave", "arrive") if end in values}
    kept = {
        slot: value for slot, value in slots.items() if slot not in ("leave", "arrive") or value not in times
    }
    return kept | {slot: value for slot, value in values.items() if slot != "name"}
