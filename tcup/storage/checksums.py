"""JSON that ends with a checksum of itself, so that a changed digit is noticed as well as a cut."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.storage.schema import FORMAT

E = TypeVar("E", bound=BaseModel)

MISSING = "is missing"
_LEAD = b',\n "checksum": "'
_END = b'"\n}'
_UNREADABLE = "is damaged, or was not written by tcup"


class Damaged(InputError):
    """What was stored is not as it was written. A file that merely cannot be read is not damaged."""

    def __init__(self, where: str, fault: str) -> None:
        super().__init__(where, fault)
        self.where, self.fault = where, fault

    def __str__(self) -> str:
        return f"{self.where} {self.fault}"


def dump_entry(entry: BaseModel) -> bytes:
    return _with_checksum(entry.model_dump_json(indent=1).encode())


def parse_entry(kind: type[E], content: bytes, where: str) -> E:
    """Raises Damaged. A file without a checksum is taken as it is."""
    if _as_written(content):
        with suppress(ValidationError):
            return kind.model_validate_json(content)
    document = _loaded(content, where)
    stated = document.pop("checksum", None) if isinstance(document, dict) else None
    try:
        entry = kind.model_validate(document)
    except ValidationError:
        raise Damaged(where, _UNREADABLE) from None
    _compare(stated, lambda: entry.model_dump_json(indent=1, exclude_unset=True).encode(), where)
    return entry


def parse_versioned(kind: type[E], content: bytes, where: str) -> E:
    """Read an entry that carries a format version. The newest is the one that `kind` writes."""
    field = kind.model_fields.get("format")
    newest = FORMAT if field is None or field.is_required() else field.default
    document = _loaded(content, where)
    found = document.get("format") if isinstance(document, dict) else None
    if not isinstance(found, int):
        raise Damaged(where, _UNREADABLE)
    if found > newest:
        raise InputError(
            f"{where}: written in format version {found} by a newer tcup"
            f"{'' if _as_written(content) else ', or damaged'}; this one reads up to version {newest}"
        )
    return parse_entry(kind, content, where)


def dump_json(document: Any) -> bytes:
    """Only an object has room for a checksum."""
    content = _spelt(document)
    return _with_checksum(content) if isinstance(document, dict) and document else content


def parse_json(content: bytes, where: str) -> Any:
    document = _loaded(content, where)
    if isinstance(document, dict) and (stated := document.pop("checksum", None)) and not _as_written(content):
        _compare(stated, lambda: _spelt(document), where)
    return document


def _spelt(document: Any) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode()


def _digest(body: bytes) -> bytes:
    return short_hash(body).encode()


def _with_checksum(content: bytes) -> bytes:
    body = content.removesuffix(b"\n}")
    return body + _LEAD + _digest(body) + _END


def _as_written(content: bytes) -> bool:
    body, found, rest = content.rpartition(_LEAD)
    return rest == _digest(body) + _END if found else b'"checksum"' not in content


def _loaded(content: bytes, where: str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise Damaged(where, _UNREADABLE) from None


def _compare(stated: Any, respelt: Callable[[], bytes], where: str) -> None:
    """An editor or git may have changed the spacing or the line ends, which does no harm."""
    if stated is not None and stated != _digest(respelt().removesuffix(b"\n}")).decode():
        raise Damaged(where, "is damaged: it does not match its checksum")
