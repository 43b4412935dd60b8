"""Figures of a front: its points beside the published systems, and how it grew."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.figures.figure import COLOURS, GREY, INK, Figure, Plot, Ranges, Series, scores_on
from tcup.analysis.results import SweepResults
from tcup.analysis.tables import number, pairs
from tcup.storage import pareto

_MOST_DUST = 3000
_MOST_BARS = 20
_MOST_STEPS = 100
_SURROUNDINGS = 0.25
"""How far a close-up reaches past the front on each side, as a share of the front's extent."""

Entries = Sequence[Mapping[str, Any]]
Published = Mapping[str, Mapping[str, float]]


def front_figure(pool: SweepResults, front: Entries, published: Published) -> Figure:
    """`front` is as `pareto` gives it. Each panel has the first objective against another.

    Where other points would squeeze the front, it has a close-up, and the whole picture comes beside that.
    """
    config, checkpoints = pool.config, pool.checkpoints
    others = [each.entry() for each in checkpoints[:: len(checkpoints) // _MOST_DUST + 1]]
    groups: list[tuple[str, Entries, str, Any]] = [
        ("other checkpoints", others, GREY, "dust"),
        (f"front ({config.reports_on})", front, COLOURS[0], "points"),
        ("knee", [entry for entry in front if entry["knee"]], COLOURS[2], "rings"),
        ("flagged", [entry for entry in front if entry["flags"]], INK, "crosses"),
    ]
    names = list(config.objectives)
    y, *across = names
    wholes, close_ups = [], []
    for x in across or [""]:
        series = [
            Series(
                name,
                [entry["metrics"][x] if x else entry["trial"] for entry in entries],
                [entry["metrics"][y] for entry in entries],
                colour,
                "beads" if style == "points" and len(entries) > 2 * _MOST_BARS else style,
                _ranges(entries, x) if entries is front else (),
                _ranges(entries, y) if entries is front else (),
                details=[_details(entry, names) for entry in entries],
            )
            for name, entries, colour, style in groups
            if entries
        ]
        wholes.append(Plot("", x or "trial", y, series + (_published(published, x, y) if x else [])))
        own = next(each for each in series if each.colour == COLOURS[0])
        close_ups.append(_close_up(wholes[-1], own) if x else None)
    panels = []
    for whole, close_up in zip(wholes, close_ups, strict=True):
        bare = [dataclasses.replace(each, x_ranges=(), y_ranges=()) for each in whole.series]
        panels += [close_up, Plot("All points", whole.x, whole.y, bare)] if close_up else [whole]
    caption = "Each point is a checkpoint."
    if any(entry["intervals"] for entry in front):
        caption += " Bars are 95% intervals from a bootstrap over dialogues."
    if published:
        caption += " The published systems were scored by their authors, and not on these dialogues."
    title = f"Pareto front on {config.data.name} {scores_on(config.reports_on, config.data.demo)}"
    return Figure("front", title, panels, caption=caption, row_height=480)


def _close_up(whole: Plot, front: Series) -> Plot | None:
    """The front and its surroundings. None if the front takes half of each axis anyway."""
    points = [np.array([each.x, each.y], float).T for each in whole.series]
    own = np.array([front.x, front.y], float).T
    extent = np.ptp(own, axis=0)
    if not extent.all() or (2 * extent >= np.ptp(np.vstack(points), axis=0)).all():
        return None
    low, high = own.min(axis=0) - _SURROUNDINGS * extent, own.max(axis=0) + _SURROUNDINGS * extent
    near = [np.flatnonzero(((low <= each) & (each <= high)).all(axis=1)).tolist() for each in points]
    series = [each.only(indices) for each, indices in zip(whole.series, near, strict=True) if indices]
    return Plot("The front", whole.x, whole.y, series)


def _ranges(entries: Entries, name: str) -> Ranges:
    """On a crowded front only some points have bars, or they would hide it."""
    stride = -(-len(entries) // _MOST_BARS)
    found = [
        None if index % stride else (entry["intervals"] or {}).get(name)
        for index, entry in enumerate(entries)
    ]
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


def hypervolume_history(pool: SweepResults) -> list[tuple[float, float]]:
    """Seconds since the sweep began and the hypervolume, at some of the times that the front grew."""
    reference = pareto.to_point(pool.reference, pool.objectives)
    front = np.empty((0, len(reference)))
    fronts = []
    for checkpoint in sorted(pool.checkpoints, key=lambda each: each.time):
        point = np.array(pool.point(checkpoint))
        if not (front >= point).all(axis=1).any():
            front = np.vstack([front[(front > point).any(axis=1)], point])
            # A reused stage is older than the sweep.
            fronts.append((max(0.0, checkpoint.time - pool.config.created), front))
    drawn = np.unique(np.linspace(0, len(fronts) - 1, _MOST_STEPS).round().astype(int))
    return [(fronts[i][0], pareto.hypervolume(fronts[i][1].tolist(), reference)) for i in drawn]


def hypervolume_figure(pool: SweepResults) -> Figure:
    config, history = pool.config, hypervolume_history(pool)
    end = max(checkpoint.time for checkpoint in pool.checkpoints) - config.created
    history.append((max(0.0, end), history[-1][1]))
    unit, length = ("hours", 3600) if end > 7200 else ("minutes", 60) if end > 120 else ("seconds", 1)
    series = Series(
        "", [time / length for time, _ in history], [volume for _, volume in history], style="steps"
    )
    return Figure(
        "hypervolume",
        f"Hypervolume over time {scores_on(config.reports_on, config.data.demo)}",
        [Plot("", f"{unit} since the sweep began", "hypervolume", [series])],
        caption=f"Of the checkpoints that were kept, measured from {pairs(pool.reference)}.",
        row_height=300,
    )
