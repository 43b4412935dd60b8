"""Checks JSON against the layout that its reader expects."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from tcup.errors import InputError


@contextmanager
def naming_the_key(origin: str) -> Iterator[None]:
    """Turns pydantic's refusal of the document `origin` into a message."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise InputError(f"{origin}: cut off or not valid JSON: {first['ctx']['error']}") from None
        key = ".".join(map(str, first["loc"])) or "the top level"
        raise InputError(f"{origin}: {key}: {first['msg'][0].lower()}{first['msg'][1:]}") from None
