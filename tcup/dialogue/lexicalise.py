"""Puts values in place of a sentence's placeholders: the database's, a booking's, or the user's own."""

import re
from collections import Counter
from collections.abc import Sequence

from tcup.data.multiwoz.values import DONT_CARE, is_placeholder
from tcup.dialogue.manager import Facts
from tcup.dialogue.ontology import Row

IDENTIFIERS = ("[name]", "[trainid]")

_COLUMNS = {"arriveby": "arrive", "leaveat": "leave"}
_BOOKING_SLOTS = {"bookday": "day", "bookpeople": "people", "bookstay": "stay", "booktime": "time"}
_PROPER_NOUNS = frozenset({"address", "day", "departure", "destination", "food", "name"})
_SPACED = {"swimmingpool": "swimming pool", "concerthall": "concert hall", "mutliple sports": "sports venue"}


def lexicalise(sentence: Sequence[str], facts: Facts) -> list[str] | None:
    """The sentence with values, or None if one of its placeholders has no true value.

    A second name in a sentence is the next match's, and what follows it describes that match. Any other
    placeholder that repeats lists the matches' values.
    """
    words, uses, venue = [], Counter[str](), 0
    about_all = "[choice]" in sentence and not any(word in IDENTIFIERS for word in sentence)
    for place, word in enumerate(sentence):
        if not is_placeholder(word):
            words.append(word)
            continue
        if word in IDENTIFIERS and uses[word]:
            venue += 1
            uses.clear()
        slot = _COLUMNS.get(word[1:-1], word[1:-1])
        rows = facts.matches[venue : None if about_all or uses[word] else venue + 1]
        values = _values(slot, facts, rows, about_all and sentence.count(word) == 1)
        value = values[uses[word]] if uses[word] < len(values) else ""
        if not value:
            return None
        uses[word] += 1
        plural = slot == "type" and about_all and len(facts.matches) > 1
        if plural and sentence[place + 1 : place + 2] != ["s"]:
            value += "" if value.endswith(("s", "ment", "ture")) else "s"
        if slot == "price" and "total" in sentence and facts.slots.get("people") != "1":
            value += " per ticket"
        words.append(value)
    return words


def _values(slot: str, facts: Facts, rows: Sequence[Row], about_all: bool) -> list[str]:
    """What a placeholder stands for at its first use, at its second, and so on."""
    booking = facts.booking
    if slot == "ref":
        return [booking.reference] if booking else []
    if slot == "choice":
        return [str(len(facts.matches))] if facts.matches else []
    if facts.domain == "taxi" and slot in ("phone", "type"):
        return [booking.phone if slot == "phone" else booking.car] if booking else []
    slot = _BOOKING_SLOTS.get(slot, slot)
    asked_for = facts.slots.get(slot, DONT_CARE)
    wished = [] if asked_for == DONT_CARE else [_shown(slot, asked_for)]
    if not rows:
        # It may say what it could not find, but a name would sound like an offer.
        return wished if not facts.matches and slot != "name" else []
    if slot not in rows[0] or (about_all and wished):
        return wished
    if facts.domain == "hospital" and "department" not in facts.slots:
        return []  # Each department has its own number.
    values = [_shown(slot, value) for value in dict.fromkeys(row.get(slot, "?") for row in rows)]
    if about_all and len(values) > 1:
        return ["place"] if slot == "type" else []
    return values[:1] if slot in ("address", "phone", "postcode") else values


def _shown(slot: str, value: str) -> str:
    if value == "?":
        return ""
    if slot in ("postcode", "trainid"):
        return value.upper()
    if slot in _PROPER_NOUNS:
        return re.sub(r"(?<!\S)(?!(?:and|of|the|by|from) )[a-z]", lambda letter: letter[0].upper(), value)
    return _SPACED.get(value, value)


def as_text(sentences: Sequence[Sequence[str]]) -> str:
    """Join the tokens, with ordinary spacing, capitals and articles."""
    text = " ".join(sentence[:1].upper() + sentence[1:] for sentence in map(" ".join, sentences))
    text = re.sub(r" (?=[.,?!:;)]|'s\b|s\b(?!'))|(?<=\() ", "", text).replace(" - ", "-")
    text = re.sub(r"\bi\b", "I", text).replace("cambridge", "Cambridge")
    text = re.sub(r"\b(the) the\b", r"\1", text, flags=re.I)
    text = re.sub(r"\b([Aa])n (?=[b-df-gj-np-tv-z])", r"\1 ", text)
    return re.sub(r"(?<![\w'])(a|^A) (?!and )(?=[aeio]|[AIO][a-z])", r"\1n ", text)
