"""Words and placeholders."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

PLACEHOLDER = re.compile(r"\[(\w+)\]")
_WORD = re.compile(r"\[\w+\]|\d+(?:[.,:]\d+)+|\w+|[^\w\s]")


def words(text: str) -> list[str]:
    """Lower-case words, numbers, placeholders and single marks. Apostrophes go, as in DSTC2's transcripts."""
    return _WORD.findall(re.sub("['’]", "", unicodedata.normalize("NFC", text).lower()))


def delexicalise(text: str, values: Iterable[tuple[str, str]]) -> str:
    """Put `[slot]` for each (slot, value) that stands in the text, and not inside a word or a number."""
    slots = {value.strip(): slot for slot, value in values if value.strip()}
    if slots:
        longest_first = sorted(slots, key=len, reverse=True)
        # A price may run into its currency ("2538.96USD"), so only digits continue a number.
        choices = "|".join(
            f"({re.escape(value)})" + (r"(?![.,]?\d)" if value[-1].isdigit() else r"(?!\w)")
            for value in longest_first
        )
        text = re.sub(
            rf"(?<!\w)(?<!\d[.,])(?:{choices})",
            lambda match: f"[{slots[longest_first[(match.lastindex or 1) - 1]]}]",
            text,
            flags=re.IGNORECASE,
        )
    return " ".join(text.split())


def fill(template: str, values: Mapping[str, str]) -> str:
    """Put values back. Placeholders without one stay."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)
