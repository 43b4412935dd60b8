"""The figures of a sweep's results: its front, how the front grew, and an ablation's comparison."""

import bisect
import itertools
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.charts import COLOURS, GREY, INK, Figure, Marker, bars, heat_map, lines, scatter
from tcup.analysis.formats import axis_name, number, pairs, scope
from tcup.analysis.results import SweepResults
from tcup.analysis.schema import Ablation, FrontPoint, Interval, Variant
from tcup.analysis.variants import UNCHANGED, changed_nothing, comparison_caveat, headline_metrics
from tcup.storage.pareto import ParetoArchive
from tcup.storage.schema import StageRun, SweepConfig
from tcup.storage.state import Checkpoint

_MOST_OTHERS = 3000
_MOST_INTERVALS = 20
_MOST_STEPS = 100
_SURROUNDINGS = 0.25
"""How far a close-up reaches past the front on each side, as a share of the front's extent."""

_OTHER, _BELOW, _FLAGGED, _FRONT, _KNEE = "other checkpoints", "misses a floor", "flagged", "front", "knee"
_PUBLISHED = "published (their test sets)"
_MARKERS = {
    _OTHER: Marker(GREY),
    _BELOW: Marker(COLOURS[4], 36, "triangle-down"),
    _FLAGGED: Marker(INK, 40, "M-1-.7l.3-.3.7.7.7-.7.3.3-.7.7.7.7-.3.3-.7-.7-.7.7-.3-.3.7-.7z"),
    _FRONT: Marker(COLOURS[0], 70),
    _KNEE: Marker(COLOURS[2], 380, "M1 0A1 1 0 0 0-1 0A1 1 0 0 0 1 0M.8 0A.8.8 0 0 1-.8 0A.8.8 0 0 1 .8 0"),
    _PUBLISHED: Marker(COLOURS[1], 80, "diamond"),
}

Entry = Mapping[str, Any]
"""A checkpoint, as `pareto` describes it."""
Point = dict[str, Any]
"""A row of `scatter`."""
Intervals = Mapping[str, Interval]
Published = Mapping[str, Mapping[str, float]]
Result = tuple[Mapping[str, Any], Mapping[str, float | None]]
"""Some parameters, and the metrics that they gave."""


def reported_on(config: SweepConfig) -> str:
    """The end of a title, which says what its scores can be compared with."""
    return scope(config.reports_on, config.data.demo, config.data_share)


def front_figure(results: SweepResults, front: Sequence[FrontPoint], published: Published) -> Figure:
    """`front` is as `pareto` gives it. Each panel has the first objective against another.

    Where other points would squeeze the front, it has a close-up, and the whole picture comes beside that.
    """
    config, groups = results.config, _grouped(results, front)
    y, *across = config.objectives
    markers = {name: marker for name, marker in _MARKERS.items() if groups.get(name)}
    if len(groups[_FRONT]) > 2 * _MOST_INTERVALS:
        markers[_FRONT] = markers[_FRONT]._replace(size=30)
    if any(y in scores and scores.keys() & across for scores in published.values()):
        markers[_PUBLISHED] = _MARKERS[_PUBLISHED]
    details = {id(entry): _details(entry, config.objectives) for group in groups.values() for entry in group}
    panels = []
    for x in across or [""]:
        points = [
            {"x": entry["metrics"][x] if x else entry["trial"], "y": entry["metrics"][y], "group": name}
            | {"details": details[id(entry)]}
            | ({"point": entry["point"]} if "point" in entry else {})
            | (_interval_ends(entry, x, y) if name == _FRONT and _has_bars(index, len(entries)) else {})
            for name, entries in groups.items()
            for index, entry in enumerate(entries)
        ]
        points += [
            {"x": scores[x], "y": scores[y], "group": _PUBLISHED, "label": name}
            | {"details": f"{name}\n{pairs({y: scores[y], x: scores[x]})}"}
            for name, scores in published.items()
            if x in scores and y in scores
        ]
        near = _near_the_front(points) if x else []
        axes = axis_name(x, config.reports_on) if x else "Trial", axis_name(y, config.reports_on)
        if near:
            bare = [{k: v for k, v in each.items() if not k.endswith(("_low", "_high"))} for each in points]
            panels.append(scatter(_with_label_sides(near), markers, *axes).properties(title="The front"))
            panels.append(scatter(_with_label_sides(bare), markers, *axes).properties(title="All points"))
        else:
            panels.append(scatter(_with_label_sides(points), markers, *axes))
    share = max(sweep.storage.config.data_share for sweep in results.sweeps)
    where = scope(config.reports_on, config.data.demo, share, config.data.name)
    key = f"Each point is a checkpoint {where}."
    if any(entry["intervals"] for entry in groups[_FRONT]):
        key += " Bars are 95% intervals over dialogues."
    if _PUBLISHED in markers:
        key += " Diamonds are their authors' scores on test data."
    title = f"{'Pareto front' if groups[_FRONT] else 'No feasible checkpoint'} {where}"
    return Figure("front", title, panels, key, height=360, key=key)


def _grouped(results: SweepResults, front: Sequence[FrontPoint]) -> dict[str, list[Entry]]:
    """The checkpoints to draw, by marker. One that violates a constraint is never drawn as the front."""
    listed = {
        each.place: {**entry, "point": each.label} for each, entry in zip(results.front, front, strict=True)
    }
    stride = len(results.checkpoints) // _MOST_OTHERS + 1
    groups: dict[str, list[Entry]] = {name: [] for name in (_OTHER, _BELOW, _FLAGGED, _FRONT)}
    for index, checkpoint in enumerate(results.checkpoints):
        if index % stride and checkpoint.place not in listed:
            continue
        if checkpoint.flagged:
            name = _FLAGGED
        elif not results.floors.allow(checkpoint):
            name = _BELOW
        else:
            name = _FRONT if checkpoint.place in listed else _OTHER
        groups[name].append(listed.get(checkpoint.place) or checkpoint.entry())
    groups[_FRONT].sort(key=lambda entry: [entry["metrics"][name] for name in results.objectives])
    return groups | {_KNEE: [entry for entry in groups[_FRONT] if entry["knee"]]}


def _details(entry: Entry, objectives: Iterable[str]) -> str:
    heading = f"trial {entry['trial']}, {entry['stage']} step {entry['step']}"
    scores = pairs({name: entry["metrics"][name] for name in objectives})
    return "\n".join([heading, scores, pairs(entry["params"], "\n")])


def _has_bars(index: int, count: int) -> bool:
    """On a crowded front only some points have bars, or they would hide it."""
    return index % -(-count // _MOST_INTERVALS) == 0


def _interval_ends(entry: Entry, x: str, y: str) -> dict[str, float]:
    intervals = entry["intervals"] or {}
    return {
        f"{axis}_{end}": intervals[name][end]
        for axis, name in (("x", x), ("y", y))
        if intervals.get(name)
        for end in ("low", "high")
    }


def _near_the_front(points: Sequence[Point]) -> list[Point]:
    """The points of a close-up. There are none if the front takes half of each axis anyway."""
    places = np.array([(each["x"], each["y"]) for each in points], float)
    front = places[[each["group"] == _FRONT for each in points]]
    extent = np.ptp(front, axis=0) if len(front) else np.zeros(2)
    if not extent.all() or (2 * extent >= np.ptp(places, axis=0)).all():
        return []
    low, high = front.min(axis=0) - _SURROUNDINGS * extent, front.max(axis=0) + _SURROUNDINGS * extent
    return list(itertools.compress(points, ((low <= places) & (places <= high)).all(axis=1)))


def _with_label_sides(points: Sequence[Point]) -> list[Point]:
    """Puts each label on the side of its point with the fewest other labels and large markers."""
    places = np.array([(each["x"], each["y"]) for each in points], float)
    places /= np.ptp(places, axis=0) / (7, 20) + 1e-12  # in units of a label's size
    taken = places[[each["group"] in (_FRONT, _PUBLISHED) for each in points]]
    sides = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    left, right = places[:, 0].min(), places[:, 0].max()
    placed = []
    for point, place in zip(points, places, strict=True):
        if "label" not in point:
            placed.append(point)
            continue
        others = taken[(taken != place).any(axis=1)]
        crowds = [
            (abs(others - spot) < 0.9).all(axis=1).sum() if left <= spot[0] <= right else np.inf
            for spot in place + 0.7 * sides
        ]
        side = sides[np.argmin(crowds)]
        taken = np.vstack([taken, place + 0.7 * side])
        placed.append(point | {"dx": int(side[0]), "dy": int(side[1])})
    return placed


def hypervolume_history(results: SweepResults) -> list[tuple[float, float]]:
    """The CPU seconds that the stages had used and the hypervolume by then, at up to a hundred times."""
    config = results.config
    archive = ParetoArchive[Checkpoint](config.objectives, config.floors)
    checkpoints = sorted(results.checkpoints, key=lambda each: each.time)
    spent = sorted(
        each for sweep in results.sweeps for run in sweep.state.stages.values() for each in _spent(run)
    )
    times, totals = [time for time, _ in spent], [0.0, *itertools.accumulate(cost for _, cost in spent)]
    size = len(checkpoints) // _MOST_STEPS + 1
    history = []
    for start in range(0, len(checkpoints), size):
        batch = checkpoints[start : start + size]
        archive.add(batch)
        history.append((totals[bisect.bisect(times, batch[-1].time)], archive.hypervolume(results.reference)))
    return history


def _spent(run: StageRun) -> Iterator[tuple[float, float]]:
    """The time of each report, and the CPU seconds since the one before."""
    busy = run.cpu_seconds / run.seconds if run.seconds else 0
    for before, report in zip([0.0, *(each.seconds for each in run.reports)], run.reports, strict=False):
        yield report.time, busy * (report.seconds - before)


def hypervolume_figure(results: SweepResults) -> Figure:
    history, where = hypervolume_history(results), reported_on(results.config)
    end = history[-1][0]
    unit, length = ("hours", 3600) if end > 7200 else ("minutes", 60) if end > 120 else ("seconds", 1)
    rows = [{"x": time / length, "y": size, "group": "", "details": number(size)} for time, size in history]
    key = (
        f"Of the checkpoints that meet the floors and have no flag, from {pairs(results.reference)} {where}."
    )
    panel = lines(rows, f"CPU time ({unit})", "Hypervolume", steps=True)
    return Figure("hypervolume", f"Hypervolume against CPU time {where}", [panel], key, height=190, key=key)


def comparison_figures(result: Ablation) -> list[Figure]:
    """Heat maps for a grid, and otherwise bars with intervals."""
    variants = [variant for variant in result["variants"] if variant["seeds"]]
    if not variants:
        return []
    where = scope(result["split"], result["demo"], result["data_share"])
    if result["grid"]:
        means = [(v["params"], {name: each["mean"] for name, each in v["metrics"].items()}) for v in variants]
        if maps := heat_maps(means, list(result["objectives"]), where):
            return maps
    metrics, caveat = headline_metrics(variants, result["objectives"]), comparison_caveat(variants)

    def figure(name: str, title: str, found: Sequence[tuple[Variant, Intervals]], caption: str) -> Figure:
        panels = [
            bars([_bar(variant, each.get(n)) for variant, each in found], axis_name(n, result["split"]))
            for n in metrics
        ]
        caption = f"{caption} {caveat}." if caveat else caption
        return Figure(
            name, f"{title} {where}", panels, caption, margin=130, zooms=False, key=f"{caption} {where}"
        )

    own = [(variant, variant["metrics"]) for variant in variants]
    figures = [figure("ablation", "Variants", own, "Means, with 95% intervals over seeds.")]
    paired = [(variant, variant["difference"]) for variant in variants if variant["difference"]]
    if paired:
        caption = f"Differences from {result['baseline']}, paired by seed, with 95% intervals over seeds."
        figures.append(figure("differences", f"Difference from {result['baseline']}", paired, caption))
    return figures


def _bar(variant: Variant, interval: Interval | None) -> dict[str, Any]:
    notes = {"flagged": variant["flagged"], UNCHANGED: changed_nothing(variant)}
    name = variant["name"] + "".join(f" ({each})" for each in notes if notes[each])
    return {"name": name, **(interval or {}), "details": f"{name}\n{pairs(interval or {})}"}


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def short_names(numbers: Iterable[float]) -> dict[float, str]:
    """The numbers in order, each written with the few digits that tell it from the others."""
    ordered = sorted(set(numbers))
    for digits in range(3, 18):
        names = {each: str(each) if isinstance(each, int) else f"{each:.{digits}g}" for each in ordered}
        if len(set(names.values())) == len(ordered):
            break
    return names


def varied(params: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for each in params for name in each)
    return [name for name in names if len({str(each[name]) for each in params if name in each}) > 1]


def heat_maps(grid: Sequence[Result], metrics: Sequence[str], where: str) -> list[Figure]:
    """The two numeric parameters with the most values make the axes, and the others a row of maps each."""
    names = varied([params for params, _ in grid])
    numeric = [name for name in names if all(is_number(params.get(name)) for params, _ in grid)]
    if len(numeric) < 2:
        return []
    levels = {name: short_names(params[name] for params, _ in grid) for name in numeric}
    x, y = sorted(numeric, key=lambda name: -len(levels[name]))[:2]
    found: dict[str, list[float]] = {}
    maps: dict[tuple[str, str], dict[tuple[str, str], list[float]]] = {}
    for params, scores in grid:
        rest = "".join(f", {name}={params[name]}" for name in names if name in params and name not in (x, y))
        cell = levels[x][params[x]], levels[y][params[y]]
        for metric in metrics:
            value = scores.get(metric)
            if value is not None:
                found.setdefault(metric, []).append(value)
                maps.setdefault((metric, rest), {}).setdefault(cell, []).append(value)
    panels = []
    for (metric, rest), cells in maps.items():
        low, span = min(found[metric]), max(found[metric]) - min(found[metric])
        rows = []
        for (column, row), values in cells.items():
            mean = statistics.fmean(values)
            shade, details = (mean - low) / (span or 1), pairs({x: column, y: row, metric: mean})
            rows.append({"x": column, "y": row, "text": number(mean), "shade": shade, "details": details})
        panels.append(
            heat_map(rows, axis_name(metric) + rest, (x, [*levels[x].values()]), (y, [*levels[y].values()]))
        )
    caption = "The maps of one metric share a colour scale."
    figure = Figure(
        "sensitivity",
        f"Sensitivity {where}",
        panels,
        caption,
        len(found),
        210,
        zooms=False,
        key=f"{caption} {where}",
    )
    return [figure] if panels else []
