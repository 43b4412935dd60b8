"""`tcup evaluate`, `compare` and `chat`."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tcup
from tcup.cli.options import (
    Caption,
    Columns,
    DataPath,
    Json,
    Label,
    References,
    SplitName,
    SplitOption,
    TrainableOption,
    names_in,
    note,
    print_json,
    printable,
    show,
    stdout_reserved,
)

if TYPE_CHECKING:
    from tcup.protocol.trainable import Chat

Inputs = Annotated[
    str | None,
    typer.Option(
        help="What a checkpoint is given: gold labels, or only its own predictions.",
        metavar="gold|own",
        show_default="own for a whole system, else gold",
    ),
]


def evaluate(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder or URI.")],
    data: DataPath = None,
    split: SplitOption = SplitName.test,
    references: References = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the responses here.")
    ] = None,
    failures: Annotated[bool, typer.Option("--failures", help="List the failed dialogues.")] = False,
    inputs: Inputs = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint."""
    if predictions == Path("/dev/stdout"):  # That name leads to stderr by now.
        predictions = Path(f"/dev/fd/{sys.stdout.fileno()}")
    with stdout_reserved():
        result = tcup.evaluate(
            checkpoint,
            data=data,
            split=split.value,
            references=references,
            predictions=predictions,
            failures=failures,
            trainable=trainable,
            inputs=inputs,
        )
    if as_json:
        print_json(result)
    else:
        _show(result)


def _show(result: Mapping[str, Any]) -> None:
    from tcup.analysis.tables import audit_table
    from tcup.cli.tables import print_rows, scores_title

    for dialogue in result.get("failures", []):
        show(f"{dialogue['id']}: {'; '.join(dialogue['failures'])}")
        for turn in dialogue["turns"]:
            for speaker, text in turn.items():
                show(f"  {speaker:>9}: {text}")
        print()
    scores = {name: value for name, value in result.items() if type(value) in (int, float, type(None))}
    split, audit = result["split"], result.get("audit")
    title = scores_title(result["data"], split, result["demo"], scores.pop("data_share"))
    print_rows(title, audit_table({"checkpoint": scores}, audit, split))
    for key, label in (("inputs", "Inputs"), ("trained_on", "Trained on another corpus")):
        if key in result:
            show(f"{label}: {result[key]}")
    if result.get("success_from") not in ("goals", None):
        show(f"Success is judged by the dialogues' {result['success_from']}.")
    for name, cause in result.get("unmeasured", {}).items():
        show(f"This corpus gives no {name}, as {cause}.")
    if audit and audit["flags"]:
        show(f"Flagged: {' '.join(audit['flags'])}")


_LISTED = 5


def compare(
    checkpoints: Annotated[
        list[str], typer.Argument(metavar="A B...", help="Checkpoints or exports. The first is the baseline.")
    ],
    split: SplitOption = SplitName.test,
    to: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Export the tables: .tex, .md or .json.")
    ] = None,
    examples: Annotated[
        int, typer.Option(min=0, metavar="N", help="Show the turns of N dialogues that only one solves.")
    ] = 0,
    columns: Columns = None,
    caption: Caption = None,
    label: Label = None,
    data: DataPath = None,
    references: References = None,
    inputs: Inputs = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Set checkpoints side by side, with paired intervals."""
    from tcup.analysis.tables import system_tables
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = tcup.compare(
            checkpoints,
            split=split.value,
            to=to or (),
            examples=examples,
            columns=names_in(columns),
            caption=caption,
            label=label,
            data=data,
            references=references,
            inputs=inputs,
            trainable=trainable,
        )
    if as_json:
        return print_json(result)
    for table in system_tables(result):
        print_table(table)
    base = result["baseline"]
    for system in result["systems"]:
        _show_dialogues(system["solves"], system["name"], base, examples)
        _show_dialogues(system["fails"], base, system["name"], examples)
        for flag in system["flags"] or ():
            show(f"{system['name']} is flagged: {flag}")
    return None


def _show_dialogues(
    dialogues: Sequence[Mapping[str, Any]] | None, solver: str, other: str, examples: int
) -> None:
    if not dialogues:
        return
    shown = dialogues[: max(examples, _LISTED)]
    lines = [f"Solved by {solver} and failed by {other}:"]
    for dialogue in shown:
        lines.append(f"  {dialogue['id']}: {'; '.join(dialogue['failures'])}")
        for solved, failed in zip(dialogue.get("solved", ()), dialogue.get("failed", ()), strict=False):
            lines.append(f"    user: {solved['user']}")
            lines += [f"      {solver}: {solved['response']}", f"      {other}: {failed['response']}"]
    if more := len(dialogues) - len(shown):
        lines.append(f"  and {more:,} more; --json has all")
    print(printable("\n".join(lines)), end="\n\n")


_COMMANDS = "/state shows what lies behind the last answer, /restart starts again, /quit leaves."


def chat(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder or URI.")],
    data: Annotated[Path | None, typer.Option(help="Take the database from this corpus.")] = None,
    explain: Annotated[
        bool, typer.Option("--show", help="Show what lies behind each answer, such as the state.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Talk to a checkpoint, in the terminal or through a pipe: one line for each turn."""
    from tcup.analysis.evaluate import start_conversation

    with stdout_reserved():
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
            with stdout_reserved():
                answer = conversation.reply(line)
            turns.append({"user": line, **answer})
            say(f"{answer['response']}\n{_explanation(conversation)}" if explain else answer["response"])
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
