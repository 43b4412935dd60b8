"""Checks a draft's words against the facts. The policy has not seen the venue, so it can be wrong."""

import re
from functools import lru_cache

from tcup.data.multiwoz.values import plain
from tcup.dialogue.manager import Facts
from tcup.dialogue.ontology import Venues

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


def amenities_in(sentence: str) -> list[str]:
    return [slot for slot, words in _AMENITIES.items() if words.search(sentence)]


class FaithfulnessCheck:
    """Finds the common kinds of false statement, by patterns and by the database's values."""

    def __init__(self, venues: Venues) -> None:
        self._values = {
            domain: {plain(row[slot]) for row in rows for slot in _PROPERTIES if row.get(slot, "?") != "?"}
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

    def _find_values(self, domain: str, sentence: str) -> list[str]:
        """The domain's values that the sentence spells out. "Hotel" and "restaurant" are also plain words."""
        return [
            value
            for value in self._values.get(domain, ())
            if value != domain and f" {value} " in f" {sentence} "
        ]
