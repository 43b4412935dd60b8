"""`tcup pareto` and `pick`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tcup.cli.options import DataPath, Json, References, SweepFolder, TrainableOption
from tcup.cli.output import console, note, print_json, printable, stdout_reserved
from tcup.errors import InputError

_ROWS = 200


def pareto(
    folder: SweepFolder,
    to: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Export it: .csv, .json, .png, .svg or .pdf.")
    ] = None,
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Audit each point, and add missing intervals.")
    ] = False,
    data: DataPath = None,
    trainable: TrainableOption = None,
    as_json: Json = False,
) -> None:
    """Show a sweep's Pareto front, with intervals and ties."""
    from tcup.analysis.sheets import front_table
    from tcup.api import front
    from tcup.cli.tables import print_rows, scores_title

    with stdout_reserved():
        result = front.pareto(
            folder, to=to or (), evaluate=evaluate, data=data, trainable=trainable, say=note
        )
    if as_json:
        return print_json(result)
    points = result["front"]
    if not points:
        return print("No checkpoint reports every objective yet.")
    what = (
        "Pareto front" if len(points) <= _ROWS else f"The first {_ROWS} points of the front; --json has all"
    )
    rows = front_table(result)[:_ROWS]
    # A table of their own leaves the figures room on a narrow terminal.
    parameters = [{"#": row["#"], "parameters": row.pop("parameters")} for row in rows]
    print_rows(scores_title(what, result["reports_on"], result["demo"]), rows)
    if any(entry["params"] for entry in points):
        print_rows("", parameters)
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
    folder: SweepFolder,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to put the checkpoint.")],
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
    as_json: Json = False,
) -> None:
    """Export one checkpoint of the front, and score it on the test split."""
    from tcup.api import picking
    from tcup.cli.progress import progress_listener

    with stdout_reserved():
        result = picking.pick(
            folder,
            to,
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
            say=note,
        )
    if as_json:
        print_json(result)
    else:
        _show_pick(result)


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
    from tcup.analysis.sheets import audit_table, number, plus_minus
    from tcup.cli.tables import print_rows, scores_title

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
    if fresh := result["confirmation"]:
        rows = [
            {
                "metric": name,
                "picked": number(result["metrics"].get(name)),
                "fresh seeds": plus_minus(interval),
            }
            for name, interval in fresh["metrics"].items()
            if name in result["validation"]
        ]
        what = f"The same step with {len(fresh['seeds'])} fresh seeds, mean ± 95% interval"
        print_rows(scores_title(what, fresh["reports_on"], result["demo"]), rows)
    print(printable(f"Checkpoint: {result['checkpoint']}"))
    if model := result["registered"]:
        print(
            printable(f"Model: {model['model_uri']} (version {model['version']}) in {model['tracking_uri']}")
        )
