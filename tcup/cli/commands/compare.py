"""`tcup compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tcup.cli.options import DataPath, Json, References, SplitName, SplitOption, TrainableOption
from tcup.cli.output import note, print_json, printable, stdout_reserved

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
    data: DataPath = None,
    references: References = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Set checkpoints side by side, with paired intervals."""
    from tcup.analysis.sheets import system_tables
    from tcup.api import compare as api
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = api.compare(
            checkpoints,
            split=split.value,
            to=to or (),
            examples=examples,
            data=data,
            references=references,
            trainable=trainable,
            say=note,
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
            print(printable(f"{system['name']} is flagged: {flag}"))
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
