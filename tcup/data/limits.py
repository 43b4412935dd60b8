"""The largest input that tcup reads. Below these limits, time grows in step with the input."""

from tcup.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_ENTRIES = 100_000
"""The files, folders and links of an archive."""
MAX_TURNS = 1_000
"""Of one dialogue."""
MAX_CHARACTERS = 5_000
"""Of one turn, or of one value in a state."""
MAX_JSON_ITEMS = 7_000_000
"""Of a JSON file that is parsed in one piece. Frames has 5.5 million."""


def limited_json(text: str, origin: str) -> str:
    """`text`, unless it has too many items. Counting them is far quicker than parsing them."""
    if sum(map(text.count, ",[{")) > MAX_JSON_ITEMS:
        raise InputError(f"{origin}: too large: more than the limit of {MAX_JSON_ITEMS:,} JSON items")
    return text


def limited_text(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a text of {len(text):,} characters is longer than the limit of {MAX_CHARACTERS:,}")
    return text
