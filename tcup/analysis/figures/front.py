"""Figures of a front: its points beside the published systems, and how it grew."""

from collections.abc import Mapping, Sequence
from typing import Any

from tcup.analysis.figures.figure import COLOURS, GREY, INK, Figure, Plot, Ranges, Series, scores_on
from tcup.analysis.sheets import number, pairs
from tcup.record import pareto
from tcup.record.snapshot import Snapshot

_MOST_DUST = 3000

Entries = Sequence[Mapping[str, Any]]
Published = Mapping[str, Mapping[str, float]]


def front_figure(snapshot: Snapshot, front: Entries, published: Published) -> Figure:
    """`front` is as `pareto` gives it. Each panel has the first objective against another."""
    header = snapshot.header
    checkpoints = snapshot.checkpoints()
    others = [
        {
            "trial": each.trial,
            "stage": each.name,
            "step": each.step,
            "metrics": each.metrics,
            "params": snapshot.params(each),
        }
        for each in checkpoints[:: len(checkpoints) // _MOST_DUST + 1]
    ]
    groups: list[tuple[str, Entries, str, Any]] = [
        ("other checkpoints", others, GREY, "dust"),
        (f"front ({header.reports_on})", front, COLOURS[0], "points"),
        ("knee", [entry for entry in front if entry["knee"]], COLOURS[2], "rings"),
        ("flagged", [entry for entry in front if entry["flags"]], INK, "crosses"),
    ]
    names = list(header.objectives)
    y, *across = names
    panels = []
    for x in across or [""]:
        series = [
            Series(
                name,
                [entry["metrics"][x] if x else entry["trial"] for entry in entries],
                [entry["metrics"][y] for entry in entries],
                colour,
                style,
                _ranges(entries, x) if entries is front else (),
                _ranges(entries, y) if entries is front else (),
                details=[_details(entry, names) for entry in entries],
            )
            for name, entries, colour, style in groups
            if entries
        ]
        panels.append(Plot("", x or "trial", y, series + (_published(published, x, y) if x else [])))
    caption = "Each point is a checkpoint."
    if any(entry["intervals"] for entry in front):
        caption += " Bars are 95% intervals from a bootstrap over dialogues."
    if published:
        caption += " The published systems were scored by their authors, and not on these dialogues."
    title = f"Pareto front on {header.data.name} {scores_on(header.reports_on, header.data.demo)}"
    return Figure("front", title, panels, caption=caption, row_height=480)


def _ranges(entries: Entries, name: str) -> Ranges:
    found = [(entry["intervals"] or {}).get(name) for entry in entries]
    return [(each["low"], each["high"]) if each else (None, None) for each in found] if any(found) else ()


def _details(entry: Mapping[str, Any], objectives: Sequence[str]) -> str:
    lines = [f"trial {entry['trial']}, {entry['stage']} step {entry['step']}"]
    lines += [pairs({name: entry["metrics"][name] for name in objectives})]
    return "\n".join([*lines, *(f"{name}={number(value)}" for name, value in entry["params"].items())])


def _published(published: Published, x: str, y: str) -> list[Series]:
    systems = {name: scores for name, scores in published.items() if x in scores and y in scores}
    across, up = ([scores[name] for scores in systems.values()] for name in (x, y))
    details = [f"{name}\n{pairs({y: scores[y], x: scores[x]})}" for name, scores in systems.items()]
    series = Series(
        "published (their test sets)",
        across,
        up,
        COLOURS[1],
        "diamonds",
        labels=list(systems),
        details=details,
    )
    return [series] if systems else []


def hypervolume_history(snapshot: Snapshot) -> list[tuple[float, float]]:
    """Seconds since the sweep began and the hypervolume, each time that a kept checkpoint raised it."""
    header = snapshot.header
    reference = pareto.to_point(snapshot.reference(), header.objectives)
    front: list[pareto.Point] = []
    history = []
    for checkpoint in sorted(snapshot.checkpoints(), key=lambda each: each.time):
        points = [*front, pareto.to_point(checkpoint.metrics, header.objectives)]
        if len(front) in (kept := pareto.non_dominated(points)):
            front = [points[index] for index in kept]
            # A reused stage is older than the sweep.
            history.append((max(0.0, checkpoint.time - header.created), pareto.hypervolume(front, reference)))
    return history


def hypervolume_figure(snapshot: Snapshot) -> Figure:
    header, history = snapshot.header, hypervolume_history(snapshot)
    end = max(checkpoint.time for checkpoint in snapshot.checkpoints()) - header.created
    history.append((max(0.0, end), history[-1][1]))
    unit, length = ("hours", 3600) if end > 7200 else ("minutes", 60) if end > 120 else ("seconds", 1)
    series = Series(
        "", [time / length for time, _ in history], [volume for _, volume in history], style="steps"
    )
    return Figure(
        "hypervolume",
        f"Hypervolume over time {scores_on(header.reports_on, header.data.demo)}",
        [Plot("", f"{unit} since the sweep began", "hypervolume", [series])],
        caption=f"Of the checkpoints that were kept, measured from {pairs(snapshot.reference())}.",
        row_height=300,
    )
