"""The commands that train, `tcup sweep`, `train` and `ablate`, and `tcup status`."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tcup.cli.options import (
    Address,
    AllowChangedCode,
    Caption,
    Columns,
    DataPath,
    Json,
    Label,
    Out,
    Overrides,
    References,
    RetryFailed,
    Reuse,
    Revise,
    Spec,
    SplitName,
    SplitOption,
    SweepFolder,
    TrainableOption,
    console,
    names_in,
    print_json,
    show,
    stdout_reserved,
)

if TYPE_CHECKING:
    from tcup.dry_run import DryRun

_ROWS = 200
"""Rich takes a millisecond a row, and nobody reads thousands."""


def sweep(
    spec: Spec = "demo",
    data: DataPath = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder or an s3:// URI. [default: sweeps/SPEC]")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The total, with those already run.")] = None,
    overrides: Overrides = None,
    address: Address = None,
    reuse: Reuse = None,
    revise: Revise = False,
    allow_changed_code: AllowChangedCode = False,
    retry_failed: RetryFailed = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run, and its cost.")] = False,
    as_json: Json = False,
) -> None:
    """Run, resume or extend a sweep."""
    from tcup.cli.progress import progress_listener
    from tcup.dry_run import plan_sweep
    from tcup.sweeps import run_sweep

    shared: dict[str, Any] = {
        "data": data,
        "out": out,
        "trials": trials,
        "overrides": overrides or (),
        "reuse": reuse or (),
        "revise": revise,
        "allow_changed_code": allow_changed_code,
    }
    if dry_run:
        with stdout_reserved():
            plan = plan_sweep(spec, **shared)
        return print_json(plan) if as_json else _show_plan(plan)
    with stdout_reserved():
        listeners = [progress_listener()]
        result = run_sweep(spec, address=address, retry_failed=retry_failed, listeners=listeners, **shared)
    return print_json(result) if as_json else _show_outcome(result)


def status(
    folder: SweepFolder,
    trace: Annotated[bool, typer.Option("--trace", help="Show the traceback of each failure.")] = False,
    as_json: Json = False,
) -> None:
    """Show what ran, what is running, and what failed and why."""
    from tcup import sweeps
    from tcup.cli.tables import pairs, scores_title, state_text, table

    result = sweeps.status(folder)
    if as_json:
        return print_json(result)
    stages = {stage["key"]: stage for stage in result["stages"]}
    rows = []
    for trial in result["trials"][-_ROWS:]:
        at = next((stages[key] for key in trial["stages"] if stages[key]["state"] != "complete"), None)
        where = f"{at['name']} {at['step'] or 0}/{at['last_step'] or '?'}" if at else ""
        scores = [(trial["metrics"] or {}).get(name) for name in result["objectives"]]
        about = f"{trial['variant']}, seed {trial['seed']}" if trial["variant"] else pairs(trial["params"])
        chosen_by = (trial["chosen_by"] or "-") + (", changed code" if "changed_code" in trial else "")
        rows.append([trial["id"], state_text(trial["state"], where), chosen_by, *scores, about])
    what = "Trials" if len(rows) == len(result["trials"]) else f"The last {_ROWS} trials; --json has all"
    title = scores_title(what, result["reports_on"], result["demo"], result["data_share"])
    console().print(
        table(title, ["trial", "state", "chosen by", *result["objectives"], "parameters"], rows), ""
    )
    return _show_summary(result, trace)


def train(
    out: Out,
    spec: Spec = "demo",
    data: DataPath = None,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="The last stage to run.")] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="CHECKPOINT", help="Train only the last stage, from this.")
    ] = None,
    reuse: Reuse = None,
    revise: Revise = False,
    allow_changed_code: AllowChangedCode = False,
    as_json: Json = False,
) -> None:
    """Train one configuration, the space's defaults, without Ray."""
    from tcup import sweeps
    from tcup.cli.progress import PlainLines
    from tcup.cli.tables import scores_table, scores_title

    with stdout_reserved():
        result = sweeps.train(
            spec,
            out=out,
            data=data,
            overrides=overrides or (),
            until=until,
            start_from=start_from,
            revise=revise,
            allow_changed_code=allow_changed_code,
            reuse=reuse or (),
            listeners=[PlainLines(one_trial=True)],
        )
    if as_json:
        return print_json(result)
    title = scores_title(result["data"], "validation", result["demo"], result["data_share"])
    console().print(scores_table(title, {"score": result["validation"]}))
    return show(f"\nCheckpoint: {result['checkpoint']}")


def _show_outcome(result: Mapping[str, Any]) -> None:
    from tcup.analysis.tables import front_title, points_table
    from tcup.cli.tables import print_table

    if result["front"]:
        print_table(points_table(front_title(result), result, "front", _ROWS))
    _show_summary(result, trace=False)


def _show_summary(result: Mapping[str, Any], trace: bool) -> None:
    from tcup.analysis.formats import span

    users = defaultdict(list)
    for trial in result["trials"]:
        for key in trial["stages"]:
            users[key].append(str(trial["id"]))
    failed = [stage for stage in result["stages"] if stage["state"] == "failed"]
    for stage in failed[:_ROWS]:
        show(f"Failed: {stage['name']} of trial {', '.join(users[stage['key']])}: {stage['error']}")
        if trace and stage["trace"]:
            show(stage["trace"])
    if failed[_ROWS:]:
        print(f"{len(failed) - _ROWS} more stages failed; `tcup status --json` has all.")
    states = Counter(trial["state"] for trial in result["trials"])
    names = Counter(stage["name"] for stage in result["stages"])
    seconds = sum(stage["seconds"] for stage in result["stages"] if not stage["reused"])
    unfinished = states["pending"] and not result["running"]
    print("Trials:", ", ".join(f"{count} {state}" for state, count in states.items()) or "none", end="")
    print(" (no driver is running; the same command resumes)" if unfinished else "")
    if result["stopped_by"] not in (None, "trials"):
        print(f"Stopped by: {result['stopped_by']}")
    if result["front"] and not result["feasible"]:
        print("No checkpoint is feasible: each is flagged by the audit or misses a floor.")
    show(f"Stages: {', '.join(f'{count} {name}' for name, count in names.items())}, {span(seconds)} in all")
    sizes = Counter(stage["pack"] for stage in result["stages"] if stage["pack"]).values()
    if packs := [size for size in sizes if size > 1]:
        print(f"Packs: {len(packs)}, with {sum(packs)} stages in all and {max(packs)} in the largest")
    show(f"Folder: {result['folder']}")
    if result["tracking_uri"]:
        show(f"MLflow: {result['tracking_uri']}")


def _show_plan(plan: "DryRun") -> None:
    from rich.filesize import decimal

    from tcup.analysis.formats import span
    from tcup.cli.tables import table

    def cost(seconds: float | None) -> str:
        return "unknown" if seconds is None else span(seconds)

    rows = (
        [
            s["name"],
            s["key"],
            s["trials"],
            s["last_step"],
            cost(s["seconds"]) if s["state"] == "pending" else s["state"],
        ]
        for s in plan["stages"][:_ROWS]
    )
    to_run = sum(stage["state"] == "pending" for stage in plan["stages"])
    title = f"{len(plan['trials'])} trials, {to_run} stages to run"
    console().print(table(title, ["stage", "key", "trials", "steps", "time"], rows), "")
    estimate = plan["estimate"]
    print(f"Time: {cost(estimate['wall_seconds'])} with {estimate['concurrency']} at once, ", end="")
    print(f"{cost(estimate['stage_seconds'])} in all. Disk: {decimal(estimate['disk_bytes'])}.")
    print("Estimated from the defaults' first steps. A sampler that learns will change later trials.")


def ablate(
    out: Out,
    spec: Annotated[
        str | None, typer.Argument(help="A YAML file, or the name of a built-in space. [default: ablation]")
    ] = None,
    around: Annotated[
        str | None,
        typer.Option(metavar="CHECKPOINT", help="A pick or a checkpoint, whose settings are the baseline."),
    ] = None,
    data: DataPath = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each variant. [default: the spec's, or 3]")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="What the others are compared with.")
    ] = None,
    split: SplitOption = SplitName.validation,
    references: References = None,
    to: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Export the tables: .tex or .md.")
    ] = None,
    columns: Columns = None,
    caption: Caption = None,
    label: Label = None,
    trainable: TrainableOption = None,
    overrides: Overrides = None,
    address: Address = None,
    reuse: Reuse = None,
    revise: Revise = False,
    allow_changed_code: AllowChangedCode = False,
    retry_failed: RetryFailed = False,
    as_json: Json = False,
) -> None:
    """Run a spec's named variants across seeds, and compare them."""
    from tcup import ablation
    from tcup.analysis.tables import comparison_tables
    from tcup.cli.progress import progress_listener
    from tcup.cli.tables import print_table

    with stdout_reserved():
        result = ablation.ablate(
            spec,
            out=out,
            data=data,
            seeds=seeds,
            around=around,
            to=to or (),
            trainable=trainable,
            columns=names_in(columns),
            caption=caption,
            label=label,
            baseline=baseline,
            split=split.value,
            references=references,
            overrides=overrides or (),
            address=address,
            reuse=reuse or (),
            retry_failed=retry_failed,
            revise=revise,
            listeners=[progress_listener()],
            allow_changed_code=allow_changed_code,
        )
    if as_json:
        print_json(result)
    else:
        for table in comparison_tables(result):
            print_table(table)
        show(f"Tables and plots: {result['folder']} (ablation.md, .tex and .csv; *.png, *.pdf)")
        if result["tracking_uri"]:
            show(f"MLflow: {result['tracking_uri']}")
    if result["problems"]:
        raise typer.Exit(1)
