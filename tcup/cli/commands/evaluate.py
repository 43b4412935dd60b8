"""`tcup evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tcup.cli.options import DataPath, Json, References, SplitName, SplitOption, TrainableOption
from tcup.cli.output import console, print_json, printable, stdout_reserved


def evaluate(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder or URI.")],
    data: DataPath = None,
    split: SplitOption = SplitName.test,
    references: References = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the responses here.")
    ] = None,
    failures: Annotated[bool, typer.Option("--failures", help="List the failed dialogues.")] = False,
    inputs: Annotated[
        str | None,
        typer.Option(
            help="What the checkpoint is given: gold labels, or only its own predictions.",
            metavar="gold|own",
            show_default="own for a whole system, else gold",
        ),
    ] = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint."""
    from tcup.api import checkpoints

    with stdout_reserved():
        result = checkpoints.evaluate(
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
    from tcup.cli.tables import scores_table, scores_title

    for dialogue in result.get("failures", []):
        print(printable(f"{dialogue['id']}: {'; '.join(dialogue['failures'])}"))
        for turn in dialogue["turns"]:
            for speaker, text in turn.items():
                print(printable(f"  {speaker:>9}: {text}"))
        print()
    scores = {name: value for name, value in result.items() if type(value) in (int, float, type(None))}
    audit = result.get("audit", {"measures": {}, "flags": [], "references": {}})
    columns = {"checkpoint": scores | audit["measures"], **audit["references"]}
    console().print(scores_table(scores_title(result["data"], result["split"], result["demo"]), columns))
    if "inputs" in result:
        print(printable(f"Inputs: {result['inputs']}"))
    for flag in audit["flags"]:
        print(printable(f"Flagged: {flag}"))
