"""The figures of a sweep's trials: which parameters mattered, and learning curves by one of them."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.charts import Figure, bars, lines
from tcup.analysis.formats import number
from tcup.analysis.plots import Result, heat_maps, is_number, reported_on, short_names, varied
from tcup.spec.space import flatten
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

_USUAL_GROUPING = "rl.replay_fraction"
_FEWEST_TRIALS = 4
_RANGES = 4
_MOST_FAINT = 20
_TRIALS_A_TREE = 1000


def _results(state: SweepState, statuses: Sequence[str]) -> list[Result]:
    results: list[Result] = []
    for trial in state.trials.values():
        chosen = state.chosen(trial) if state.status(trial) in statuses else None
        if chosen and chosen.metrics.keys() >= state.config.objectives.keys():
            results.append((trial.params, chosen.metrics))
    return results


def grid_figures(state: SweepState) -> list[Figure]:
    return heat_maps(_results(state, ["complete"]), list(state.config.objectives), reported_on(state.config))


def importances(results: Sequence[Result], metric: str) -> dict[str, float]:
    """Each varied parameter's share of the variance that a random forest explains in `metric`."""
    from sklearn.ensemble import RandomForestRegressor

    owners: list[str] = []
    columns: list[list[float]] = []
    for name in varied([params for params, _ in results]):
        values: list[Any] = [params.get(name) for params, _ in results]
        present = [value for value in values if value is not None]
        if all(map(is_number, present)):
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
    names = varied([params for params, _ in results])
    if len(results) < _FEWEST_TRIALS or not names:
        return []
    shares = {metric: importances(results, metric) for metric in state.config.objectives}
    names.sort(key=lambda name: -sum(each[name] for each in shares.values()))
    panels = [
        bars(
            [{"name": name, "mean": each[name], "details": f"{name}\n{each[name]:.0%}"} for name in names],
            metric,
        )
        for metric, each in shares.items()
    ]
    caption = (
        f"Shares of what a random forest explains in the results of {len(results):,} trials. "
        "They are rough below a few dozen trials, and favour parameters with many values."
    )
    title = f"Parameter importance {reported_on(state.config)}"
    return [Figure("importance", title, panels, caption, margin=160, zooms=False)]


def _chosen_values(trial: Trial) -> dict[str, Any]:
    return {**trial.params, "variant": trial.variant, "seed": trial.seed}


def _all_values(trial: Trial) -> dict[str, Any]:
    return {**flatten(trial.settings), **_chosen_values(trial)}


def groupings(state: SweepState) -> list[str]:
    """What curves can be grouped by."""
    return list(dict.fromkeys(name for trial in state.trials.values() for name in _all_values(trial)))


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
    if by is None:
        differing = varied([_chosen_values(trial) for trial in trials])
        named = ["variant"] if config.spec.get("variants") else []
        searched = [name for name in trials[0].params if name.startswith(f"{stage}.")]
        by = next((name for name in (*named, _USUAL_GROUPING, *searched) if name in differing), None)
    groups = _groups(trials, by) if by else {"": trials}
    panels = []
    for metric in config.objectives:
        rows = []
        for name, members in groups.items():
            rows += _curve_rows(name, [_curve(state, trial, metric) for trial in members])
        panels.append(lines(rows, f"step of {stage}", metric))
    title = f"Learning curves{f' by {by}' if by else ''} {reported_on(config)}"
    caption = "A thick line is the mean of the trials that reached a step. Step 0 is where they started."
    return [Figure("curves", title, panels, caption)]


def _groups(trials: Sequence[Trial], by: str) -> dict[str, list[Trial]]:
    """A few values have a group each, and more are put in ranges."""
    values: list[Any] = [
        each.params[by] if by in each.params else _all_values(each).get(by) for each in trials
    ]
    numbers = sorted(set(filter(is_number, values)))
    if len(numbers) > _RANGES + 1:
        parts = [[numbers[index] for index in part] for part in np.array_split(range(len(numbers)), _RANGES)]
    else:
        parts = [[each] for each in numbers]
    ends = short_names(end for part in parts for end in (part[0], part[-1]))
    titles = [" to ".join(dict.fromkeys([ends[part[0]], ends[part[-1]]])) for part in parts]
    names = {each: title for title, part in zip(titles, parts, strict=True) for each in part}
    groups: dict[str, list[Trial]] = {title: [] for title in titles}
    for trial, value in zip(trials, values, strict=True):
        groups.setdefault(names[value] if is_number(value) else number(value), []).append(trial)
    return groups


def _curve(state: SweepState, trial: Trial, metric: str) -> dict[int, float]:
    *earlier, run = state.chain(trial)
    start = earlier[-1].best() if earlier else None
    reports = ({0: start} if start else {}) | {report.step: report for report in run.reports}
    return {step: report.metrics[metric] for step, report in reports.items() if metric in report.metrics}


def _curve_rows(group: str, curves: Sequence[Mapping[int, float]]) -> list[dict[str, Any]]:
    """The mean of the curves, and some of them."""
    rows: list[dict[str, Any]] = []
    for step in sorted({step for curve in curves for step in curve}):
        mean = statistics.fmean(curve[step] for curve in curves if step in curve)
        details = f"{group}\nstep {step}: {number(mean)}".strip()
        rows.append({"x": step, "y": mean, "group": group, "details": details})
    for index, curve in enumerate(curves[:: len(curves) // _MOST_FAINT + 1]):
        rows += [{"x": step, "y": value, "group": group, "curve": index} for step, value in curve.items()]
    return rows
