"""Turns the policy's draft into what the system says.

A sentence that would be untrue is left out, and a plain one stands in for anything useful that it held.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tcup.dialogue.claims import Claims, amenities_in, reports_failure
from tcup.dialogue.desk import Facts
from tcup.dialogue.filling import IDENTIFIERS, as_text, filled
from tcup.dialogue.venues import Venues

_ANYTHING_ELSE = "is there anything else i can help you with ?"
_NO_MATCH = "i am sorry , i have nothing that matches . would you like to try something else ?"
_NO_SUCH_NAME = "i am sorry , i cannot find a place by that name . would you like to try something else ?"
_REFUSED = "i am sorry , the booking was unsuccessful . would you like to try something else ?"
_NOT_ON_RECORD = "i am sorry , i do not have that information ."
_BOOKED = "booking was successful . your reference number is [ref] ."
_TAXI_BOOKED = "i have booked a [type] for you . the contact number is [phone] ."
_PLAIN = {
    "[name]": "i recommend [name] .",
    "[trainid]": "[trainid] leaves at [leaveat] and arrives at [arriveby] .",
    "[address]": "the address is [address] .",
    "[postcode]": "the postcode is [postcode] .",
    "[phone]": "the phone number is [phone] .",
    "[entrancefee]": "the entrance fee is [entrancefee] .",
    "[duration]": "the travel time is [duration] .",
    "[price]": "the price is [price] .",
    "[ref]": "your reference number is [ref] .",
}
_REQUESTS = {
    "[address]": re.compile(r"\baddress"),
    "[postcode]": re.compile(r"\b(post(al)?|zip) ?code"),
    "[phone]": re.compile(r"phone|contact number"),
    "[entrancefee]": re.compile(r"\b(entrance|admission|entry) (fee|cost|price)"),
    "[duration]": re.compile(r"\b(travel time|duration|how long)"),
    "[price]": re.compile(r"\b(price|how much|cost|fare)"),
    "[trainid]": re.compile(r"\btrain(\W?s)? (id|number)"),
}
_DETAILS = ("[address]", "[postcode]", "[phone]", "[entrancefee]", "[openhours]")
_QUESTIONS = {
    "day": "what day would you like ?",
    "departure": "where will you be departing from ?",
    "destination": "where would you like to go ?",
    "leave": "what time would you like to leave ?",
    "people": "how many people is it for ?",
    "stay": "how many nights will you be staying ?",
    "time": "what time would you like ?",
}


class Response(NamedTuple):
    delexicalised: str
    """What is scored."""
    text: str


NOT_UNDERSTOOD = Response(
    "i am sorry , i did not catch that . what can i help you with ?",
    "I am sorry, I did not catch that. What can I help you with?",
)


class Wording:
    def __init__(self, venues: Venues) -> None:
        self._claims = Claims(venues)

    def response(self, draft: str, facts: Facts, user: str = "") -> Response:
        """A detail that `user` asks for by name is given even if the draft forgets it."""
        asked = [
            detail for detail, words in _REQUESTS.items() if facts.settled and words.search(user.lower())
        ]
        sentences = list(dict.fromkeys(self._truthful(draft, facts, asked))) or [_ANYTHING_ELSE]
        sentences.sort(key=lambda sentence: sentence.endswith("?") and "[" not in sentence)
        words = [filled(sentence.split(), facts) or [] for sentence in sentences]
        return Response(" ".join(sentences), as_text(words))

    def _truthful(self, draft: str, facts: Facts, asked: list[str]) -> Iterator[str]:
        if facts.attempted and not facts.booking:
            yield from _sentences(_REFUSED)
            return
        sentences = _sentences(draft)
        kept = [each for each in sentences if _can_fill(each, facts) and self._claims.hold(each, facts)]
        failed = any(map(reports_failure, sentences))
        if facts.searchable and not facts.matches:
            says_so = failed and "name" not in facts.slots
            if kept != sentences or (facts.new_search and not says_so):
                kept = _sentences(_NO_SUCH_NAME if "name" in facts.slots else _NO_MATCH)
            yield from kept
            return
        if failed:  # Nothing has, and the rest of the draft builds on it.
            kept = []
        yield from self._completed(kept, " ".join([draft, *asked]), facts)

    def _completed(self, kept: list[str], draft: str, facts: Facts) -> list[str]:
        """The sentences that were kept, with what the draft meant to say or the user has to be told."""

        def lacks(placeholder: str) -> bool:
            return not any(placeholder in sentence for sentence in kept)

        def fillable(text: str) -> list[str]:
            return [sentence for sentence in _sentences(text) if _can_fill(sentence, facts)]

        taxi = facts.domain == "taxi"
        if facts.missing and ("[ref]" in draft or (taxi and "[phone]" in draft)):
            kept = [*(sentence for sentence in kept if "[" in sentence), _QUESTIONS[facts.missing[0]]]
        if facts.attempted and lacks("[phone]" if taxi else "[ref]"):
            told = [sentence for sentence in kept if "[" in sentence and not sentence.endswith("?")]
            kept = [*told, *fillable(_TAXI_BOOKED if taxi else _BOOKED), _ANYTHING_ELSE]
        # After a new search, a response must say something, and a detail must say whose it is.
        must_offer = facts.new_search and (not kept or any(detail in draft for detail in _DETAILS))
        for placeholder, sentence in _PLAIN.items():
            if (placeholder in draft or (placeholder in IDENTIFIERS and must_offer)) and lacks(placeholder):
                kept = (
                    [*fillable(sentence), *kept]
                    if placeholder in IDENTIFIERS
                    else [*kept, *fillable(sentence)]
                )
        if facts.searchable and any(detail in draft and lacks(detail) for detail in _DETAILS):
            kept.append(_NOT_ON_RECORD)
        if facts.domain == "hotel":
            venue, said = facts.matches[0], amenities_in(" ".join(kept))
            for slot in amenities_in(draft):
                if slot not in said and slot in venue and "[choice]" not in draft:
                    kept.append(f"it {'has' if venue[slot] == 'yes' else 'does not have'} {slot} .")
        return kept


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=[.?!]) ", text) if sentence]


def _can_fill(sentence: str, facts: Facts) -> bool:
    return "[" not in sentence or filled(sentence.split(), facts) is not None
