"""`tcup ui`, `sync` and `cluster check`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tcup.cli.options import Json, Overrides, SweepFolder, print_json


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
    from tcup.tracking.ui import show

    show(folder, host, port, print)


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
    from tcup.tracking import sync as tracking

    result = tracking.sync(folder, to, optuna)
    if json:
        print_json(result)
        return
    print(f"MLflow at {result['tracking_uri']} is up to date. Trials: {result['runs']}.")
    if optuna:
        print(f"Open the study with: optuna-dashboard {shlex.quote(result['optuna_storage'])}")


def check(
    file: Annotated[Path, typer.Argument(help="A config for Ray's cluster launcher.")],
    spec: Annotated[str | None, typer.Argument(help="A YAML file, or the name of a built-in space.")] = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Check a launcher config offline, and that SPEC fits on it."""
    from tcup.cluster.check import check_cluster

    result = check_cluster(file, spec, overrides or ())
    if json:
        print_json(result)
        return
    print(f"{file} passes the offline checks ({result['provider']}).")
    for kind in result["node_types"]:
        cpus, gpus = (
            "?" if name in kind["undeclared"] else f"{count:g}"
            for name, count in (("CPU", kind["cpus"]), ("GPU", kind["gpus"]))
        )
        print(f"  {kind['name']}: up to {kind['max_nodes']} × ({cpus} CPU, {gpus} GPU)")
    for stage in result["stages"]:
        fits = ", ".join(stage["fits"])
        packs = f" packs of up to {stage['pack']} trials" if stage["pack"] > 1 else ""
        room = f"up to {stage['at_once']}{packs} at once"
        verdict = f"fits on {fits}: {room}"
        if stage["at_once"] is None:
            verdict = f"may fit on {fits}: the config does not give every node's size"
        print(f"Stage {stage['name']} ({stage['request']}) {verdict}.")
