"""Makes a draft true to the facts: checks its words, and puts values in place of its placeholders."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from tcup.data.multiwoz.state import DONT_CARE, is_placeholder, plain, split_words
from tcup.dialogue.facts import Facts
from tcup.dialogue.ontology import Row, Venues

_FAILURE = re.compile(
    r"\b(unable|unsuccessful|unavailable|unfortunately|not (available|able|successful|possible)|booked up"
    r"|(is|are|have) no|(n't|not) (have|find|see|seeing|finding|book)|(aren|isn)'t|no (\S+ )?match\w*)\b"
    r"|n't (have|find|see|able)\b"
)
_NOT_ON_RECORD = re.compile(r"\b(fee|hours|information|listed)\b")
_BOOKED = re.compile(
    r"\b(successful(ly)?|booked|reserved|confirmed|(was|am) able to"
    r"|(made|have) (a|the|your|you a) reservation|booking (is |was )?complete\w*)\b"
)
_OFFER = re.compile(
    r"\b(shall|should|can|may|would|do|are)\b[^.?!]*"
    r"\b(book(ing)?|reserve|reservations?|tickets?|order a taxi)\b(?!\])[^.?!]*\?$"
)
_WH = re.compile(r"(^|[.?!] )(and |for )?(what|which|how|when|where)\b[^.?!]*\?$")
_AMENITIES = {"parking": re.compile(r"\bparking\b"), "internet": re.compile(r"\b(internet|wifi|wi - fi)\b")}
_ASKS_FOR = {
    "area": re.compile(r"\b(what|which) (area|part of town)"),
    "day": re.compile(r"\b(what|which) day"),
    "departure": re.compile(r"\bwhere .*(departing|leaving)"),
    "destination": re.compile(r"\bdestination\b(?!])|\bwhere .*\b(go|going|headed|heading|travell?ing to)\b"),
    "food": re.compile(r"\bwhat (type|kind) of (food|cuisine)"),
    "people": re.compile(r"\bhow many (people|tickets|guests|seats)"),
    "stay": re.compile(r"\bhow many (nights|days)"),
    "time": re.compile(r"\bwhat time"),
}
_DENIAL = re.compile(r"\b(no|not|without)\b|n't")
_PROPERTIES = ("area", "day", "departure", "destination", "entrancefee", "food", "pricerange", "type")


def reports_failure(sentence: str) -> bool:
    """Whether it says that a search or a booking came to nothing."""
    return bool(_FAILURE.search(sentence)) and not (
        sentence.endswith("?") or _NOT_ON_RECORD.search(sentence) or amenities_in(sentence)
    )


def reports_booking(sentence: str) -> bool:
    return bool(_BOOKED.search(sentence)) and not sentence.endswith("?")


def asks_again(sentence: str, facts: Facts) -> bool:
    """Whether it asks only for what the user has said already."""
    asked = {slot for slot, words in _ASKS_FOR.items() if words.search(sentence)}
    return bool(asked) and asked <= facts.slots.keys() and (bool(facts.matches) or not facts.searchable)


def asked_for(response: str) -> str | None:
    """The one slot that the response asks for."""
    if end := re.search(r"what time .*?\b(leave|arrive)\b", response):
        return end[1]
    asked = [slot for slot, words in _ASKS_FOR.items() if words.search(response)]
    return asked[0] if len(asked) == 1 else None


def offers_to_book(response: str) -> bool:
    """Whether it ends by asking for a yes to a booking."""
    return bool(_OFFER.search(response)) and not (_WH.search(response) or "cancel" in response)


def tells_route(response: str) -> bool:
    return all(each in response for each in ("[trainid]", "[day]", "[departure]", "[destination]"))


def amenities_in(sentence: str) -> list[str]:
    return [slot for slot, words in _AMENITIES.items() if words.search(sentence)]


class FaithfulnessCheck:
    """Finds the common kinds of false statement, by patterns and by the database's values."""

    def __init__(self, venues: Venues) -> None:
        self._values = {
            domain: {
                plain(row[slot]): slot for row in rows for slot in _PROPERTIES if row.get(slot, "?") != "?"
            }
            for domain, rows in venues.rows.items()
        }
        self._values_in = lru_cache(maxsize=2**14)(self._find_values)

    def passes(self, sentence: str, facts: Facts) -> bool:
        # A number outside a placeholder is made up.
        if re.search(r"\d|[\[\]]", re.sub(r"\[[a-z]+\]", "", sentence)):
            return False
        if len(facts.matches) == 1 and re.search(r"are \[choice\]|\[choice\] \w+s\b", sentence):
            return False
        if sentence.endswith("?"):
            return not asks_again(sentence, facts)
        if reports_booking(sentence) and not facts.booking:
            return False
        rows = facts.matches if "[choice]" in sentence else facts.matches[:1]
        if facts.domain == "hotel":
            said = "no" if _DENIAL.search(sentence) else "yes"
            if any(row.get(slot) != said for slot in amenities_in(sentence) for row in rows):
                return False
        return all(
            value in facts.slots.values() or (rows and all(value in row.values() for row in rows))
            for value in self._values_in(facts.domain, sentence)
        )

    def asked(self, question: str, domain: str) -> dict[str, str]:
        """By slot, the domain's values that a question spells out."""
        values = self._values_in(domain, " ".join(split_words(question)))
        return {self._values[domain][value]: value for value in sorted(values, key=len)}

    def _find_values(self, domain: str, sentence: str) -> list[str]:
        """The domain's values that the sentence spells out. "Hotel" and "restaurant" are also plain words."""
        return [
            value
            for value in self._values.get(domain, ())
            if value != domain and f" {value} " in f" {sentence} "
        ]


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
        if slot == "price" and facts.slots.get("people", "" if "total" in sentence else "1") != "1":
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
    text = re.sub(r"(?<![\d:.])1 (night|star|ticket)s\b", r"1 \1", text).replace(
        "are no hotel ", "are no hotels "
    )
    text = re.sub(r"\b(the) the\b", r"\1", text, flags=re.I)
    text = re.sub(r"\b([Aa])n (?=[b-df-gj-np-tv-z])", r"\1 ", text)
    return re.sub(r"(?<![\w'])(a|^A) (?!and )(?=[aeio]|[AIO][a-z])", r"\1n ", text)
