"""The figures of a sweep's trials: which parameters mattered, and learning curves by one of them."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tcup.analysis.charts import COLOURS, SHAPES, Figure, Marker, bars, lines, scatter, spread
from tcup.analysis.formats import axis_name, number, pairs
from tcup.analysis.plots import Result, heat_maps, is_number, reported_on, short_names, varied
from tcup.analysis.results import CheckpointRef, SweepResults
from tcup.errors import InputError
from tcup.spec import space
from tcup.spec.messages import suggestion
from tcup.storage.pareto import ParetoArchive
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

_USUAL_GROUPING = "rl.replay_fraction"
_FEWEST_TRIALS = 4
_RANGES = 4
_MOST_FAINT = 20
_MOST_TRIALS, _MOST_SETTINGS = 400, 12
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
            axis_name(metric),
        )
        for metric, each in shares.items()
    ]
    caption = (
        f"Shares of what a random forest explains in the results of {len(results):,} trials. "
        "They are rough below a few dozen trials, and favour parameters with many values."
    )
    title = f"Parameter importance {reported_on(state.config)}"
    return [
        Figure("importance", title, panels, caption, margin=160, zooms=False, key=reported_on(state.config))
    ]


def setting_figures(state: SweepState) -> list[Figure]:
    """Each searched setting against each objective, which shows which way it matters."""
    results, config = _results(state, ["complete"]), state.config
    shown = results[:: len(results) // _MOST_TRIALS + 1]
    logarithmic = {name for name, each, _ in _ranges(state) if isinstance(each, space.Interval) and each.log}
    panels = []
    for name in (
        varied([params for params, _ in shown])[:_MOST_SETTINGS] if len(shown) >= _FEWEST_TRIALS else ()
    ):
        own = [(params[name], scores) for params, scores in shown if name in params]
        numeric = all(is_number(value) for value, _ in own)
        is_log = numeric and name in logarithmic and min(value for value, _ in own) > 0
        for metric in config.objectives:
            rows = [
                {"x": value if numeric else number(value), "y": scores[metric]}
                | {"details": pairs({name: value, metric: scores[metric]})}
                for value, scores in own
            ]
            panels.append(
                spread(rows, name, axis_name(metric), "log" if is_log else "linear" if numeric else "levels")
            )
    key = f"The chosen checkpoints of {len(shown):,} of {len(results):,} trials {reported_on(config)}."
    title, columns = (
        f"Settings against objectives {reported_on(config)}",
        3 if len(config.objectives) == 3 else 4,
    )
    return [Figure("settings", title, panels, key, columns, 130, zooms=False, key=key)] if panels else []


def _ranges(state: SweepState) -> Iterator[tuple[str, space.Range, space.Params]]:
    return space.ranges({stage.name: state.config.spec.get(stage.name) for stage in state.config.stages})


def branchings(state: SweepState) -> list[str]:
    """The settings, such as the family of the latent, of which the sweep has tried several branches."""
    differing = varied([trial.params for trial in state.trials.values()])
    return [
        n
        for n, each, _ in _ranges(state)
        if isinstance(each, space.Choice) and each.branches and n in differing
    ]


def fronts_by(results: SweepResults, by: Sequence[str], name: str = "front") -> Figure:
    """The feasible checkpoints, with a colour for each value of `by[0]` and a marker for each of `by[-1]`."""
    known = dict.fromkeys(each for sweep in results.sweeps for each in groupings(sweep.state))
    for setting in by:
        if setting not in known:
            raise InputError(f"--by: no setting {setting!r}{suggestion(setting, known)}")
    if len(by) > 2:
        raise InputError("--by: takes one setting for the colours, and at most one more for the markers")
    config, feasible = (
        results.config,
        [c for c in results.checkpoints if results.floors.allow(c) and not c.flagged],
    )
    checkpoints = feasible or results.checkpoints
    trials = [each.sweep.state.entries[each.trial] for each in checkpoints]
    # A checkpoint of an earlier stage belongs to no value of a later one's setting.
    values = [
        [
            _value(t, s) if s not in t.params or s in c.sweep.state.params(c) else None
            for c, t in zip(checkpoints, trials, strict=True)
        ]
        for s in by
    ]
    levels = [_levels(each) for each in values]
    members: dict[tuple[str, ...], list[CheckpointRef]] = {}
    for checkpoint, *labels in zip(checkpoints, *(names for _, names in levels), strict=True):
        members.setdefault(tuple(labels), []).append(checkpoint)
    (first, _), (last, _) = levels[0], levels[-1]
    places = {group: (first.index(group[0]), last.index(group[-1])) for group in members}
    markers = {
        ", ".join(group): Marker(COLOURS[colour % len(COLOURS)], 50, SHAPES[shape % len(SHAPES)])
        for group, (colour, shape) in sorted(places.items(), key=lambda each: each[1])
    }
    stride, drawn = len(checkpoints) // _MOST_TRIALS + 1, []
    for group, own in members.items():
        front = {each.place for each in ParetoArchive(config.objectives, {}, own).front()}
        drawn += [
            (", ".join(group), c, c.place not in front)
            for n, c in enumerate(own)
            if c.place in front or not n % stride
        ]
    y, *across = config.objectives
    panels = []
    for x in across or [""]:
        rows = [
            {"x": each.metrics[x] if x else each.trial, "y": each.metrics[y], "group": group, "faint": faint}
            | {"details": f"trial {each.trial}, {each.name} step {each.step}"}
            for group, each, faint in drawn
        ]
        axes = axis_name(x, config.reports_on) if x else "Trial", axis_name(y, config.reports_on)
        panels.append(scatter(rows, markers, *axes, ", ".join(by)))
    where = reported_on(config)
    kind = "Feasible checkpoints" if feasible else "No checkpoint is feasible"
    key = f"{kind} {where}. Solid points are the front of their group."
    return Figure(name, f"Fronts by {' and '.join(by)} {where}", panels, key, height=320, key=key)


def _chosen_values(trial: Trial) -> dict[str, Any]:
    return {**trial.params, "variant": trial.variant, "seed": trial.seed}


def _all_values(trial: Trial) -> dict[str, Any]:
    return {**space.flatten(trial.settings), **_chosen_values(trial)}


def groupings(state: SweepState) -> list[str]:
    """What curves can be grouped by."""
    # Trials that searched the same parameters have the same settings.
    kinds = {tuple(trial.params): trial for trial in state.trials.values()}
    return list(dict.fromkeys(name for trial in kinds.values() for name in _all_values(trial)))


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
        panels.append(lines(rows, f"{axis_name(stage)} step", axis_name(metric, config.reports_on), by=by))
    title = f"Learning curves{f' by {by}' if by else ''} {reported_on(config)}"
    caption = "A thick line is the mean of the trials that reached a step. Step 0 is where they started."
    return [Figure("curves", title, panels, caption, key=f"{caption} {reported_on(config)}")]


def _value(trial: Trial, setting: str) -> Any:
    return trial.params[setting] if setting in trial.params else _all_values(trial).get(setting)


def _groups(trials: Sequence[Trial], by: str) -> dict[str, list[Trial]]:
    titles, names = _levels([_value(trial, by) for trial in trials])
    groups: dict[str, list[Trial]] = {title: [] for title in titles}
    for trial, name in zip(trials, names, strict=True):
        groups[name].append(trial)
    return groups


def _levels(values: Sequence[Any]) -> tuple[list[str], list[str]]:
    """The groups in order, and the group of each value. Many numbers are put in ranges."""
    numbers = sorted(set(filter(is_number, values)))
    if len(numbers) > _RANGES + 1:
        parts = [[numbers[index] for index in part] for part in np.array_split(range(len(numbers)), _RANGES)]
    else:
        parts = [[each] for each in numbers]
    ends = short_names(end for part in parts for end in (part[0], part[-1]))
    titles = [" to ".join(dict.fromkeys([ends[part[0]], ends[part[-1]]])) for part in parts]
    names = {each: title for title, part in zip(titles, parts, strict=True) for each in part}
    own = [names[value] if is_number(value) else number(value) for value in values]
    return list(dict.fromkeys([*titles, *own])), own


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
