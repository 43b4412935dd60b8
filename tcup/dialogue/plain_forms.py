"""Rewrites what people type into the forms that the corpus has."""

import re

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
NUMBER = rf"(\d{{1,2}}|{'|'.join(NUMBERS)})"
_PAST = {"half past": (0, 30), "quarter past": (0, 15), "quarter to": (-1, 45)}
_COMPANION = "(wife|husband|partner|(girl|boy)?friend|son|daughter|mother|father|colleague)"
_DAYS = {
    "monday": "mon",
    "tuesday": "tues?",
    "wednesday": "weds?",
    "thursday": "thu(rs?)?",
    "friday": "fri",
    "saturday": "sat",
    "sunday": "(?<!the )sun",
}
_PLAIN_FORMS = (
    (r"\b(for )?(just|only) (for )?(me|myself)\b(?! and)|\bfor (me|myself) (only|alone)\b", "for 1 person"),
    (rf"\b{NUMBER} of us\b", r"\1 people"),
    (r"\b(travell?ing|going|dining|staying) (alone|by myself|solo)\b", "1 person"),
    (rf"\b(me and my {_COMPANION}|my {_COMPANION} and (i|me|myself))\b(?! and|,)", "2 people"),
    *((rf"\b{short}\b", day) for day, short in _DAYS.items()),
    (r"\b(go swimming|swim)\b", "find a swimming pool"),
    (r"\bppl\b", "people"),
    (r"\bcab\b", "taxi"),
    (r"\b(do ?n ?'?t|do not) want to (have to )?pay for\b", "need free"),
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
