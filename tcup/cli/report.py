"""`tcup report` and `tcup latents`."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import tcup
from tcup.cli.options import (
    DataPath,
    Json,
    SplitName,
    SplitOption,
    TrainableOption,
    note,
    print_json,
    printable,
    stdout_reserved,
)
from tcup.errors import InputError


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Sweeps and ablations.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE.html", help="The page to write.")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Serve the page on 127.0.0.1, and keep it current until Ctrl-C.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --watch. With 0, any free one.")] = 0,
    figures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also save each figure: PNG, SVG, PDF and CSV.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="SETTING", help="What to group curves and fronts by.")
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
    if watch:
        from tcup import watching

        if figures or umap:
            raise InputError("--watch: cannot go with --figures or --umap; run a report for those")
        stdout = sys.stdout

        def announce(address: str) -> None:
            print(json.dumps({"url": address}) if as_json else address, file=stdout, flush=True)

        with stdout_reserved(), suppress(KeyboardInterrupt):
            watching.watch(folders, announce, to, port, by, data, trainable)
        return
    if to is None:
        raise InputError("name the page to write with --to FILE.html, or serve it with --watch")
    with stdout_reserved():
        result = tcup.report(
            folders,
            to,
            figures=figures,
            by=by,
            umap=umap,
            evaluate=evaluate,
            data=data,
            trainable=trainable,
        )
    for message in result["notes"]:
        note(printable(message))
    if as_json:
        print_json(result)
    else:
        print(printable("\n".join([*result["files"], f"Report: {result['report']}"])))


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
    from tcup.cli.tables import print_rows, scores_title

    with stdout_reserved():
        result = tcup.latents(
            checkpoint,
            data=data,
            split=split.value,
            to=to,
            beside=beside or (),
            trainable=trainable,
        )
    if as_json:
        return print_json(result)
    measured = [each for each in (result["before"], result, *result["beside"]) if each]
    rows = []
    for place, each in enumerate(measured, 1):
        row = {"#": place, "checkpoint": f"{each['stage']} step {each['step']}", **each["calinski_harabasz"]}
        if any(other["data_share"] < 1 for other in measured):
            row["trained on"] = f"{100 * each['data_share']:g}%"
        rows.append(row)
    print_rows(
        scores_title("Caliński-Harabasz scores", result["split"], result["demo"], result["data_share"]), rows
    )
    return print(printable("\n".join(result["plots"])) or "Pass --to FOLDER for UMAP plots.")
