"""`tcup latents`."""

from pathlib import Path
from typing import Annotated

import typer

from tcup.cli.options import DataPath, Json, SplitName, SplitOption, TrainableOption
from tcup.cli.output import note, print_json, printable, stdout_reserved


def latents(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder or URI.")],
    data: DataPath = None,
    split: SplitOption = SplitName.validation,
    to: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write UMAP plots here.")] = None,
    beside: Annotated[
        list[str] | None, typer.Option(metavar="CHECKPOINT", help="Another to compare it with.")
    ] = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Score how a checkpoint's latent actions cluster, and plot them."""
    from tcup.api import latents as api
    from tcup.cli.tables import print_rows, scores_title

    with stdout_reserved():
        result = api.latents(
            checkpoint,
            data=data,
            split=split.value,
            to=to,
            beside=beside or (),
            trainable=trainable,
            say=note,
        )
    if as_json:
        return print_json(result)
    rows = [
        {"#": place, "checkpoint": f"{each['stage']} step {each['step']}", **each["calinski_harabasz"]}
        for place, each in enumerate(filter(None, [result["before"], result, *result["beside"]]), 1)
    ]
    print_rows(scores_title("Caliński-Harabasz scores", result["split"], result["demo"]), rows)
    return print(printable("\n".join(result["plots"] + result["pdfs"])) or "Pass --to FOLDER for UMAP plots.")
