"""`tcup cluster check`."""

from pathlib import Path
from typing import Annotated

import typer

from tcup.cli.options import Json, Overrides
from tcup.cli.output import note, print_json


def check(
    file: Annotated[Path, typer.Argument(help="A config for Ray's cluster launcher.")],
    spec: Annotated[str | None, typer.Argument(help="A YAML file, or the name of a built-in space.")] = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Check a launcher config offline, and that SPEC fits on it."""
    from tcup.api.cluster import check_cluster

    result = check_cluster(file, spec, overrides or ())
    if json:
        print_json(result)
        return
    print(f"{file} passes the offline checks ({result['provider']}).")
    for kind in result["node_types"]:
        print(f"  {kind['name']}: up to {kind['max_nodes']} × ({kind['cpus']:g} CPU, {kind['gpus']:g} GPU)")
    for stage in result["stages"]:
        fits = ", ".join(stage["fits"])
        packs = f" packs of up to {stage['pack']} trials" if stage["pack"] > 1 else ""
        room = f"up to {stage['at_once']}{packs} at once"
        print(f"Stage {stage['name']} ({stage['request']}) fits on {fits}: {room}.")
    for warning in result["warnings"]:
        note(f"warning: {warning}")
