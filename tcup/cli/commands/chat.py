"""`tcup chat`."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tcup.cli.options import Json
from tcup.cli.output import note, print_json, printable

if TYPE_CHECKING:
    from tcup.protocol.trainable import Chat

_COMMANDS = "/state shows what lies behind the last answer, /restart starts again, /quit leaves."


def chat(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder or URI.")],
    data: Annotated[Path | None, typer.Option(help="Take the database from this corpus.")] = None,
    show: Annotated[
        bool, typer.Option("--show", help="Show what lies behind each answer, such as the state.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Talk to a checkpoint, in the terminal or through a pipe: one line for each turn."""
    from tcup.api.chat import start_conversation

    conversation = start_conversation(checkpoint, data)
    at_terminal = sys.stdin.isatty()
    stream = sys.stderr if as_json else sys.stdout

    def say(text: str) -> None:
        print(printable(text), file=stream, flush=True)

    # Through a pipe, stdout holds one line for each turn and nothing unasked.
    if at_terminal:
        note(_COMMANDS)
        say(conversation.greeting)
    turns = []
    for line in map(str.strip, _typed() if at_terminal else _piped()):
        if not line and not getattr(conversation, "answers_blank_lines", False):
            continue
        if line.lower() in ("/quit", "/exit"):
            break
        if line.lower() == "/restart":
            conversation.restart()
            note(printable(conversation.greeting))
        elif line.lower() in ("/state", "/acts"):
            say(_explanation(conversation))
        elif line.startswith("/"):
            note(_COMMANDS)
        else:
            answer = conversation.reply(line)
            turns.append({"user": line, **answer})
            say(f"{answer['response']}\n{_explanation(conversation)}" if show else answer["response"])
    if as_json:
        print_json({"turns": turns})


def _explanation(conversation: "Chat") -> str:
    return "\n".join(f"  {name}: {text}" for name, text in conversation.explain().items())


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (gives `input` line editing and a history)
    with suppress(EOFError):
        while True:
            if not sys.stdout.isatty():
                print("> ", end="", file=sys.stderr, flush=True)
            yield input("> " if sys.stdout.isatty() else "")


def _piped() -> Iterator[str]:
    """Lines as they arrive, so that another program can wait for each answer."""
    from json import detect_encoding

    assert isinstance(sys.stdin.buffer, io.BufferedReader)
    encoding = detect_encoding(sys.stdin.buffer.peek(4))
    return io.TextIOWrapper(sys.stdin.buffer, encoding=encoding, errors="replace")
