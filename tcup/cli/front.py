"""`tcup pareto`, `pick` and `blend`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import tcup
from tcup.cli.options import (
    Address,
    AllowChangedCode,
    Caption,
    Columns,
    DataPath,
    Json,
    Label,
    References,
    SweepFolder,
    TrainableOption,
    console,
    names_in,
    print_json,
    show,
    stdout_reserved,
)
from tcup.errors import InputError

_ROWS, _OTHER_ROWS = 200, 10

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
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SETTING", help="What gives a picture's colours. A second one gives its markers."
        ),
    ] = None,
    columns: Columns = None,
    caption: Caption = None,
    label: Label = None,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Show the Pareto front of one or more sweeps, with intervals and ties."""
    with stdout_reserved():
        result = tcup.pareto(
            folder,
            objectives=_objectives(objectives),
            to=to or (),
            evaluate=evaluate,
            by=by or (),
            columns=names_in(columns),
            caption=caption,
            label=label,
            data=data,
            trainable=trainable,
        )
    if as_json:
        print_json(result)
    else:
        _show_front(result, evaluate)


def _show_front(result: Mapping[str, Any], evaluated: bool) -> None:
    from tcup.analysis.tables import front_tables, points_table
    from tcup.cli.tables import print_table

    for key, title in (
        ("dropped", "Off the front, as their weights were dropped"),
        ("flagged", "Off the front, as they are flagged"),
    ):
        if result[key]:
            print_table(points_table(title, result, key, _OTHER_ROWS))
    points = result["front"]
    if not points:
        print("No checkpoint reports every objective yet.")
        return
    for table in front_tables(result, _ROWS):
        print_table(table)
    if len(result["objectives"]) > 1:
        _plot(result)
    resampled = [n for n in result["objectives"] if any(n in (each["intervals"] or ()) for each in points)]
    if resampled:
        print("Brackets: 95% intervals from a bootstrap over dialogues.")
        show(f"Ties: the points that it cannot tell apart on {' or '.join(resampled)}.")
    if not evaluated and result["reports_on"] == "validation" and not all(p["intervals"] for p in points):
        print("Where intervals are missing, --evaluate computes them if the trainable can.")
    for place, entry in enumerate(points[:_ROWS], 1):
        if entry["flags"]:
            show(f"#{place} is flagged: {' '.join(entry['flags'])}")
    reference = ", ".join(f"{name}={value:.6g}" for name, value in result["reference"].items())
    show(f"Hypervolume: {result['hypervolume']:.6g}, measured from {reference}")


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
        str | None, typer.Option(metavar="METRIC[=max|min]", help="What to be best at. [default: the knee]")
    ] = None,
    point: Annotated[
        str | None, typer.Option(metavar="N", help="A row of `tcup pareto`, or a name that the report gives.")
    ] = None,
    allow_flagged: Annotated[
        bool, typer.Option("--allow-flagged", help="Accept what the audit flags.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace another sweep's export.")] = False,
    confirm: Annotated[
        int, typer.Option(min=0, metavar="SEEDS", help="Train it again with fresh seeds.")
    ] = 0,
    model: Annotated[
        str | None, typer.Option("--register", metavar="NAME[@ALIAS]", help="Store it as an MLflow model.")
    ] = None,
    data: DataPath = None,
    references: References = None,
    trainable: TrainableOption = None,
    address: Address = None,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
) -> None:
    """Export one checkpoint of the front, and score it on the test split."""
    from tcup.cli.progress import progress_listener

    with stdout_reserved():
        result = tcup.pick(
            folder,
            to,
            objectives=_objectives(objectives),
            at_least=_bounds("--at-least", at_least),
            at_most=_bounds("--at-most", at_most),
            best=best,
            point=point,
            allow_flagged=allow_flagged,
            force=force,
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
    if result["confirmation"] and result["confirmation"]["problems"]:
        raise typer.Exit(1)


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
    bounds: dict[str, float] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            bound = float(value.strip().removesuffix("%"))
        except ValueError:
            bound = math.nan
        if not name or not math.isfinite(bound):
            raise InputError(f"{option} {text}: write it as METRIC=NUMBER, like bleu=15")
        if bounds.setdefault(name.strip(), bound) != bound:
            raise InputError(f"{option}: {name!r} is given twice")
    return bounds


def _show_pick(result: Mapping[str, Any]) -> None:
    from tcup.analysis.tables import audit_table, confirmation_tables
    from tcup.cli.tables import print_rows, print_table, scores_title

    def named(entry: Mapping[str, Any]) -> str:
        return f"trial {entry['trial']}, {entry['stage']} step {entry['step']}"

    for entry in result["passed_over"][:_OTHER_ROWS]:
        show(f"Passed over {named(entry)}: {' '.join(entry['flags'])}")
    audit = result["audit"]
    what = "audit on validation" if audit else "scores"
    title = scores_title(f"Picked {named(result)}", what, result["demo"], result["data_share"])
    print_rows(
        title, audit_table({split: result[split] for split in ("validation", "test") if result[split]}, audit)
    )
    if audit and audit["flags"]:
        show(f"Flagged: {' '.join(audit['flags'])}")
    if result["over_seeds"]:
        show(f"It was chosen by the mean of its settings over {result['over_seeds']['seeds']} seeds.")
    if result["confirmation"]:
        for table in confirmation_tables(result):
            print_table(table)
    show(f"From: {result['folder']}")
    show(f"Checkpoint: {result['checkpoint']}")
    if model := result["registered"]:
        show(f"Model: {model['model_uri']} (version {model['version']}) in {model['registry_uri']}")


def blend(
    folder: SweepFolder,
    pairs: Annotated[int, typer.Option(min=1, help="How many gaps to fill, widest first.")] = 32,
    between: Annotated[int, typer.Option(min=1, help="Blends to try in each gap.")] = 3,
    data: DataPath = None,
    trainable: TrainableOption = None,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
) -> None:
    """Fill the front without training, by averaging its checkpoints."""
    from tcup.analysis.tables import points_table
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = tcup.blend(
            folder,
            pairs=pairs,
            between=between,
            data=data,
            trainable=trainable,
            allow_changed_code=allow_changed_code,
        )
    if as_json:
        return print_json(result)
    if result["blends"]:
        print_table(points_table("Blends on the front", result, "blends", _ROWS))
    kept, points = len(result["blends"]), len(result["front"])
    return print(f"Blends scored: {result['scored']}. Blends on the front: {kept} of its {points} points.")
