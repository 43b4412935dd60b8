"""What a user's words do: ask for a booking, agree, refuse, cancel, or ask about what is on offer.

These are rules, because a booking must not depend on a network's guess. Where they are unsure, they find no
consent, and the system asks.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

_CLAUSE_END = re.compile(r"(?<=[?!;])|(?<=[^\d\s]\.)(?!m\b)|(?<=\.)(?= )|(?= but )")
_NOT = r"(\bno|\b(can)?not|\bnever|n ?'t|\b(do|does|did|wo|ca|would|should) ?nt|\bwithout)\b"
_BOOKING = r"\b(book(ing)?|reserv(e|ing|ations?)|tickets?|seats?)\b"
_AN_EARLIER_ONE = re.compile(
    r"\b(for|to|by|before|after|of|with) (my|the|that|our|this) (\w+ )?(booking|reservation)"
    r"|\b(of|for|about) (my|the|that|our|this) taxi"
)
_QUESTION = re.compile(
    r"^\W*((ok(ay)?|and|so|also|oh|yes|great|thanks|well|but|hmm+)\b\W*)*"
    r"(what\w*|which|where|when|who|why|how|is|are|does|do (?!not|n)|did|has|was|will|would (?!you|like))\b"
)
_FAVOUR = re.compile(r"\b(can|could|would|will) (you|i|we)\b|\bplease\b|\bpossible to\b|\bable to\b")
_ASKS_TO_BOOK = re.compile(
    rf"{_BOOKING}|\b(table|rooms?) for\b|\bget (me|us) a (table|room)|\b(like|want|need) (a table|it booked)"
    r"|\b(reference|confirmation) (number|code)"
    r"|\b(need|want|like|get|order|call|send|arrange|schedule|find|for|require)\b[^,]{0,25}\btaxi\b"
    r"|^\W*(and )?(a )?taxi (from|to|between|please)\b"
)
_NOT_NOW = re.compile(
    r"\b(if(?! (possible|available|you (can|could|would)))|might|maybe|perhaps|may (want|need|book)|thinking"
    r"|wonder\w*|consider\w*|later|before (i|we|you)|how|already|whether|in case|unless|tell me about)\b"
    r"|^(?!.*\b(book|reserve)\b).*\b(price|cost|fare)\b"
)
_IS_HISTORY = re.compile(
    r"\b(had|made|were|was(?! (hoping|looking|going|wanting))|(?<!it )booked|reserved|ago|yesterday"
    r"|last (week|night|time|month|year)|(i|we|he|she|they) ?('ve|have|has)?( got| have| has) (an?|the|\d))\b"
)
"""It tells of a booking, and asks for none."""
_DECLINES = re.compile(
    rf"{_NOT}(?! (care|mind))[^,.?!]{{0,30}}({_BOOKING}|\btaxi\b)"
    rf"|{_BOOKING}[^,.?!]{{0,20}}\b(myself|ourselves|later"
    r"|(is )?not (needed|necessary))\b"
    r"|\b(forget (it|that|about)|never ?mind|think (about it|it over)|hold off|not (yet|now|today"
    r"|right now|at this time)"
    r"|just (looking|browsing|asking|want(ed)? (to know|info))|changed my mind|scratch that)"
    r"|\b(actually|wait)\W+(no|do ?n ?'?t)\W*(do ?n ?'?t\W*)?$|\bno\W+do ?n ?'?t\W*$"
)
_NO = re.compile(r"^\W*(no(?! (problem|preference))|nope|nah|wait|hold on|stop)\b")
_YES = re.compile(
    r"^\W*(yes|yeah|yep|yup|sure|ok(ay)?|alright|please( do)?\W*$|go ahead|do it|correct|confirm\w*"
    r"|absolutely|definitely"
    r"|(that|it|this) ?('s|is|would be|will be|sounds) (right|correct|fine|great|good|perfect)"
    r"|(that|it) (would |will )?works?|sounds (good|great|fine|perfect)|perfect|great|excellent)\b"
)
_ONLY_YES = re.compile(
    r"(\W|\b(yes|yeah|yep|yup|sure|ok|okay|alright|please|do|it|that|this|go|ahead|correct|confirm\w*"
    r"|absolutely|definitely"
    r"|s|is|would|will|be|sounds|right|fine|great|good|perfect|works?|thanks?|you|very|much|for|me|us"
    r"|i|like|lovely|excellent|all|so)\b)*"
)
_SHRUGS = re.compile(r"\b(do ?n ?'?t|do not) (care|know)\b|\bnot sure\b|\bno idea\b")
_COMMUTES = re.compile(r"\bbetween (the (two|2)|both|them|these|those|the (places|locations))\b")
_HESITATES = re.compile(
    rf"({_ASKS_TO_BOOK.pattern}).*({_NOT}|\b(wait|actually|hold on|second thought|only if|provided)\b)"
)
_CANCELS = re.compile(r"\b(cancel|call off|scrap)\b")
_CHANGES = re.compile(r"\b(make (it|that)|change|instead|move|switch|meant?|try)\b")
_WANTS_ANOTHER = re.compile(
    r"\b(another|a different|any other|some other) (one|option|place|restaurant|hotel|guest ?house"
    r"|attraction)s?\b"
    r"|\bwhat else (is|do you)|\bsome(thing|where) (else|different)|do ?n ?'?t (like|want) (that|this"
    r"|it)\b|\bnot that one"
    r"|\bany others\b|^what else\W*$"
)
_OF_THE_OFFER = re.compile(
    r"\b(it|its|they|their|that one|this one|that|this)\b|^\W*(and|how many stars)\b|^\W*\w+( \w+)?\W*$"
    r"|(^\W*(is|does|has)|\b(if|whether)) (?!there|you|any|one|some)"
)
_A_WISH = re.compile(
    r"\b(any|(?<!that )(?<!this )one (with|that|in)|ones|other|another|something|anything|about|instead"
    r"|a \w+ that|that (has|have|is|are|serves?|offers?|includes?))\b"
)
SUBJECTS = {
    "parking": re.compile(r"\bpark(ing)?\b"),
    "internet": re.compile(r"\b(internet|wi ?-? ?fi)\b"),
    "stars": re.compile(r"\b(stars?|rating)\b"),
    "area": re.compile(r"\b(area|(part|side) of (the )?town|north|south|east|west|cent(re|er))\b"),
    "pricerange": re.compile(r"\b(price ?range|cheap|expensive|moderate\w*|pricey)\b"),
    "food": re.compile(r"\b(food|cuisine|serves?)\b"),
    "type": re.compile(
        r"\b(type|kind|sort) of (?!food|cuisine)|\b(hotel|attraction) type|\ba (guest ?house|hotel)\W*$"
    ),
}
"""The slots that a question about a venue can ask for."""

_WHEN_DOES_IT = r"\b(when|what time) (does|will|do) (it|they|th\w+ train)"
_REQUESTS = {
    "address": re.compile(r"\bad+res+|\bwhere (is (it|that)|are they)\b"),
    "postcode": re.compile(r"\b(post(al)?|zip) ?code"),
    "phone": re.compile(r"phone|contact number|(\bthe|\btheir|'s) number\b(?! of| in)"),
    "entrancefee": re.compile(r"\b(entrance|admission|entry) (fee|cost|price)|\bis (it|that|entry) free\W*$"),
    "openhours": re.compile(rf"\bopen(ing)? (hours|times)|{_WHEN_DOES_IT} (open|close)"),
    "leaveat": re.compile(rf"\bdeparture time|{_WHEN_DOES_IT} (leave|depart)"),
    "arriveby": re.compile(rf"\barrival time|{_WHEN_DOES_IT} (arrive|get)"),
    "duration": re.compile(r"\b(travel time|duration|how long)"),
    "price": re.compile(r"\b(price|how much|cost|fare)"),
    "trainid": re.compile(r"\btrain(\W?s)? (id|number)"),
    "ref": re.compile(r"\b(reference|confirmation) (number|code)|\bmy reference"),
    "name": re.compile(r"\b(recommend|suggest|where should|name of|which (one|place|restaurant|hotel))"),
    "type": re.compile(r"\b(car|vehicle) type|\b(what|which|(type|kind|make) of) (car|vehicle)\b"),
}
_WANTS_TO_KNOW = re.compile(
    r"\b(what(?! about)\w*|which|how many|tell me|know|(need|get|have|give me) (the|their|its))\b[^.?!]*"
)
_NOUNS = {**SUBJECTS, "area": re.compile(r"\barea\b|of town"), "pricerange": re.compile(r"price ?range")}
_POLAR = re.compile(r"^\W*((ok(ay)?|and|so|also)\W+)*(is|are|does|do|has|have|will|can) (?!you|there|not|n)")
_BEYOND_THE_DATABASE = re.compile(
    r"^\W*((ok(ay)?|and|so|also)\W+)*((is|are|does|do|has|have|will) (it|they|th(at|is) (one|place))\b"
    r"|(can|could|may|should|do) (i|we) (bring|pay|smoke|park|walk|wear|check|.* in advance)"
    r"|how far|is \w+ (included|allowed))"
    r"|^\W*does (the )?\w+( \w+){0,4} (have|offer|allow|serve|take)\b|\b(cheap|near|clos|bigg)e(r|st)\b"
)
_ASKS_STATUS = re.compile(
    r"\b(is|was|has) (it|that|(my|the) \w+( \w+)?) (still |been )?(booked|cancell?ed|confirmed|reserved)"
    r"|\b(what|which|any) (bookings|reservations) (do|have|did) (i|we)|\bwhat (have|did) (i|we|you) book"
    r"|\bdid you (book|cancel)|\bstill (booked|stand)"
)
LAST = 1000
_ASKS_FOR = r"\b{0} (one|train|place)|\b(any|some)(thing|where) {0}|^\W*{0}\W*(please)?\W*$"
_SHIFTS = {
    step: re.compile(_ASKS_FOR.format(word))
    for step, word in (
        (-1, "(earlier|previous)"),
        (1, "(later|next)"),
        (-LAST, "earliest"),
        (LAST, "(last|latest)"),
    )
}
_CHEAPER = re.compile(_ASKS_FOR.format("cheaper"))
_DOMAINS = {
    "hotel": re.compile(r"\b(hotel|room|guest ?house|(to|should \w+|can \w+) (stay|sleep))"),
    "restaurant": re.compile(r"\b(restaurant|table|dinner|lunch|hungry|(to|should \w+|can \w+) (eat|dine))"),
    "train": re.compile(r"\b(train(?! station)|ticket)"),
    "taxi": re.compile(r"\btaxi"),
    **{domain: re.compile(rf"\b{domain}") for domain in ("attraction", "hospital", "police")},
}


@dataclass(frozen=True)
class UserActs:
    asks_to_book: bool = False
    declines: bool = False
    """It says not to book, whatever the system has asked."""
    hesitates: bool = False
    """Its request to book is followed by a negation or a doubt, which may take it back."""
    recalls: bool = False
    """It tells of the past, so its details are no order."""
    yes: bool = False
    no: bool = False
    cancels: bool = False
    may_cancel: bool = False
    """It speaks of cancelling, as in "can I cancel it?", and has not told the system to."""
    changes: bool = False
    """It asks for something else than was said before."""
    wants_another: bool = False
    shrugs: bool = False
    """It has no answer to the system's question."""
    asks: bool = False
    asks_about: frozenset[str] = frozenset()
    """The slots that it asks about, of the venue on offer."""
    requests: tuple[str, ...] = ()
    """All that it asks to be told, by the placeholders' names."""
    is_polar: bool = False
    """It only asks for a yes or a no about the venue on offer."""
    asks_beyond: bool = False
    """It asks about the venue on offer, and for nothing that the database has."""
    asks_status: bool = False
    """It asks what is booked."""
    commutes: bool = False
    """It wants a taxi between the two venues."""
    shift: int = 0
    """-1 for an earlier train, 1 for a later one, and ±LAST for the last or first."""
    wants_cheaper: bool = False
    domains: tuple[str, ...] = ()
    """Those that it names."""


def _asks_to_book(clause: str) -> bool:
    found = _ASKS_TO_BOOK.search(_AN_EARLIER_ONE.sub("", clause))
    is_order = _FAVOUR.search(clause) or re.search(r"\b(book|reserve|need|want|like)\b", clause)
    return bool(found) and bool(is_order or not _IS_HISTORY.search(clause))


@lru_cache(maxsize=2**14)
def user_acts(text: str) -> UserActs:
    text = " ".join(text.lower().split())
    clauses = [each.strip() for each in _CLAUSE_END.split(text) if each.strip()] or [""]
    questions = [each for each in clauses if each.endswith("?") or _QUESTION.search(each)]
    meant = [
        each
        for each in clauses
        if not _NOT_NOW.search(each) and (each not in questions or _FAVOUR.search(each))
    ]
    proposals = [each for each in questions if re.search(r"\b(how|what) about\b", each)]
    cancelling = [
        each for each in meant if _CANCELS.search(each) and not re.search(rf"{_NOT}.{{0,20}}cancel", each)
    ]
    cancels = any(each not in questions or re.search(r"\b(you|please)\b", each) for each in cancelling)
    declines = cancels or bool(_DECLINES.search(text))
    doubts = declines or bool(re.search(r"\b(but|wait|first)\b", text) or re.search(_NOT, clauses[0]))
    # "OK" or "sure" agrees only if nothing else follows. "Yes" may go on, but not into a question.
    is_plain = _ONLY_YES.fullmatch(clauses[0]) or (
        re.match(r"\W*yes\b", text) and clauses[0] not in questions
    )
    about_offer = [each for each in questions if _OF_THE_OFFER.search(each) and not _A_WISH.search(each)]
    about = frozenset(slot for slot, words in SUBJECTS.items() if any(map(words.search, about_offer)))
    wondered = " ".join(each[0] for each in _WANTS_TO_KNOW.finditer(text))
    requests = [detail for detail, words in _REQUESTS.items() if any(map(words.search, clauses))]
    requests += [slot for slot, words in _NOUNS.items() if words.search(wondered) or slot in about]
    asks_to_book = not (declines or "cancel" in text) and any(map(_asks_to_book, meant))
    shift = next((step for step, words in _SHIFTS.items() if words.search(text)), 0)
    wants_cheaper = bool(_CHEAPER.search(text))
    return UserActs(
        asks_to_book=asks_to_book,
        recalls=not asks_to_book
        and any(_IS_HISTORY.search(each) and _ASKS_TO_BOOK.search(each) for each in clauses),
        declines=declines,
        hesitates=bool(_HESITATES.search(text)),
        yes=bool(_YES.search(text) and is_plain) and not doubts,
        no=bool(_NO.search(text)),
        cancels=cancels,
        may_cancel=bool(cancelling) and not cancels,
        changes=any(map(_CHANGES.search, meant)) or any("instead" in each for each in proposals),
        wants_another=bool(_WANTS_ANOTHER.search(text)),
        shrugs=bool(_SHRUGS.search(text)),
        asks=len(questions) > len(proposals),
        commutes=bool(_COMMUTES.search(text)),
        domains=tuple(domain for domain, words in _DOMAINS.items() if words.search(text)),
        asks_about=about,
        requests=tuple(requests),
        is_polar=len(clauses) == 1 and any(map(_POLAR.search, about_offer)),
        asks_beyond=not (requests or shift or wants_cheaper)
        and any(map(_BEYOND_THE_DATABASE.search, questions)),
        asks_status=bool(_ASKS_STATUS.search(text)),
        shift=shift,
        wants_cheaper=wants_cheaper,
    )
