"""Figures of a sweep's trials: which parameters mattered, and learning curves by one of them."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.figures.comparison import heat_maps
from tcup.analysis.figures.figure import COLOURS, Bars, Figure, Plot, Series, scores_on
from tcup.analysis.tables import number
from tcup.spec.space import flatten
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

USUAL_GROUPING = "rl.replay_fraction"
_FEWEST_TRIALS = 4
_BINS = 4
_MOST_FAINT = 20
_TRIALS_A_TREE = 1000

Result = tuple[Mapping[str, Any], Mapping[str, float]]
"""A trial's parameters and its metrics."""


def _results(state: SweepState, states: Sequence[str]) -> list[Result]:
    return [
        (trial.params, chosen.metrics)
        for trial in state.trials.values()
        if state.status(trial) in states
        and (chosen := state.chosen(trial))
        and chosen.metrics.keys() >= state.config.objectives.keys()
    ]


def _where(state: SweepState) -> str:
    return scores_on(state.config.reports_on, state.config.data.demo)


def grid_figures(state: SweepState) -> list[Figure]:
    return heat_maps(_results(state, ["complete"]), list(state.config.objectives), _where(state))


def _varied(params: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for each in params for name in each)
    return [name for name in names if len({str(each[name]) for each in params if name in each}) > 1]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def importances(results: Sequence[Result], metric: str) -> dict[str, float]:
    """Each varied parameter's share of the variance that a random forest explains in `metric`."""
    from sklearn.ensemble import RandomForestRegressor

    owners: list[str] = []
    columns: list[list[float]] = []
    for name in _varied([params for params, _ in results]):
        values: list[Any] = [params.get(name) for params, _ in results]
        present = [value for value in values if value is not None]
        if all(map(_is_number, present)):
            # In a branch that was not taken it is set in the middle, so that it says little about the branch.
            middle = statistics.median(present)
            found = [[middle if value is None else value for value in values]]
        else:
            found = [[str(value) == level for value in values] for level in sorted(set(map(str, present)))]
        owners += [name] * len(found)
        columns += found
    if not columns:
        return {}
    # Trees see only the order of a parameter's values, and ranks keep tiny ones apart in single precision.
    ranks = np.transpose([np.unique(column, return_inverse=True)[1] for column in columns])
    forest = RandomForestRegressor(64, random_state=0, max_samples=min(len(results), _TRIALS_A_TREE))
    forest.fit(ranks, [metrics[metric] for _, metrics in results])
    return {name: float(forest.feature_importances_[np.array(owners) == name].sum()) for name in owners}


def importance_figures(state: SweepState) -> list[Figure]:
    results = _results(state, ["complete", "pruned"])
    if len(results) < _FEWEST_TRIALS:
        return []
    shares = {metric: importances(results, metric) for metric in state.config.objectives}
    first = next(iter(shares.values()))
    names = sorted(first, key=lambda name: -sum(each[name] for each in shares.values()))
    panels = [Bars(metric, names, [each[name] for name in names]) for metric, each in shares.items()]
    caption = (
        f"Shares of what a random forest explains in the results of {len(results):,} trials. "
        "They are rough below a few dozen trials, and favour parameters with many values."
    )
    return (
        [Figure("importance", f"Parameter importance {_where(state)}", panels, caption=caption)]
        if names
        else []
    )


def _values(trial: Trial) -> dict[str, Any]:
    return {**flatten(trial.settings), **_chosen(trial)}


def _chosen(trial: Trial) -> dict[str, Any]:
    return {**trial.params, "variant": trial.variant, "seed": trial.seed}


def groupings(state: SweepState) -> list[str]:
    """What curves can be grouped by."""
    return list(dict.fromkeys(name for trial in state.trials.values() for name in _values(trial)))


def curve_figures(state: SweepState, by: str | None = None) -> list[Figure]:
    """Each objective over the steps of the last stage, with a mean for each group of trials."""
    config = state.config
    stage = config.stages[-1].name
    trials = [
        trial
        for trial in state.trials.values()
        if stage in trial.settings and state.chain(trial)[-1].reports and state.status(trial) != "failed"
    ]
    if not trials:
        return []
    varied = _varied([_chosen(trial) for trial in trials])
    named = ["variant"] if config.spec.get("variants") else []
    searched = [name for name in trials[0].params if name.startswith(f"{stage}.")]
    by = by or next((name for name in (*named, USUAL_GROUPING, *searched) if name in varied), None)
    groups = _groups(trials, by) if by else {"": trials}
    panels = []
    for metric in config.objectives:
        series = []
        for (name, members), colour in zip(groups.items(), itertools.cycle(COLOURS)):
            series += _curves(name, [_curve(state, trial, metric) for trial in members], colour)
        panels.append(Plot("", f"step of {stage}", metric, series))
    title = f"Learning curves{f' by {by}' if by else ''} {_where(state)}"
    caption = "A thick line is the mean of the trials that reached a step. Step 0 is where they started."
    return [Figure("curves", title, panels, caption=caption)]


def _groups(trials: Sequence[Trial], by: str) -> dict[str, list[Trial]]:
    values: list[Any] = [_chosen(trial).get(by) or _values(trial).get(by) for trial in trials]
    numbers = sorted(set(filter(_is_number, values)))
    # Few enough values have a group each, and more are put in ranges.
    parts = (
        np.array_split(range(len(numbers)), _BINS)
        if len(numbers) > _BINS + 1
        else [[i] for i in range(len(numbers))]
    )
    names = {
        numbers[index]: " to ".join(dict.fromkeys(f"{numbers[end]:.3g}" for end in (part[0], part[-1])))
        for part in parts
        for index in part
    }
    groups: dict[str, list[Trial]] = {name: [] for name in names.values()}
    for trial, value in zip(trials, values, strict=True):
        groups.setdefault(names[value] if _is_number(value) else number(value), []).append(trial)
    return groups


def _curve(state: SweepState, trial: Trial, metric: str) -> dict[int, float]:
    *earlier, run = state.chain(trial)
    start = earlier[-1].best() if earlier else None
    reports = ({0: start} if start else {}) | {report.step: report for report in run.reports}
    return {step: report.metrics[metric] for step, report in reports.items() if metric in report.metrics}


def _curves(name: str, curves: Sequence[Mapping[int, float]], colour: str) -> list[Series]:
    steps = sorted({step for curve in curves for step in curve})
    means = [statistics.fmean(curve[step] for curve in curves if step in curve) for step in steps]
    some = curves[:: len(curves) // _MOST_FAINT + 1]
    x = [step for curve in some for step in (*curve, None)]
    y = [value for curve in some for value in (*curve.values(), None)]
    return [Series(name, x, y, colour, "faint"), Series(name, steps, means, colour, "line")]
