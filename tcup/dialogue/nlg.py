"""Natural language generation (NLG): turns the policy's draft into what the system says.

A sentence that would be untrue is left out, and a fixed one gives any useful detail that it held.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tcup.data.multiwoz.state import join_words, split_words
from tcup.dialogue.acts import UserActs, user_acts
from tcup.dialogue.facts import Facts
from tcup.dialogue.lexicalise import (
    IDENTIFIERS,
    FaithfulnessCheck,
    amenities_in,
    as_text,
    asked_for,
    asks_again,
    lexicalise,
    offers_to_book,
    reports_booking,
    reports_failure,
    tells_route,
)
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
_READ_BACK = {
    "restaurant": {
        "": "[name]",
        "people": "for [bookpeople]",
        "day": "on [bookday]",
        "time": "at [booktime]",
    },
    "hotel": {
        "": "[name]",
        "people": "for [bookpeople]",
        "stay": "for [bookstay] nights",
        "day": "from [bookday]",
    },
    "train": {
        "": "[trainid] from [departure] to [destination] on [day] at [leaveat]",
        "people": "for [bookpeople]",
    },
    "taxi": {
        "": "a taxi",
        "departure": "from [departure]",
        "destination": "to [destination]",
        "leave": "leaving at [leaveat]",
        "arrive": "arriving by [arriveby]",
    },
}
_CANCELLATIONS = {
    "done": "i have cancelled the booking .",
    "impossible": "i am sorry , i cannot cancel the booking , so it still stands .",
    "offered": "shall i cancel the booking now ?",
    "nothing": "there is no such booking to cancel .",
}
_CANNOT_YET = "i need that to book , so tell me when you know ."
_ROUTE = "it goes from [departure] to [destination] on [day] ."
_NO_TAXI = "i have not ordered a taxi yet ."
_NO_BOOKING = "nothing is booked at the moment ."
_STANDS_IN = "no hotel fits that , but a [type] does ."
_ASK_THEM = "you can ask them on [phone] ."
_NOT_BOOKED = "all right , i will not book anything ."
_AGAIN = ("As I said:", "Once more:", "Just to repeat:")
_CAN_DO = "I am sorry, I can only find places and trains, and book hotels, restaurants, trains and taxis."
_PLAIN = {
    "[name]": "i recommend [name] .",
    "[trainid]": "[trainid] leaves at [leaveat] and arrives at [arriveby] .",
    "[address]": "the address is [address] .",
    "[postcode]": "the postcode is [postcode] .",
    "[phone]": "the phone number is [phone] .",
    "[entrancefee]": "the entrance fee is [entrancefee] .",
    "[openhours]": "the opening hours are : [openhours] .",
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
    "[type]": "it is a [type] .",
}
_ANY_WILL_DO = re.compile(r"\b(any\w*|choose|favou?rite|pick|recommend\w*|suggest\w*|surprise)\b")
_SELLS = re.compile(r"\b(book|reserve|reservation|how many (people|tickets|nights))\b(?!\])")
_BARE_ANSWER = re.compile(r"^(yes|no|it|they)\b[^\[?]{0,22}[.!]$|^(yes|no)\b[ ,]*")
_FAREWELL = re.compile(r"\b(good ?bye|for using|(great|nice|good) day|enjoy|welcome)\b")
_CONTACTS = ("[address]", "[postcode]", "[phone]")
_DETAILS = (*_CONTACTS, "[entrancefee]", "[openhours]")
_QUESTIONS = {
    "arrive": "what time would you like to arrive ?",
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
OUT_OF_SCOPE = Response(join_words(split_words(_CAN_DO)), _CAN_DO)
GREETING = Response(_OPENING, as_text([_OPENING.split()]))


class ResponseGenerator:
    """Makes a draft true to the facts, and fills its placeholders."""

    def __init__(self, venues: Venues) -> None:
        self._faithfulness = FaithfulnessCheck(venues)

    def response(self, draft: str, facts: Facts, user: str = "") -> Response:
        acts, sentences = user_acts(user), list(dict.fromkeys(self._truthful(draft, facts, user.lower())))
        sentences = sentences if facts.cancellation else _with_consent(sentences, facts, acts)
        if not sentences or sentences == [_ANYTHING_ELSE]:
            is_refusal = facts.wish == "declined" and not facts.booking and (acts.declines or acts.no)
            sentences = (
                [_NOT_BOOKED]
                if is_refusal
                else [_NOT_ON_RECORD] * (acts.asks and bool(acts.requests or not sentences))
            )
            has_begun = facts.slots or facts.domain not in acts.domains or is_refusal
            sentences = [*sentences, _ANYTHING_ELSE] if has_begun else [_OPENING]
        sentences.sort(key=lambda sentence: sentence.endswith("?") and "[" not in sentence)
        return _filled(sentences, replace(facts, booking=facts.booking or facts.replaces))

    def _truthful(self, draft: str, facts: Facts, user: str) -> list[str]:
        if facts.cancellation:
            return [_CANCELLATIONS[facts.cancellation], *[_ANYTHING_ELSE] * (facts.cancellation != "offered")]
        if facts.attempted and not facts.booking:
            return _sentences(_REFUSED)
        acts, sentences = user_acts(user), _sentences(draft)
        if facts.domain == "taxi" and not facts.booking and {"phone", "type"} & {*acts.requests}:
            return [_NO_TAXI]
        only_refuses = (acts.no and len(user.split()) <= 2) or (acts.declines and len(_sentences(user)) == 1)
        if only_refuses and not (facts.new_search or acts.requests or acts.asks):
            sentences = [each for each in sentences if "[" not in each]
            draft = " ".join(sentences)
        is_about_it = not facts.new_search or ("name" in facts.slots and acts.asks_beyond)
        if facts.settled and facts.matches and is_about_it and (answer := self._answer(facts, user)):
            return answer
        if acts.asks_about or acts.is_polar:  # The policy guesses its yes or no, and cannot see the database.
            sentences = [each if amenities_in(each) else _BARE_ANSWER.sub("", each) for each in sentences]
            sentences = list(filter(None, sentences))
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
        if facts.unchanged and "[ref]" in draft:
            # The tracker found no new detail, and the user would take a confirmation for the change.
            kept = _fillable(_UNCHANGED, facts)
        # Nothing has failed here, so a draft that reports a failure is dropped whole.
        kept = _with_booking([] if failed else kept, draft, facts)
        kept = _with_amenities(_with_details(kept, draft, facts, acts), draft, facts, acts)
        is_open = not (facts.route_is_known or facts.booking or facts.proposal or facts.wish == "declined")
        if (
            is_open
            and {*facts.missing} <= {"people"}
            and not (_lacks(kept, "[trainid]") or tells_route(" ".join(kept)))
        ):
            kept.append(_ROUTE)  # So that "book it" is said in knowledge of it.
        return _fillable(_STANDS_IN, facts) + kept if facts.stands_in else kept

    def _answer(self, facts: Facts, user: str) -> list[str]:
        """To a turn that only asks whether the venue on offer is so, or asks what the database cannot say."""
        acts = user_acts(user)
        if acts.asks_to_book or facts.attempted or len(_sentences(user)) > 1:
            return []
        asked = self._faithfulness.asked(user, facts.domain) if acts.is_polar else {}
        if asked and all(f"[{slot}]" in _ON_REQUEST for slot in (*asked, *acts.requests)):
            holds = asked.items() <= facts.matches[0].items()
            plain = " ".join(_ON_REQUEST[f"[{slot}]"] for slot in dict.fromkeys([*asked, *acts.requests]))
            return _fillable(f"{'yes' if holds else 'no'} , {plain}", facts)
        return [_NOT_ON_RECORD, *_fillable(_ASK_THEM, facts)] if acts.asks_beyond else []


def status(bookings: Sequence[Facts]) -> Response:
    """What is booked."""
    parts = [
        _filled([f"i have booked {_described(each.domain, each.slots)} .", _PLAIN["[ref]"]], each)
        for each in bookings
    ]
    return joined(parts or [Response(_NO_BOOKING, as_text([_NO_BOOKING.split()]))])


def joined(parts: Sequence[Response]) -> Response:
    return Response(*map(" ".join, zip(*parts, strict=True)))


def _filled(sentences: Sequence[str], facts: Facts) -> Response:
    words = [lexicalise(sentence.split(), facts) or [] for sentence in sentences]
    return Response(" ".join(sentences), as_text(words))


def _described(domain: str, details: Collection[str]) -> str:
    return " ".join(words for slot, words in _READ_BACK[domain].items() if not slot or slot in details)


def said_anew(response: Response, earlier: Sequence[str]) -> Response:
    """What has been said twice is not said a third time in the same words."""
    openings = ["", _CAN_DO, *_AGAIN] if response.delexicalised == _ANYTHING_ELSE else ["", *_AGAIN]
    texts = (
        f"{opening} {response.text}".strip()
        for opening in [*openings, *(f"{_CAN_DO} {each}" for each in _AGAIN)]
    )
    text = next((each for each in texts if earlier.count(each) < 2), response.text)
    return Response(
        join_words([*split_words(text.removesuffix(response.text)), response.delexicalised]), text
    )


def _with_consent(sentences: list[str], facts: Facts, acts: UserActs) -> list[str]:
    """End with the one question that a booking needs, and never offer one that was declined or is made."""
    told = [each for each in sentences if not (each.endswith("?") or _FAREWELL.search(each))]
    if facts.proposal:
        verb, what = (
            "order" if facts.domain == "taxi" else "book",
            _described(facts.domain, facts.proposal.details),
        )
        return [*told, f"shall i {verb} {what}{' in place of booking [ref]' * bool(facts.replaces)} ?"]
    if facts.given_up and facts.wish != "declined":
        sentences = [
            each for each in sentences if not (asked_for(each) in facts.given_up or _SELLS.search(each))
        ]
        return [*sentences, _CANNOT_YET] if facts.wish == "book" and acts.shrugs else sentences
    # A taxi is never searched for, so its details can only be meant for a booking.
    is_about_a_taxi = facts.domain == "taxi" and (facts.new_search or acts.requests)
    wants = facts.wish == "book" or (is_about_a_taxi and facts.wish != "declined")
    if wants and facts.missing and not facts.attempted and (facts.settled or not facts.searchable):
        if any(each.endswith("?") and asked_for(each) == facts.missing[0] for each in sentences):
            return sentences
        return [*told, _QUESTIONS[facts.missing[0]]]
    if facts.wish == "declined" or facts.booking or facts.domain not in _READ_BACK:
        return [
            each for each in sentences if not _SELLS.search(each) or "[ref]" in each or reports_booking(each)
        ]
    return sentences


def _with_booking(kept: list[str], draft: str, facts: Facts) -> list[str]:
    """Tell of a new booking, or ask for what it still needs."""
    proof, confirmation = ("[phone]", _TAXI_BOOKED) if facts.domain == "taxi" else ("[ref]", _BOOKED)
    told = [sentence for sentence in kept if "[" in sentence and not sentence.endswith("?")]
    if facts.attempted and _lacks(kept, proof):
        return [*told, *_fillable(confirmation, facts), _ANYTHING_ELSE]
    # A train is offered before its tickets are counted.
    stuck = not kept and asks_again(draft, facts) and (facts.domain, facts.missing) != ("train", ["people"])
    if (
        facts.missing
        and facts.wish != "declined"
        and (proof in draft or stuck or any(map(reports_booking, _sentences(draft))))
    ):
        return [*told, _QUESTIONS[facts.missing[0]]]
    return kept


def _with_details(kept: list[str], draft: str, facts: Facts, acts: UserActs) -> list[str]:
    """Add what the draft meant to give, and what the user asked for by name."""
    asked = _requests(acts, facts) if facts.settled else []
    wanted = [*asked, *(placeholder for placeholder in _PLAIN if placeholder in draft)]
    # After a new search, a response must say something, and a detail must say whose it is.
    must_offer = (
        facts.new_search
        and (
            not any(each.endswith("?") for each in kept)
            or any(offers_to_book(each) or asked_for(each) == "people" for each in kept)
            or acts.wants_another
            or any(detail in wanted for detail in _DETAILS)
        )
        and (not kept or "name" not in facts.slots or any(detail in wanted for detail in _DETAILS))
    )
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


def _requests(acts: UserActs, facts: Facts) -> list[str]:
    """The placeholders that answer the user's questions."""
    asked = [
        "[food]" if (facts.domain, slot) == ("restaurant", "type") else f"[{slot}]" for slot in acts.requests
    ]
    if "[price]" in asked and facts.domain != "train" and "[pricerange]" not in asked:
        asked.append("[entrancefee]" if facts.domain == "attraction" else "[pricerange]")
    if acts.wants_cheaper and facts.domain == "train" and "[price]" not in asked:
        asked.append("[price]")
    return [*asked, "[trainid]"] if ("[name]" in asked or acts.shift) and facts.domain == "train" else asked


def _with_amenities(kept: list[str], draft: str, facts: Facts, acts: UserActs) -> list[str]:
    """Say whether the hotel has parking or internet, if the draft or the user brought it up."""
    if facts.domain != "hotel" or ("[choice]" in draft and not acts.asks_about):
        return kept
    venue, said = facts.matches[0], amenities_in(" ".join(kept))
    raised = dict.fromkeys([*amenities_in(draft), *sorted({*acts.requests} & {"internet", "parking"})])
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
