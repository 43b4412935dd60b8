"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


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
Revise = Annotated[bool, typer.Option("--revise", help="Go on in the same folder with a changed spec.")]
