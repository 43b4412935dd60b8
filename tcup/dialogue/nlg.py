"""Natural language generation (NLG): turns the policy's draft into what the system says.

A sentence that would be untrue is left out, and a fixed one gives any useful detail that it held.
"""

import re
from typing import NamedTuple

from tcup.dialogue.lexicalise import (
    IDENTIFIERS,
    FaithfulnessCheck,
    amenities_in,
    as_text,
    asks_again,
    lexicalise,
    reports_booking,
    reports_failure,
)
from tcup.dialogue.manager import Facts
from tcup.dialogue.ontology import NAMED_DOMAINS, Venues

_ANYTHING_ELSE = "is there anything else i can help you with ?"
_OPENING = "what are you looking for ?"
_NO_MATCH = "i am sorry , i have nothing that matches . would you like to try something else ?"
_NO_SUCH_NAME = "i am sorry , i cannot find a place by that name . would you like to try something else ?"
_REFUSED = "i am sorry , the booking was unsuccessful . would you like to try something else ?"
_NOT_ON_RECORD = "i am sorry , i do not have that information ."
_UNCHANGED = "i have not changed the booking , which is for [bookpeople] on [bookday] ."
_BOOKED = "booking was successful . your reference number is [ref] ."
_TAXI_BOOKED = "i have booked a [type] for you . the contact number is [phone] ."
_PLAIN = {
    "[name]": "i recommend [name] .",
    "[trainid]": "[trainid] leaves at [leaveat] and arrives at [arriveby] .",
    "[address]": "the address is [address] .",
    "[postcode]": "the postcode is [postcode] .",
    "[phone]": "the phone number is [phone] .",
    "[entrancefee]": "the entrance fee is [entrancefee] .",
    "[leaveat]": "it leaves at [leaveat] .",
    "[arriveby]": "it arrives at [arriveby] .",
    "[duration]": "the travel time is [duration] .",
    "[price]": "the price is [price] .",
    "[ref]": "your reference number is [ref] .",
}
_ON_REQUEST = {
    "[area]": "it is in the [area] .",
    "[food]": "it serves [food] food .",
    "[pricerange]": "it is in the [pricerange] price range .",
    "[stars]": "it has [stars] stars .",
}
_WHEN_DOES_IT = r"\b(when|what time) (does|will) (it|th\w+ train)"
_REQUESTS = {
    "[address]": re.compile(r"\baddress"),
    "[postcode]": re.compile(r"\b(post(al)?|zip) ?code"),
    "[phone]": re.compile(r"phone|contact number"),
    "[entrancefee]": re.compile(r"\b(entrance|admission|entry) (fee|cost|price)"),
    "[leaveat]": re.compile(rf"\bdeparture time|{_WHEN_DOES_IT} (leave|depart)"),
    "[arriveby]": re.compile(rf"\barrival time|{_WHEN_DOES_IT} (arrive|get)"),
    "[duration]": re.compile(r"\b(travel time|duration|how long)"),
    "[price]": re.compile(r"\b(price|how much|cost|fare)"),
    "[trainid]": re.compile(r"\btrain(\W?s)? (id|number)"),
    "[area]": re.compile(r"\b(what|which) (area|part of town)"),
    "[food]": re.compile(r"\bwhat (\w+ of )?(food|cuisine)"),
    "[pricerange]": re.compile(r"\bwhat\W(s |is )?(the |its |their )?price range"),
    "[stars]": re.compile(r"\bhow many stars|\bwhat\W(s|is) \w+ star rating"),
}
_ANY_WILL_DO = re.compile(r"\b(any\w*|choose|favou?rite|pick|recommend\w*|suggest\w*|surprise)\b")
_ASKS_FOR_A_CHANGE = re.compile(r"\b(make (it|that)|change)\b")
_ASKS_WHETHER = re.compile(r"\b(does|do|is) (it|they|there|that)\b")
_CONTACTS = ("[address]", "[postcode]", "[phone]")
_DETAILS = (*_CONTACTS, "[entrancefee]", "[openhours]")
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


class ResponseGenerator:
    """Makes a draft true to the facts, and fills its placeholders."""

    def __init__(self, venues: Venues) -> None:
        self._faithfulness = FaithfulnessCheck(venues)

    def response(self, draft: str, facts: Facts, user: str = "") -> Response:
        sentences = list(dict.fromkeys(self._truthful(draft, facts, user.lower()))) or [_ANYTHING_ELSE]
        sentences.sort(key=lambda sentence: sentence.endswith("?") and "[" not in sentence)
        words = [lexicalise(sentence.split(), facts) or [] for sentence in sentences]
        return Response(" ".join(sentences), as_text(words))

    def _truthful(self, draft: str, facts: Facts, user: str) -> list[str]:
        if facts.attempted and not facts.booking:
            return _sentences(_REFUSED)
        sentences = _sentences(draft)
        kept = [
            each for each in sentences if _can_fill(each, facts) and self._faithfulness.passes(each, facts)
        ]
        failed = any(map(reports_failure, sentences))
        if facts.searchable and not facts.matches:
            says_so = failed and "name" not in facts.slots
            if kept != sentences or (facts.new_search and not says_so):
                return _sentences(_NO_SUCH_NAME if "name" in facts.slots else _NO_MATCH)
            return kept
        particulars = (*IDENTIFIERS, *(_CONTACTS if facts.domain in NAMED_DOMAINS else ()))
        offers_blindly = not (facts.slots or facts.settled) and any(each in draft for each in particulars)
        if offers_blindly and facts.searchable and not _ANY_WILL_DO.search(user):
            return [_QUESTIONS["destination"] if facts.domain == "train" else _OPENING]
        if facts.booking and not facts.attempted and "[ref]" in draft and _ASKS_FOR_A_CHANGE.search(user):
            # The tracker found no new detail, and the user would take a confirmation for the change.
            kept = _fillable(_UNCHANGED, facts)
        # Nothing has failed here, so a draft that reports a failure is dropped whole.
        kept = _with_booking([] if failed else kept, draft, facts)
        return _with_amenities(_with_details(kept, draft, facts, user), draft, facts, user)


def _with_booking(kept: list[str], draft: str, facts: Facts) -> list[str]:
    """Tell of a new booking, or ask for what it still needs."""
    proof, confirmation = ("[phone]", _TAXI_BOOKED) if facts.domain == "taxi" else ("[ref]", _BOOKED)
    told = [sentence for sentence in kept if "[" in sentence and not sentence.endswith("?")]
    if facts.attempted and _lacks(kept, proof):
        return [*told, *_fillable(confirmation, facts), _ANYTHING_ELSE]
    # A train is offered before its tickets are counted.
    stuck = not kept and asks_again(draft, facts) and (facts.domain, facts.missing) != ("train", ["people"])
    if facts.missing and (proof in draft or stuck or any(map(reports_booking, _sentences(draft)))):
        return [*told, _QUESTIONS[facts.missing[0]]]
    return kept


def _with_details(kept: list[str], draft: str, facts: Facts, user: str) -> list[str]:
    """Add what the draft meant to give, and what the user asked for by name."""
    asked = [detail for detail, words in _REQUESTS.items() if facts.settled and words.search(user)]
    wanted = [*asked, *(placeholder for placeholder in _PLAIN if placeholder in draft)]
    # After a new search, a response must say something, and a detail must say whose it is.
    must_offer = facts.new_search and (not kept or any(detail in wanted for detail in _DETAILS))
    for placeholder, sentence in (_PLAIN | _ON_REQUEST).items():
        needed = placeholder in wanted or (placeholder in IDENTIFIERS and must_offer)
        if needed and _lacks(kept, placeholder):
            plain = _fillable(sentence, facts)
            kept = [*plain, *kept] if placeholder in IDENTIFIERS else [*kept, *plain]
    if not (kept or asked) and facts.domain == "hospital":  # Its database has phone numbers alone.
        kept = _fillable(_PLAIN["[phone]"], facts)
    owed = asked if kept else wanted
    if facts.searchable and any(detail in owed and _lacks(kept, detail) for detail in _DETAILS):
        return [*kept, _NOT_ON_RECORD]
    return kept


def _with_amenities(kept: list[str], draft: str, facts: Facts, user: str) -> list[str]:
    """Say whether the hotel has parking or internet, if the draft or the user brought it up."""
    if facts.domain != "hotel" or "[choice]" in draft:
        return kept
    venue, said = facts.matches[0], amenities_in(" ".join(kept))
    raised = amenities_in(f"{draft} {user if _ASKS_WHETHER.search(user) else ''}")
    return kept + [
        f"it {'has' if venue[slot] == 'yes' else 'does not have'} {slot} ."
        for slot in raised
        if slot not in said and slot in venue and facts.settled
    ]


def _lacks(sentences: list[str], placeholder: str) -> bool:
    return not any(placeholder in sentence for sentence in sentences)


def _fillable(text: str, facts: Facts) -> list[str]:
    return [sentence for sentence in _sentences(text) if _can_fill(sentence, facts)]


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=[.?!]) ", text) if sentence]


def _can_fill(sentence: str, facts: Facts) -> bool:
    return "[" not in sentence or lexicalise(sentence.split(), facts) is not None
