"""`tcup report`."""

from pathlib import Path
from typing import Annotated

import typer

from tcup.cli.options import DataPath, Json, TrainableOption
from tcup.cli.output import note, print_json, printable, stdout_reserved


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Sweeps and ablations.")],
    to: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also save each figure as PNG, SVG and PDF.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="SETTING", help="What to group the learning curves by.")
    ] = None,
    umap: Annotated[
        bool, typer.Option("--umap", help="Project the latents with UMAP, not PCA. Slower.")
    ] = False,
    evaluate: Annotated[
        bool, typer.Option(help="Run the knee, for its audit, latents and dialogues.")
    ] = True,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained page of figures and tables."""
    from tcup.api import report as api

    with stdout_reserved():
        result = api.report(
            folders,
            to,
            figures=figures,
            by=by,
            umap=umap,
            evaluate=evaluate,
            data=data,
            trainable=trainable,
            say=note,
        )
    for message in result["notes"]:
        note(printable(message))
    if as_json:
        print_json(result)
    else:
        print(printable("\n".join([*result["files"], *result["pdfs"], f"Report: {result['report']}"])))
