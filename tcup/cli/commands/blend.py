"""`tcup blend`."""

from typing import Annotated

import typer

from tcup.cli.options import DataPath, Json, SweepFolder, TrainableOption
from tcup.cli.output import note, print_json, stdout_reserved


def blend(
    folder: SweepFolder,
    pairs: Annotated[int, typer.Option(min=1, help="How many gaps to fill, widest first.")] = 32,
    between: Annotated[int, typer.Option(min=1, help="Blends to try in each gap.")] = 3,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Fill the front without training, by averaging its checkpoints."""
    from tcup.analysis.sheets import blend_table
    from tcup.api import blend as api
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = api.blend(folder, pairs=pairs, between=between, data=data, trainable=trainable, say=note)
    if as_json:
        return print_json(result)
    if result["blends"]:
        print_table(blend_table(result))
    kept, points = len(result["blends"]), len(result["front"])
    return print(f"Blends scored: {result['scored']}. Blends on the front: {kept} of its {points} points.")
