"""Holds the tracker's state to the user's words: which details were said, and which wishes were not."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tcup.data.multiwoz.state import DONT_CARE, BeliefState, split_words
from tcup.dialogue.acts import SUBJECTS, UserActs
from tcup.dialogue.lexicalise import asked_for
from tcup.dialogue.ontology import BOOKING_DETAILS, NAMED_DOMAINS, UNLISTED, WHOLE, Mention, Row, kind_of

_LEAVING, _ARRIVING = r"\b(leav\w+|depart\w*|pick\w*|after)\b", r"\b(arriv\w+|there|get to|be at)\b"
_CUES = {
    "people": (
        r"\b(party of|table for|group of)$",
        r"^(people|persons?|guests?|adults?|tickets?|seats?|passengers?|in (my|our|the) (party|group))\b",
    ),
    "stay": (r"(?!)", r"^(nights?|days?)\b"),
    "departure": (r"\b(from|leaves?|leaving|departs?|departing|up at|out of)( (the|my|our))?$", r"(?!)"),
    "destination": (
        r"\b(to|for|into|(arrives?|arriving) (at|in)|destination (is|will be)|reach|off at)( (the|my|our))?$",
        r"(?!)",
    ),
    "leave": (rf"{_LEAVING}(?!.*{_ARRIVING})", r"(?!)"),
    "arrive": (rf"{_ARRIVING}(?!.*{_LEAVING})|^(?!.*{_LEAVING}).*\b(by|before)$", r"(?!)"),
}
"""Where slots share a kind of value: the words before a value, or after it, that show which is meant."""
_FOR_A_PARTY = (r"\b(for|make (it|that))$", r"^(?!nights?\b|days?\b|stars?\b|-|[ap]m\b|o'clock|of\b)")
_RULED_OUT = re.compile(
    r"\b(but|not|no|except|than|n't (want|like)|instead of)( (a|an|the|in|in the|on|at|for|any))?"
    r"(( \w+ ,)* \w+ (, )?n?or)?$"
)
_WILL_NOT_DO = re.compile(r"(is no good|(wo|does|will) (n't|not) (work|do|suit))")
_ANY = {
    slot: re.compile(rf"\bany ?({noun})\W*(is fine|will do|then)?\W*$")
    for slot, noun in (
        ("area", "where|area|part of town"),
        ("food", "food|cuisine"),
        ("pricerange", "price( range)?"),
        ("stars", "stars?|(star )?rating"),
    )
}
_HALF_OF_DAY = re.compile(r"^([ap]m\b|[ap] \. m|o'clock in the|in the (morning|afternoon|evening))")
_A_FOOD = re.compile(r"^(food|cuisine|restaurants?)\b")
_OF_A_COUNTRY = re.compile(r"\w{3,}(ian|ean|can|ese|ish) (food|cuisine|restaurant|place)")
_A_PLACE = re.compile(
    r"\W*(?:(?:[Ff]rom|[Tt]o|[Aa]t) |(?=[Tt]he |\d+ [A-Za-z]+ ))((?:[\w'-]+ ){0,4}?[\w'-]+)(?:,? please)?\W*"
)
_RELATIVE_DAY = re.compile(r"\b(today|tonight|tomorrow)\b", re.I)
_ENDS = {"from": "departure", "to": "destination"}
_WISHES = ("food", "area", "pricerange")
_AMENITIES = ("internet", "parking")
_LAST_EVENING_HOUR = 10


class Said(NamedTuple):
    """A mention in the user's turn, with the words around it."""

    mention: Mention
    words: str
    before: str
    after: str

    @property
    def is_ruled_out(self) -> bool:
        return bool(_RULED_OUT.search(self.before) or _WILL_NOT_DO.match(self.after))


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


def references_in(user: str, said: Sequence[Said], places: Mapping[str, str]) -> list[Said]:
    """ "The hotel" and the like, as mentions of the `places` that they stand for."""
    words = split_words(user.replace("guest house", "guesthouse"))
    named = " ".join(each.words for each in said if "place" in dict(each.mention.values)).split()
    return [
        Said(Mention(WHOLE, (("place", places[word]),)), word, " ".join(words[:place]), "")
        for place, word in enumerate(words[1:], 1)
        if word in places and word not in named and words[place - 1] in ("the", "my", "our", "from", "to")
    ]


def other_end(values: Mapping[str, str], places: Collection[str]) -> dict[str, str]:
    """Of a journey between two places, one end leaves no doubt of the other."""
    ends, rest = {*_ENDS.values()} - values.keys(), {*places} - {*values.values()}
    return {ends.pop(): rest.pop()} if len({*places}) == 2 and len(ends) == len(rest) == 1 else {}


def answer_to(asked: str | None, domain: str, user: str, said: Sequence[Said]) -> dict[str, str]:
    """What a bare answer, such as "7" or "the station", may mean for the slot that was asked for."""
    kind = kind_of(domain, asked or "")
    values = [value for each in said for other, value in each.mention.values if other == kind]
    if asked and len(said) == len(values) == 1 and said[0].mention.how != UNLISTED:
        return {asked: _in_the_evening(values[0]) if asked == "time" else values[0]}
    place = _A_PLACE.fullmatch(user) if kind == "place" else None  # A taxi also goes where no list does.
    return {asked: place[1].lower()} if asked and place else {}


def _in_the_evening(time: str) -> str:
    is_early = time[:2].isdecimal() and 0 < int(time[:2]) <= _LAST_EVENING_HOUR
    return f"{int(time[:2]) + 12}{time[2:]}" if is_early else time


def stated(domain: str, said: Sequence[Said], asked: str | None) -> dict[str, str]:
    """The values whose slots leave no doubt. `asked` is the slot that the system has just asked for."""
    slots = (
        ["name", *BOOKING_DETAILS.get(domain, ())]
        if domain in NAMED_DOMAINS
        else ["departure", "destination"]
    )
    slots += {"train": ["day", "people", "leave", "arrive"], "taxi": ["leave", "arrive"]}.get(domain, [])
    found: dict[str, set[str]] = {}
    bare: set[str] = set()
    for each in said:
        values = {} if each.is_ruled_out or each.mention.how == UNLISTED else dict(each.mention.values)
        fitting = [
            slot for slot in slots if kind_of(domain, slot) in values and _is_clear(slot, each, values)
        ]
        shown = [slot for slot in fitting if slot not in _CUES or _has_cue(_CUES[slot], each)]
        if not shown and asked in fitting:
            bare.add(values[kind_of(domain, asked)])
        elif not shown and "people" in fitting and _has_cue(_FOR_A_PARTY, each, both=True):
            shown = ["people"]
        if len(shown) == 1:
            found.setdefault(shown[0], set()).add(values[kind_of(domain, shown[0])])
    if asked:
        found.setdefault(asked, bare)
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
        if each.mention.how != UNLISTED and each.is_ruled_out:
            yield from (pair for pair in each.mention.values if pair[0] in _WISHES)


def grounded(
    tracked: BeliefState,
    before: BeliefState,
    user: str,
    said: Sequence[Said],
    acts: UserActs,
    offers: Mapping[str, Row],
    response: str,
    topic: str = "",
) -> BeliefState:
    """The tracked state without the changes that nobody asked for. `response` is the system's last."""
    heard = {value for each in said for _, value in each.mention.values}
    unwanted, lower = set(ruled_out(said)), user.lower()
    unknown = [each.words for each in said if each.mention.how == UNLISTED and _A_FOOD.match(each.after)]

    def is_unfounded(domain: str, slot: str, value: str) -> bool:
        is_asked = slot in acts.asks_about or (acts.is_polar and slot in SUBJECTS)
        if is_asked and (domain in offers or "name" in tracked[domain]):
            return True
        if slot in _AMENITIES:
            return not (SUBJECTS[slot].search(lower) or ("?" in response and SUBJECTS[slot].search(response)))
        if slot in _ENDS.values():  # A slip of the fingers is no place, unless it stands where one would.
            strange = [each for each in said if each.mention.how == UNLISTED and each.words == value]
            return bool(strange) and not (_has_cue(_CUES[slot], strange[0]) or asked_for(response) == slot)
        if slot == "day" and value not in heard and value != DONT_CARE:
            return bool(_RELATIVE_DAY.search(user))
        return False

    state: BeliefState = {}
    for domain in dict.fromkeys([topic, *acts.domains, *tracked]):
        slots = tracked.get(domain, {})
        old, own = before.get(domain, {}), {}
        for slot, value in slots.items():
            if value != old.get(slot) and is_unfounded(domain, slot, value):
                value = old.get(slot, "")
            is_new, others = value != old.get(slot), _heard_as(kind_of(domain, slot), said)
            if is_new and slot in _WISHES and value not in heard | {DONT_CARE, ""}:
                # The tracker must not put a near value in place of the one that was said.
                value = next(iter([*others, *unknown * (slot == "food")]), value)
            if is_new and slot == "time" and stated(domain, said, None).get(slot) != value:
                value = _in_the_evening(value)
            if slot in _ANY and not others and domain == topic and _ANY[slot].search(lower):
                value = DONT_CARE
            if value and (slot, value) not in unwanted:
                own[slot] = value
        for each in said if domain == "train" and (own != old or domain in (topic, *acts.domains)) else ():
            if (
                each.mention.how == UNLISTED
                and each.words.title() in user
                and (end := _ENDS.get(each.before.rpartition(" ")[2]))
            ):
                own.setdefault(end, each.words)  # A station that no list has.
        if own:
            state[domain] = own
    for each in said:
        if each.mention.how == UNLISTED and _OF_A_COUNTRY.match(f"{each.words} {each.after}"):
            state["restaurant"] = state.get("restaurant", {}) | {"food": each.words}
    return state


def wishes_in(said: Sequence[Said]) -> dict[str, str]:
    """The food, area and price range, of each of which one was said."""
    return {slot: values[0] for slot in _WISHES if len(values := _heard_as(slot, said)) == 1}


def _heard_as(kind: str, said: Sequence[Said]) -> list[str]:
    return [
        value
        for each in said
        for other, value in each.mention.values
        if other == kind and each.mention.how == WHOLE and not each.is_ruled_out
    ]


def with_stated(slots: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """What was said plainly overrules the tracker. A journey's two ends share neither a place nor a time."""
    merged = {**slots, **values}
    for ends in ("departure", "destination"), ("arrive", "leave"):
        if ends[0] in merged and merged[ends[0]] == merged.get(ends[1]) != DONT_CARE:
            del merged[ends[ends[0] in values]]
    return merged
