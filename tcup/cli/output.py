"""Where a command's words go: results to stdout, progress to stderr."""

import json
import re
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def stdout_reserved() -> AbstractContextManager[Any]:
    """Send what a trainable prints to stderr, so that stdout holds only the result."""
    return redirect_stdout(sys.stderr)


def printable(text: str) -> str:
    """`text` with the characters that would steer a terminal written out."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def console(stderr: bool = False) -> "Console":
    """A console that prints users' text as it is, brackets included."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
