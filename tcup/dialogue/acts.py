"""What a user's words do: ask for a booking, agree, refuse, cancel, or ask about what is on offer.

These are rules, because a booking must not depend on a network's guess. Where they are unsure, they find no
consent, and the system asks.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

NUMBERS = {
    word: str(number)
    for number, word in enumerate(
        (
            "zero",
            "one",
            "two",
            "three",
            "four",
            "five",
            "six",
            "seven",
            "eight",
            "nine",
            "ten",
            "eleven",
            "twelve",
        )
    )
}
NUMBER = rf"(\d{{1,2}}|{'|'.join(NUMBERS)})"
_PAST = {"half past": (0, 30), "quarter past": (0, 15), "quarter to": (-1, 45)}
_PLAIN_FORMS = (
    (r"\b(for )?(just|only) (for )?(me|myself)\b(?! and)|\bfor (me|myself) (only|alone)\b", "for 1 person"),
    (rf"\b{NUMBER} of us\b", r"\1 people"),
    (r"\bppl\b", "people"),
    (r"\bcab\b", "taxi"),
    (r"(?<!\d)(\d{1,2})\.([0-5]\d) ?(?=[ap]\.?m\b)", r"\1:\2 "),
)


def plain_form(text: str) -> str:
    """With parties and times as the corpus would have them: "half past 7" becomes "7:30"."""

    def clock(found: re.Match[str]) -> str:
        hours, minutes = _PAST[found[1].lower()]
        return f"{(int(NUMBERS.get(found[2].lower(), found[2])) + hours) or 12}:{minutes}"

    text = re.sub(rf"\b(?:a )?({'|'.join(_PAST)}) {NUMBER}\b", clock, text.replace("’", "'"), flags=re.I)
    for pattern, form in _PLAIN_FORMS:
        text = re.sub(pattern, form, text, flags=re.I)
    return text


_CLAUSE_END = re.compile(r"(?<=[?!;])|(?<=[^\d\s]\.)(?!m\b)|(?<=\.)(?= )|(?= but )")
_NOT = r"(\bno|\b(can)?not|\bnever|n ?'t|\b(do|does|did|wo|ca|would|should) ?nt|\bwithout)\b"
_BOOKING = r"\b(book(ing)?|reserv(e|ing|ations?)|tickets?|seats?)\b"
_AN_EARLIER_ONE = re.compile(
    r"\b(for|to|by|before|after|of|with) (my|the|that|our|this) (\w+ )?(booking|reservation)"
)
_QUESTION = re.compile(
    r"^\W*((ok(ay)?|and|so|also|oh|yes|great|thanks|well|but|hmm+)\b\W*)*"
    r"(what\w*|which|where|when|who|why|how|is|are|does|do (?!not|n)|did|has|was|will|would (?!you|like))\b"
)
_FAVOUR = re.compile(r"\b(can|could|would|will) (you|i|we)\b|\bplease\b|\bpossible to\b|\bable to\b")
_ASKS_TO_BOOK = re.compile(
    rf"{_BOOKING}|\b(table|rooms?) for\b|\bget (me|us) a (table|room)"
    r"|\b(reference|confirmation) (number|code)"
    r"|\b(need|want|like|get|order|call|send|arrange|find|for|require)\b[^,]{0,25}\btaxi\b"
)
_NOT_NOW = re.compile(
    r"\b(if(?! (possible|available|you (can|could|would)))|might|maybe|perhaps|may (want|need|book)|thinking"
    r"|wonder\w*|consider\w*|later|before (i|we|you)|how|already|whether|in case|unless|tell me about)\b"
    r"|^(?!.*\b(book|reserve)\b).*\b(price|cost|fare)\b"
)
_DECLINES = re.compile(
    rf"{_NOT}[^,]{{0,30}}({_BOOKING}|\btaxi\b)|{_BOOKING}[^,]{{0,20}}\b(myself|ourselves|later"
    r"|(is )?not (needed|necessary))\b"
    r"|\b(forget (it|that|about)|never ?mind|think (about it|it over)|hold off|not (yet|now|today"
    r"|right now|at this time)"
    r"|just (looking|browsing|asking|want(ed)? (to know|info))|changed my mind)"
)
_NO = re.compile(r"^\W*(no(?! (problem|preference))|nope|nah|wait|hold on|stop)\b")
_YES = re.compile(
    r"^\W*(yes|yeah|yep|yup|sure|ok(ay)?|alright|please( do)?\W*$|go ahead|do it|correct|confirm\w*"
    r"|absolutely|definitely"
    r"|(that|it|this) ?('s|is|would be|will be|sounds) (right|correct|fine|great|good|perfect)"
    r"|(that|it) (would |will )?works?|sounds (good|great|fine|perfect)|perfect)\b"
)
_ONLY_YES = re.compile(
    r"(\W|\b(yes|yeah|yep|yup|sure|ok|okay|alright|please|do|it|that|this|go|ahead|correct|confirm\w*"
    r"|absolutely|definitely"
    r"|s|is|would|will|be|sounds|right|fine|great|good|perfect|works?|thanks?|you|very|much|for|me|us"
    r"|i|like|lovely|all|so)\b)*"
)
_CANCELS = re.compile(r"\b(cancel|call off|scrap)\b")
_CHANGES = re.compile(r"\b(make (it|that)|change|instead|move|switch|meant?|try)\b")
_WANTS_ANOTHER = re.compile(
    r"\b(another|a different|any other|some other) (one|option|place|restaurant|hotel|guest ?house"
    r"|attraction)s?\b"
    r"|\bwhat else (is|do you)|\bsome(thing|where) (else|different)|do ?n ?'?t (like|want) (that|this"
    r"|it)\b|\bnot that one"
    r"|\bany others\b"
)
_OF_THE_OFFER = re.compile(
    r"\b(it|its|they|their|that one|this one|that|this)\b|^\W*(and|how many stars)\b|^\W*\w+( \w+)?\W*$"
)
_A_WISH = re.compile(
    r"\b(any|one (with|that|in)|ones|other|another|something|anything|about|instead|a \w+ that"
    r"|that (has|have|is|are|serves?|offers?|includes?))\b"
)
SUBJECTS = {
    "parking": re.compile(r"\bpark(ing)?\b"),
    "internet": re.compile(r"\b(internet|wi ?-? ?fi)\b"),
    "stars": re.compile(r"\b(stars?|rating)\b"),
    "area": re.compile(r"\b(area|(part|side) of (the )?town|north|south|east|west|cent(re|er))\b"),
    "pricerange": re.compile(r"\b(price ?range|cheap|expensive|moderate\w*|pricey)\b"),
    "food": re.compile(r"\b(food|cuisine|serves?)\b"),
    "type": re.compile(r"\b(type|kind|sort) of (?!food|cuisine)|\b(hotel|attraction) type|\bguest ?house\b"),
}
"""The slots that a question about a venue can ask for."""


_DOMAINS = {
    "hotel": re.compile(r"\b(hotel|room|guest ?house|(to|should \w+|can \w+) (stay|sleep))"),
    "restaurant": re.compile(r"\b(restaurant|table|dinner|lunch|(to|should \w+|can \w+) (eat|dine))"),
    "train": re.compile(r"\b(train(?! station)|ticket)"),
    "taxi": re.compile(r"\btaxi"),
    "attraction": re.compile(r"\battraction"),
}


@dataclass(frozen=True)
class UserActs:
    asks_to_book: bool = False
    declines: bool = False
    """It says not to book, whatever the system has asked."""
    yes: bool = False
    no: bool = False
    cancels: bool = False
    may_cancel: bool = False
    """It speaks of cancelling, as in "can I cancel it?", and has not told the system to."""
    changes: bool = False
    """It asks for something else than was said before."""
    wants_another: bool = False
    asks: bool = False
    asks_about: frozenset[str] = frozenset()
    """The slots that it asks about, of the venue on offer."""
    domains: tuple[str, ...] = ()
    """Those that it names."""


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
    return UserActs(
        asks_to_book=not (declines or "cancel" in text)
        and any(_ASKS_TO_BOOK.search(_AN_EARLIER_ONE.sub("", each)) for each in meant),
        declines=declines,
        yes=bool(_YES.search(text) and is_plain) and not doubts,
        no=bool(_NO.search(text)),
        cancels=cancels,
        may_cancel=bool(cancelling) and not cancels,
        changes=any(map(_CHANGES.search, meant)),
        wants_another=bool(_WANTS_ANOTHER.search(text)),
        asks=bool(questions),
        domains=tuple(domain for domain, words in _DOMAINS.items() if words.search(text)),
        asks_about=frozenset(slot for slot, words in SUBJECTS.items() if any(map(words.search, about_offer))),
    )
