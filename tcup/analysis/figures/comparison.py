"""Figures of an ablation or a grid: bars with intervals, and heat maps."""

from collections.abc import Mapping, Sequence
from typing import Any

from tcup.analysis.figures.figure import Bars, Figure, HeatMap, scores_on
from tcup.analysis.variants import comparison_caveat, headline_metrics

_NO_VALUE = {"mean": None, "low": None, "high": None}


def comparison_figures(result: Mapping[str, Any]) -> list[Figure]:
    """`result` is what `ablate` gives."""
    variants = [variant for variant in result["variants"] if variant["seeds"]]
    if not variants:
        return []
    where, names = (
        scores_on(result["split"], result["demo"]),
        headline_metrics(variants, result["objectives"]),
    )
    if result["grid"]:
        means = [(v["params"], {name: each["mean"] for name, each in v["metrics"].items()}) for v in variants]
        if maps := heat_maps(means, list(result["objectives"]), where):
            return maps
    doubt = (text := comparison_caveat(variants)) and f" {text}."
    caption = f"Means over seeds, with 95% intervals.{doubt}"
    figures = [Figure("ablation", f"Variants {where}", _bars(variants, "metrics", names), caption=caption)]
    if others := [variant for variant in variants if variant["difference"]]:
        title = f"Difference from {result['baseline']} {where}"
        caption = f"Paired by seed. Where an interval leaves out zero, the change had an effect.{doubt}"
        figures.append(Figure("differences", title, _bars(others, "difference", names), caption=caption))
    return figures


def _bars(variants: Sequence[Mapping[str, Any]], part: str, names: Sequence[str]) -> list[Bars]:
    columns = {name: [variant[part].get(name, _NO_VALUE) for variant in variants] for name in names}
    return [
        Bars(
            name,
            [variant["name"] for variant in variants],
            [each["mean"] for each in column],
            [(each["low"], each["high"]) for each in column],
        )
        for name, column in columns.items()
    ]


def heat_maps(
    points: Sequence[tuple[Mapping[str, Any], Mapping[str, float | None]]], metrics: Sequence[str], where: str
) -> list[Figure]:
    """Each point of a grid is its parameters and its metrics.

    The two numeric parameters with the most values make the axes, and the others a row of maps each.
    """
    levels: dict[str, dict[str, Any]] = {}
    for params, _ in points:
        for name, value in params.items():
            levels.setdefault(name, {})[_level(value)] = value
    varied = [name for name in levels if len(levels[name]) > 1]
    numeric = [name for name in varied if all(type(params.get(name)) in (int, float) for params, _ in points)]
    if len(numeric) < 2:
        return []
    x, y = sorted(numeric, key=lambda name: -len(levels[name]))[:2]
    columns, rows = (sorted(levels[name], key=levels[name].__getitem__) for name in (x, y))
    cells: dict[str, dict[tuple[str, str], Mapping[str, float | None]]] = {}
    for params, scores in points:
        rest = [
            f", {name}={_level(params[name])}" for name in varied if name in params and name not in (x, y)
        ]
        cells.setdefault("".join(rest), {})[_level(params[y]), _level(params[x])] = scores
    found = {
        name: [value for _, scores in points if (value := scores.get(name)) is not None] for name in metrics
    }
    scales = {name: (min(values), max(values)) for name, values in found.items() if values}
    panels = [
        HeatMap(
            name + rest,
            x,
            y,
            columns,
            rows,
            [[grid.get((r, c), {}).get(name) for c in columns] for r in rows],
            scale,
        )
        for rest, grid in cells.items()
        for name, scale in scales.items()
    ]
    caption = "The maps of one metric share a colour scale."
    return [Figure("sensitivity", f"Sensitivity {where}", panels, len(scales), caption)] if panels else []


def _level(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
