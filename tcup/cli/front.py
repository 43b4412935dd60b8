"""`tcup pareto`, `pick` and `blend`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import tcup
from tcup.cli.options import (
    AllowChangedCode,
    DataPath,
    Json,
    References,
    SweepFolder,
    TrainableOption,
    console,
    print_json,
    printable,
    stdout_reserved,
)
from tcup.errors import InputError

_ROWS, _DROPPED_ROWS = 200, 10

Folders = Annotated[
    list[str], typer.Argument(metavar="DIR...", help="Folders or URIs of sweeps that used the same data.")
]
Objectives = Annotated[
    list[str] | None,
    typer.Option(
        "--objectives", metavar="METRIC=max|min,...", help="What to judge by. [default: the sweep's]"
    ),
]


def pareto(
    folder: Folders,
    to: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Export it: .csv, .json, .tex, .md, .png, .svg or .pdf."),
    ] = None,
    objectives: Objectives = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Audit each point, and add missing intervals.")
    ] = False,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Show the Pareto front of one or more sweeps, with intervals and ties."""
    from tcup.analysis import front
    from tcup.analysis.tables import dropped_table, front_tables
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = front.pareto(
            folder,
            objectives=_objectives(objectives),
            to=to or (),
            evaluate=evaluate,
            data=data,
            trainable=trainable,
        )
    if as_json:
        return print_json(result)
    points = result["front"]
    if result["dropped"]:
        print_table(dropped_table(result, _DROPPED_ROWS))
    if not points:
        return print("No checkpoint reports every objective yet.")
    for table in front_tables(result, _ROWS):
        print_table(table)
    if len(points) > _ROWS:
        print(f"The front has {len(points):,} points; --json and --to have all.")
    if len(result["objectives"]) > 1:
        _plot(result)
    resampled = [
        name for name in result["objectives"] if any(name in (each["intervals"] or ()) for each in points)
    ]
    if resampled:
        print("Brackets: 95% intervals from a bootstrap over dialogues.")
        print(printable(f"Ties: the points that it cannot tell apart on {' or '.join(resampled)}."))
    if (
        not evaluate
        and result["reports_on"] == "validation"
        and not all(entry["intervals"] for entry in points)
    ):
        print("Where intervals are missing, --evaluate computes them if the trainable can.")
    for place, entry in enumerate(points, 1):
        if entry["flags"]:
            print(printable(f"#{place} is flagged: {' '.join(entry['flags'])}"))
    origin = ", ".join(f"{name}={value:.6g}" for name, value in result["reference"].items())
    return print(printable(f"Hypervolume: {result['hypervolume']:.6g}, measured from {origin}"))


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
    folder: Folders,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to put the checkpoint.")],
    objectives: Objectives = None,
    at_least: Annotated[list[str] | None, typer.Option(metavar="METRIC=VALUE", help="A floor.")] = None,
    at_most: Annotated[list[str] | None, typer.Option(metavar="METRIC=VALUE", help="A ceiling.")] = None,
    best: Annotated[
        str | None, typer.Option(metavar="METRIC", help="What to be best at. [default: the knee]")
    ] = None,
    allow_flagged: Annotated[
        bool, typer.Option("--allow-flagged", help="Accept what the audit flags.")
    ] = False,
    confirm: Annotated[
        int, typer.Option(min=0, metavar="SEEDS", help="Train it again with fresh seeds.")
    ] = 0,
    model: Annotated[
        str | None, typer.Option("--register", metavar="NAME[@ALIAS]", help="Store it as an MLflow model.")
    ] = None,
    data: DataPath = None,
    references: References = None,
    trainable: TrainableOption = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster for --confirm.")] = None,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
) -> None:
    """Export one checkpoint of the front, and score it on the test split."""
    from tcup import picking
    from tcup.cli.progress import progress_listener

    with stdout_reserved():
        result = picking.pick(
            folder,
            to,
            objectives=_objectives(objectives),
            at_least=_bounds("--at-least", at_least),
            at_most=_bounds("--at-most", at_most),
            best=best,
            allow_flagged=allow_flagged,
            confirm=confirm,
            register=model,
            data=data,
            references=references,
            trainable=trainable,
            address=address,
            listeners=[progress_listener()],
            allow_changed_code=allow_changed_code,
        )
    if as_json:
        print_json(result)
    else:
        _show_pick(result)


def _objectives(texts: list[str] | None) -> dict[str, str] | None:
    if texts is None:
        return None
    objectives: dict[str, str] = {}
    for text in filter(str.strip, ",".join(texts).split(",")):
        name, _, direction = map(str.strip, text.rpartition("="))
        if not name:
            raise InputError(
                f"--objectives {text}: write each as METRIC=max or METRIC=min, with commas between"
            )
        if objectives.setdefault(name, direction) != direction:
            raise InputError(f"--objectives: {name!r} is given twice")
    return objectives


def _bounds(option: str, texts: list[str] | None) -> dict[str, float]:
    bounds = {}
    for text in texts or ():
        name, _, value = text.partition("=")
        try:
            bound = float(value.strip().removesuffix("%"))
        except ValueError:
            bound = math.nan
        if not math.isfinite(bound):
            raise InputError(f"{option} {text}: write it as METRIC=NUMBER, like bleu=15")
        bounds[name.strip()] = bound
    return bounds


def _show_pick(result: Mapping[str, Any]) -> None:
    from tcup.analysis.tables import audit_table, confirmation_tables
    from tcup.cli.tables import print_rows, print_table, scores_title

    def named(entry: Mapping[str, Any]) -> str:
        return f"trial {entry['trial']}, {entry['stage']} step {entry['step']}"

    for entry in result["passed_over"]:
        print(printable(f"Passed over {named(entry)}: {' '.join(entry['flags'])}"))
    audit = result["audit"]
    title = scores_title(
        f"Picked {named(result)}", "audit on validation" if audit else "scores", result["demo"]
    )
    print_rows(title, audit_table({split: result[split] for split in ("validation", "test")}, audit))
    for flag in audit["flags"] if audit else ():
        print(printable(f"Flagged: {flag}"))
    for table in confirmation_tables(result) if result["confirmation"] else ():
        print_table(table)
    for warning in result["confirmation"]["warnings"] if result["confirmation"] else ():
        print(warning)
    print(printable(f"From: {result['folder']}"))
    print(printable(f"Checkpoint: {result['checkpoint']}"))
    if model := result["registered"]:
        print(
            printable(f"Model: {model['model_uri']} (version {model['version']}) in {model['registry_uri']}")
        )


def blend(
    folder: SweepFolder,
    pairs: Annotated[int, typer.Option(min=1, help="How many gaps to fill, widest first.")] = 32,
    between: Annotated[int, typer.Option(min=1, help="Blends to try in each gap.")] = 3,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Fill the front without training, by averaging its checkpoints."""
    from tcup.analysis.tables import blend_table
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = tcup.blend(folder, pairs=pairs, between=between, data=data, trainable=trainable)
    if as_json:
        return print_json(result)
    if result["blends"]:
        print_table(blend_table(result))
    kept, points = len(result["blends"]), len(result["front"])
    return print(f"Blends scored: {result['scored']}. Blends on the front: {kept} of its {points} points.")
