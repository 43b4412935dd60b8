"""`tcup pareto` and `pick`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tcup.cli.options import DataPath, Json, SweepFolder, TrainableOption
from tcup.cli.output import console, print_json, stdout_reserved
from tcup.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(pareto)
    app.command()(pick)


def pareto(folder: SweepFolder, as_json: Json = False) -> None:
    """Show a sweep's Pareto front."""
    from tcup.api import front
    from tcup.cli.tables import front_table

    result = front.pareto(folder)
    if as_json:
        return print_json(result)
    console().print(front_table(result["front"], result["objectives"], result["demo"]), "")
    if result["front"] and len(result["objectives"]) > 1:
        _plot(result)
    return print(f"Hypervolume: {result['hypervolume']:.6g}")


def _plot(result: Mapping[str, Any]) -> None:
    import plotext
    from rich.text import Text

    up, across = list(result["objectives"])[:2]
    screen = console()
    figure = plotext.figure
    figure.clear()
    figure.plot_size(min(screen.width, 80), 18)
    points = [[entry["metrics"][name] for entry in result["front"]] for name in (across, up)]
    figure.draw(figure.signal(*points, marker="o"))
    figure.label(across, "x")
    figure.label(up, "y")
    screen.print(Text(Text.from_ansi(str(figure.build())).plain), crop=True, no_wrap=True)


def pick(
    folder: SweepFolder,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to put the checkpoint.")],
    at_least: Annotated[list[str] | None, typer.Option(metavar="METRIC=VALUE", help="A floor.")] = None,
    best: Annotated[str | None, typer.Option(metavar="METRIC", help="The metric to be best at.")] = None,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Export one checkpoint of the front, and score it on the test split."""
    from tcup.api import front
    from tcup.cli.tables import scores_table, scores_title

    floors = dict(map(_floor, at_least or ()))
    with stdout_reserved():
        result = front.pick(folder, to, at_least=floors, best=best, data=data, trainable=trainable)
    if as_json:
        return print_json(result)
    title = scores_title(
        f"Trial {result['trial']}", f"{result['stage']} step {result['step']}", result["demo"]
    )
    console().print(scores_table(title, {split: result[split] for split in ("validation", "test")}))
    return print(f"\nCheckpoint: {result['checkpoint']}")


def _floor(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise InputError(f"--at-least {text}: write it as METRIC=NUMBER, like bleu=15") from None
