"""`tcup data download` and `tcup data info`."""

from pathlib import Path
from typing import Annotated

import typer

from tcup.cli.options import Json
from tcup.cli.output import console, note, print_json


def download(
    name: Annotated[str, typer.Argument(help="multiwoz, dstc2, frames or demo.")],
    to: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Default: a folder in the cache.")] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch the same files from this folder on the web.")
    ] = None,
    json: Json = False,
) -> None:
    """Fetch a corpus, check it, and print the path to give to --data."""
    from tcup.api import data

    path = data.download(name, to, mirror=mirror, progress=True)
    if json:
        print_json(data.data_info(path))
    else:
        note("Give this path to --data:")
        print(path)


def info(
    path: Annotated[Path, typer.Argument(help="A corpus as downloaded: archive or folder.")],
    json: Json = False,
) -> None:
    """Read a corpus into the cache and describe it."""
    from tcup.api.data import data_info
    from tcup.cli.tables import shown, table

    summary = data_info(path)
    if json:
        print_json(summary)
        return
    splits = [[split, size["dialogues"], size["turns"]] for split, size in summary.pop("splits").items()]
    for key, value in summary.items():
        print(f"{key}: {shown(value)}")
    console().print(table("", ["split", "dialogues", "turns"], splits))
