"""`tcup ui` and `tcup sync`."""

import shlex
from typing import Annotated

import typer

from tcup.cli.options import Json, SweepFolder
from tcup.cli.output import note, print_json


def ui(
    folder: SweepFolder,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 5000, or a free one if that is taken.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. The pages have no login.")
    ] = "127.0.0.1",
) -> None:
    """Serve MLflow's UI on a sweep."""
    from tcup.api.tracking import show

    show(folder, host, port, print, note)


def sync(
    folder: SweepFolder,
    to: Annotated[
        str | None, typer.Option(metavar="URI", help="Copy it to this tracking server or database instead.")
    ] = None,
    optuna: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also export the study to an SQLite file, for optuna-dashboard."),
    ] = None,
    json: Json = False,
) -> None:
    """Rebuild a sweep's MLflow mirror from its folder."""
    from tcup.api import tracking

    result = tracking.sync(folder, to, optuna)
    if json:
        print_json(result)
        return
    print(f"MLflow at {result['tracking_uri']} is up to date. Trials: {result['runs']}.")
    if optuna:
        print(f"Open the study with: optuna-dashboard {shlex.quote(result['optuna_storage'])}")
