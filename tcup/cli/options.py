"""What the commands share: their options, and where their output goes."""

import re
import sys
from contextlib import AbstractContextManager, redirect_stdout, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tcup.analysis.formats import to_json

if TYPE_CHECKING:
    from rich.console import Console


class SplitName(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
DataPath = Annotated[Path | None, typer.Option("--data", help="The corpus as downloaded: archive or folder.")]
SplitOption = Annotated[SplitName, typer.Option("--split", help="The split to use.")]
References = Annotated[
    Path | None, typer.Option("--references", help="BLEU references: JSON, a list of responses per dialogue.")
]
Spec = Annotated[str, typer.Argument(help="A YAML file, or the name of a built-in space.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a value of the spec.")
]
SweepFolder = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's folder or URI.")]
Reuse = Annotated[
    list[str] | None, typer.Option("--reuse", metavar="DIR", help="Take finished stages from another sweep.")
]
TrainableOption = Annotated[
    str | None,
    typer.Option("--trainable", metavar="MODULE:NAME", help="The trainable, if it is not an installed one."),
]
Out = Annotated[str, typer.Option(metavar="DIR", help="A folder or an s3:// URI.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to train on: auto or HOST:PORT.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed stages again.")]
Revise = Annotated[bool, typer.Option("--revise", help="Go on in the same folder with a changed spec.")]
AllowChangedCode = Annotated[
    bool, typer.Option("--allow-changed-code", help="Go on although the trainable's code has changed.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="NAME,...", help="The columns of a table that --to writes.")
]
Caption = Annotated[str | None, typer.Option(metavar="TEXT", help="The caption of that table.")]
Label = Annotated[str | None, typer.Option(metavar="NAME", help="Its label in LaTeX.")]


def names_in(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def print_json(document: Any) -> None:
    print(to_json(document))


def note(message: str) -> None:
    with suppress(OSError):  # A log on a full disk should not end a sweep.
        print(message, file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print a line of the result, which may hold users' text."""
    print(printable(text))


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
