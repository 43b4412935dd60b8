"""Reads the text and JSON files that people hand in, however their editor saved them."""

import io
import json
from collections import Counter
from pathlib import Path
from typing import Any

from tcup.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 64


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The text of a file of at most `limit` bytes, with Unix line ends."""
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes")
    return decode_text(content, str(path))


def decode_text(content: bytes, source_name: str) -> str:
    """Decode UTF-8, -16 or -32, with any line ends. `source_name` names the file in messages."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{source_name}: line {line} is neither UTF-8 nor UTF-16; save it as UTF-8"
        ) from None


def read_json(path: Path, limit: int = MAX_BYTES) -> Any:
    return parse_json(read_text(path, limit), str(path))


def parse_json(text: str, source_name: str) -> Any:
    """Parse JSON that has no duplicate key and is nested at most MAX_DEPTH deep."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source_name}: duplicate key {key!r}")
        return mapping

    if not text or text.isspace():
        raise InputError(f"{source_name}: the file is empty")
    try:
        document = json.loads(text, object_pairs_hook=unique)
    except InputError:
        raise
    except ValueError as error:
        at = text[error.pos : error.pos + 20] if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{source_name}: not valid JSON: {error}" + (f", at {at!r}" if at else "")) from None
    except RecursionError:
        pass
    else:
        if _is_shallow(document):
            return document
    raise InputError(f"{source_name}: nested deeper than the limit of {MAX_DEPTH} levels")


def _is_shallow(document: Any) -> bool:
    level: list[Any] = [[document]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return not level
