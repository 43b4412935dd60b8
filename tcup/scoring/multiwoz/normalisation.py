"""The standard evaluator's treatment of a response: placeholders become tags, and Moses evens out spacing."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

KEY_TAGS = ("NAME", "TRAINID", "PHONE", "ADDRESS", "POST", "REFERENCE")
"""All that Inform and Success can see of a response. Tag i is bit i."""
NAME, TRAINID, PHONE, ADDRESS, POST, REFERENCE = (1 << bit for bit in range(len(KEY_TAGS)))

_SLOTS_OF_TAG = {
    **{word.upper(): word for word in ("name", "phone", "address", "area", "food", "internet", "parking")},
    "COUNT": "count, choice, stars, stay, bookstay, people, bookpeople",
    "DAY": "day, bookday",
    "DEPARTMENT": "department",
    "ID": "hospital_id, attraction_id, restaurant_id",
    "OPEN": "openhours",
    "PLACE": "place, departure, destination",
    "POST": "postcode",
    "PRICE": "price, pricerange, price range, entrancefee, entrance fee",
    "REFERENCE": "ref, reference",
    "TIME": "time, booktime, duration, arrive, arriveby, arrive by, leave, leaveat, leave at",
    "TRAINID": "trainid, train, id",
    "TYPE": "type, car",
}
_TAGS = {slot: tag for tag, slots in _SLOTS_OF_TAG.items() for slot in slots.split(", ")}
_PREFIX = re.compile(r"^(?:value|attraction|hospital|hotel|police|restaurant|taxi|train)_")
_PLACEHOLDER = re.compile(r"\[([\w\s]+)\](?:-?e?s)?")

# Moses takes half a millisecond a response. On text with none of these, all that it does is move spaces.
_NEEDS_MOSES = re.compile(
    r"[^A-Za-z0-9 .,?!:;#/'-]|\.\.|,,|^ *,|(?<![A-Za-z])'|'(?![A-Za-z])|'[A-Za-z]'|MULTI"
)
_STANDS_ALONE = re.compile(r"([?!:;#/]|(?<!\d),|,(?!\d))")
_JOINS_LEFT = re.compile(r" (?=[.,?!:;](?: |$))")


@lru_cache(maxsize=2**15)
def normalise_response(response: str) -> str:
    """The text on which every metric is computed."""
    return evenly_spaced(_tagged(response))


def evenly_spaced(text: str) -> str:
    """What `through_moses` gives, without Moses where the text has only plain words and common marks."""
    if _NEEDS_MOSES.search(text):
        return through_moses(text)
    return _JOINS_LEFT.sub("", " ".join(" ".join(_STANDS_ALONE.split(text)).split()))


def through_moses(text: str) -> str:
    return _moses()(text)


def key_bits(token_or_response: str) -> int:
    """Which of the KEY_TAGS the text holds."""
    text = _tagged(token_or_response)
    return sum(1 << bit for bit, tag in enumerate(KEY_TAGS) if tag in text)


def unknown_slots(responses: Iterable[str]) -> Counter[str]:
    """The placeholders that have no tag, and so count as nothing."""
    slots = (slot for response in responses for slot in _PLACEHOLDER.findall(response.lower()))
    return Counter(slot for slot in slots if not _tag(slot))


def _tagged(response: str) -> str:
    text = _PLACEHOLDER.sub(lambda found: _tag(found[1]), response.lower())
    return text.replace("-s", "").replace("-ly", "")


@lru_cache(maxsize=2**10)
def _tag(slot: str) -> str:
    return _TAGS.get(slot) or _TAGS.get(_PREFIX.sub("", slot), "")


@cache
def _moses() -> Callable[[str], str]:
    from sacremoses import MosesDetokenizer, MosesTokenizer  # slow to import, and often not needed

    tokenizer, detokenizer = MosesTokenizer(lang="en"), MosesDetokenizer(lang="en")
    return lambda text: detokenizer.detokenize(tokenizer.tokenize(text))
