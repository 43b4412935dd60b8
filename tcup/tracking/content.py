"""What MLflow should hold for a sweep, its variants and its trials, in names and values that it accepts."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tcup.analysis.statistics import margin
from tcup.files import short_hash
from tcup.protocol.trainable import named
from tcup.spec import space
from tcup.storage.schema import StageRun, StageStatus, Trial
from tcup.storage.state import Checkpoint, SweepState

SWEEP_TAG = "tcup.sweep"
VARIANT_TAG = "tcup.variant"
"""Not `variant`, which selects the variant's trials."""
MODEL_TAG = "tcup.model"
"""On a run whose artifacts hold a registered model."""

_LONGEST_NAME = 250
_LONGEST_VALUE = 5000
_STATUSES: dict[StageStatus, str] = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}

RunKey = int | str | None
"""A trial's number, a variant's name as `safe_value` gives it, or None for the sweep's own run."""
Comparison = Mapping[str, Any] | None
"""What `ablate` last found, if it has run."""


class Point(NamedTuple):
    name: str
    value: float
    step: int
    time: float


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    started: float
    ended: float
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point] = field(default_factory=list)
    prefixes: tuple[str, ...] = ()
    """The run may have no other points under these prefixes."""
    parent: str | None = None
    """The variant whose run it is nested in, if it is not directly under the sweep's."""

    def digest(self) -> str:
        return short_hash(json.dumps([self.status, self.ended, self.params, self.points]))


def sweep_filter(sweep: str) -> str:
    """Selects a sweep's runs, in MLflow's search syntax."""
    return f"tags.`{SWEEP_TAG}` = '{sweep}'"


def trial_content(
    state: SweepState, trial: Trial, front: Mapping[str, Checkpoint], comparison: Comparison, live: bool
) -> RunContent:
    """`front` is by checkpoint name. `live` says whether a driver is at work, or else no run is RUNNING."""
    config, status, chain = state.config, state.status(trial), state.chain(trial)
    points = [
        Point(safe_name(f"{stage.name}/{name}"), value, report.step, report.time)
        for stage in chain
        for report in stage.reports
        for name, value in report.metrics.items()
    ]
    tags: dict[str, Any] = {
        "trial": trial.id,
        "state": status,
        "error": state.error(trial),
        "seed": trial.seed,
        "variant": trial.variant,
        "chosen_by": trial.chosen_by,
        "pareto": False,
        "front_points": sum(each.trial == trial.id for each in front.values()),
        **{f"stage.{stage.name}": stage.key for stage in chain},
        **_provenance_tags(state, chain),
    }
    chosen = state.chosen(trial) if status in ("complete", "pruned") else None
    if chosen:
        tags |= {"checkpoint": chosen.path, "pareto": chosen.path in front, "flagged": chosen.flagged}
        scores = _compared_scores(comparison, chosen)
        scores |= {f"{config.reports_on}/{name}": value for name, value in chosen.metrics.items()}
        scores |= {name: value for name, value in chosen.metrics.items() if name in config.objectives}
        points += _points(scores, chosen.step, chosen.time)
    if trial.variant is not None:
        name = f"{trial.variant}, seed {trial.seed}"
    else:
        name = f"blend {-trial.id}" if trial.id in state.blends else f"trial {trial.id}"
    return RunContent(
        name=safe_value(name)[:_LONGEST_NAME],
        status=_STATUSES.get(status, "RUNNING" if live else "KILLED"),
        started=trial.created,
        ended=_ended(trial.created, chain),
        params=_texts({**trial.params, **space.flatten(trial.settings)}),
        tags=_tags(tags),
        points=points,
        prefixes=(f"{config.reports_on}/", *(f"{stage.name}/" for stage in chain)),
        parent=None if trial.variant is None else safe_value(trial.variant),
    )


def _compared_scores(comparison: Comparison, chosen: Checkpoint) -> dict[str, float | None]:
    if comparison:
        for variant in comparison["variants"]:
            for run in variant["runs"]:
                if run["checkpoint"] == chosen.path:
                    return {f"{comparison['split']}/{name}": value for name, value in run["metrics"].items()}
    return {}


def variant_content(state: SweepState, variant: str, comparison: Comparison, live: bool) -> RunContent:
    """The run that holds a variant's trials, one for each seed. Its scores come from the comparison."""
    trials = [trial for trial in state.trials.values() if trial.variant == variant]
    stages = [stage for trial in trials for stage in state.chain(trial)]
    started, latest = trials[0].created, trials[-1]
    baseline = comparison["baseline"] if comparison else None
    return RunContent(
        name=safe_value(variant)[:_LONGEST_NAME],
        status="RUNNING" if live else overall_status(state, trials),
        started=started,
        ended=_ended(started, stages),
        params=_texts({**latest.params, **space.flatten(latest.settings)}),
        tags=_tags({VARIANT_TAG: variant, "baseline": baseline, **_provenance_tags(state, stages)}),
        points=_points(_variant_scores(comparison, variant), 0, started) if comparison else [],
        prefixes=("",),
    )


def _variant_scores(comparison: Mapping[str, Any], name: str) -> dict[str, float | None]:
    """Named as in ablation.csv. The margin follows the ±, so an interval cut at a bound has none."""
    variant = next((each for each in comparison["variants"] if each["name"] == name), None)
    if variant is None:
        return {}
    scores = {"seeds": len(variant["seeds"]), "flagged": variant["flagged"]}
    scores |= {f"cost/{cost}": value for cost, value in variant["cost"].items()}
    for metric, own in variant["metrics"].items():
        is_baseline = variant["difference"] is None
        difference = dict.fromkeys(own, 0.0) if is_baseline else variant["difference"].get(metric, {})
        for suffix, interval in (("", own), ("_difference", difference)):
            stem = f"{comparison['split']}/{metric}{suffix}"
            scores |= {stem: interval.get("mean"), f"{stem}_margin": margin(interval)}
            scores |= {f"{stem}_{end}": interval.get(end) for end in ("low", "high")}
    return scores


def sweep_content(state: SweepState, live: bool) -> RunContent:
    config, stages = state.config, list(state.stages.values())
    params = {
        "trainable": named(config.spec["trainable"]),
        "objectives": config.objectives,
        "data": config.data.name,
        "data.fingerprint": config.data.fingerprint,
    }
    # A tag, since a parameter can never change, and a sweep that is extended changes its spec.
    spec = {name: value for name, value in config.spec.items() if name != "tracking"}
    counts = Counter(map(state.status, state.trials.values()))
    tags = {"spec": spec, **{f"trials.{name}": counts[name] for name in _STATUSES}}
    return RunContent(
        name=safe_value(config.name)[:_LONGEST_NAME],
        status="RUNNING" if live else overall_status(state, state.trials.values()),
        started=config.created,
        ended=_ended(config.created, stages),
        params=_texts(params),
        tags=_tags(tags | _provenance_tags(state, stages)),
    )


def overall_status(state: SweepState, trials: Iterable[Trial]) -> str:
    """The status of the run that holds these trials, once no driver is at work."""
    statuses = {_STATUSES.get(state.status(trial), "KILLED") for trial in trials}
    if not statuses or "KILLED" in statuses:
        return "KILLED"
    return "FINISHED" if "FINISHED" in statuses else "FAILED"


def view_state(state: SweepState, sweep: str, comparison: Comparison) -> str:
    """The runs table that `tcup ui` links to: the sweep's runs, best first, with the columns that matter."""
    config, trials = state.config, state.trials.values()
    scores = [f"{config.reports_on}/{name}" for name in config.objectives]
    if any(trial.variant is not None for trial in trials):
        split = comparison["split"] if comparison else config.reports_on
        scores = [
            f"{split}/{name}{end}" for name in config.objectives for end in ("", "_difference")
        ] + scores
        named = dict.fromkeys(name for trial in trials for name in trial.params)
        params = [name for name in named if len({repr(trial.params.get(name)) for trial in trials}) > 1]
        order, ascending = "seeds", False  # which only variants have, so they come first
    else:
        params = [name for name, *_ in space.ranges({s.name: config.spec.get(s.name) for s in config.stages})]
        order, ascending = scores[0], next(iter(config.objectives.values())) == "min"
    columns = [f"metrics.`{safe_name(name)}`" for name in dict.fromkeys(scores)]
    columns += ["tags.`pareto`", *(f"params.`{safe_name(name)}`" for name in params)]
    while True:
        view = {
            "searchFilter": sweep_filter(sweep),
            "orderByKey": f"metrics.`{safe_name(order)}`",
            "orderByAsc": ascending,
            "selectedColumns": columns,
            "columnOrder": columns,
            "columnWidths": {column: 8 * len(column) - 30 for column in columns},
        }
        if len(json.dumps(view)) <= _LONGEST_VALUE:
            return json.dumps(view)
        columns.pop()


def _provenance_tags(state: SweepState, stages: Iterable[StageRun]) -> dict[str, Any]:
    """The data and the code behind the stages. MLflow's pages show the commit as a run's version."""
    config, made_by = state.config, [each for stage in stages for each in stage.made_by]
    commits = dict.fromkeys(each.commit for each in made_by if each.commit)
    return {
        "data": config.data.name,
        "demo": config.data.demo,
        "data_share": config.data_share,
        "inputs": config.inputs,
        "changed_code": any(each.changed_code for each in made_by),
        "tcup.version": ", ".join(dict.fromkeys(each.tcup for each in made_by)) or None,
        "mlflow.source.git.commit": ", ".join(commits) or None,
    }


def _ended(started: float, stages: Sequence[StageRun]) -> float:
    return max([started, *(stage.updated or 0 for stage in stages)])


def _points(scores: Mapping[str, float | None], step: int, time: float) -> list[Point]:
    return [Point(safe_name(name), value, step, time) for name, value in scores.items() if value is not None]


def _tags(values: Mapping[str, Any]) -> dict[str, str]:
    return _texts({name: value for name, value in values.items() if value is not None})


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {safe_name(name): safe_value(value) for name, value in values.items()}


@lru_cache(maxsize=4096)
def safe_name(name: str) -> str:
    """A name that MLflow accepts. One that had to change gets a hash, so that two never become one."""
    parts = re.sub(r"[^\w.\- /]", "_", name).split("/")
    safe = re.sub(r"^\.\.", "__", "/".join("_" if part in ("", ".", "..") else part for part in parts))
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 7]}-{short_hash(name, 6)}"


def safe_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # PostgreSQL stores neither NUL nor a lone surrogate.
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
