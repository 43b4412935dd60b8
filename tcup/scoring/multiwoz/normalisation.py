"""The standard evaluator's treatment of a response: placeholders become tags, and Moses evens out spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import chain

from tcup.data.multiwoz.state import DOMAINS
from tcup.scoring.bleu import bleu_tokens

KEY_TAGS = ("NAME", "TRAINID", "PHONE", "ADDRESS", "POST", "REFERENCE")
"""All that Inform and Success can see of a response. Tag i is bit i."""
NAME, TRAINID, PHONE, ADDRESS, POST, REFERENCE = (1 << bit for bit in range(len(KEY_TAGS)))

_SLOTS_OF_TAG = {
    **{word.upper(): word for word in ("name", "area", "food", "internet", "parking", "department")},
    "ADDRESS": "address addr",
    "COUNT": "count choice stars stay bookstay people bookpeople",
    "DAY": "day bookday",
    "ID": "hospitalid attractionid restaurantid hotelid",
    "OPEN": "openhours open",
    "PHONE": "phone phonenumber",
    "PLACE": "place departure depart destination dest",
    "POST": "postcode post",
    "PRICE": "price pricerange entrancefee fee ticket",
    "REFERENCE": "ref reference referencenumber",
    "TIME": "time booktime duration arrive arriveby leave leaveat",
    "TRAINID": "trainid train id",
    "TYPE": "type car",
}
_TAGS = {slot: tag for tag, slots in _SLOTS_OF_TAG.items() for slot in slots.split()}
_PREFIXES = frozenset({*DOMAINS, "value", "slot", "book", "booking"})
# The standard evaluator knows only the first form, and deletes it if the slot is unknown.
# The look-behinds keep a long run of brackets or letters from being scanned once for each of them.
_PLACEHOLDER = re.compile(
    r"(?:\[(?P<standard>[\w\s]+)\]|(?<!\[)\[+[\w .:-]+\]+|<[\w .-]+>|(?<!\{)\{+[\w .-]+\}+"
    r"|(?<![\[<{\w])[a-z]+_\w+)(?P<plural>-?e?s)?"
)
_DEBRIS = re.compile(r"<(?!unk>)[^<>\s]+>|[\[{]+[^][{}\s]*[]}]*|\b\w+_\w+|&#?\w+;|@@|[^\s!-~£€é]+")
_TYPEWRITTEN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc\u2032\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)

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


def scored_tokens(response: str) -> str:
    """The normalised response as BLEU's tokens."""
    return bleu_tokens(normalise_response(response))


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


def typewritten(text: str) -> str:
    """With plain quotes, dashes, dots and spaces in place of a word processor's."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_TYPEWRITTEN))


def unknown_placeholders(responses: Iterable[str]) -> Counter[str]:
    """The placeholders that have no tag, and so count as nothing."""

    def unknown(response: str) -> list[str]:
        found = _PLACEHOLDER.finditer(typewritten(response).lower())
        return [f"[{each['standard']}]" for each in found if not _replacement(each)]

    return Counter(chain.from_iterable(map(cache(unknown), responses)))


def debris(responses: Iterable[str]) -> Counter[str]:
    """Marks that would be scored as words: unknown placeholders, a tokeniser's marks, garbled characters."""
    return Counter(chain.from_iterable(map(cache(_DEBRIS.findall), map(_tagged, responses))))


@lru_cache(maxsize=2**15)
def _tagged(response: str) -> str:
    text = _PLACEHOLDER.sub(_replacement, typewritten(response).lower())
    return text.replace("-s", "").replace("-ly", "")


def _replacement(found: re.Match[str]) -> str:
    return _tag(found[0].removesuffix(found["plural"] or "")) or ("" if found["standard"] else found[0])


@lru_cache(maxsize=2**10)
def _tag(placeholder: str) -> str:
    words = re.findall("[a-z]+", placeholder)
    while words and "".join(words) not in _TAGS and words[0] in _PREFIXES:
        del words[0]
    return _TAGS.get("".join(words), "")


@cache
def _moses() -> Callable[[str], str]:
    from sacremoses import MosesDetokenizer, MosesTokenizer  # slow to import, and often not needed

    tokenizer, detokenizer = MosesTokenizer(lang="en"), MosesDetokenizer(lang="en")
    return lambda text: detokenizer.detokenize(tokenizer.tokenize(text))
