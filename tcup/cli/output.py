"""Where a command's words go: results to stdout, progress to stderr."""

import json
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def console(stderr: bool = False) -> "Console":
    """A console that prints users' text as it is, brackets included."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
