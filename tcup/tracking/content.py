"""What MLflow should hold for a sweep and for each of its trials, in names and values that it accepts."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from tcup.spec.space import flatten
from tcup.storage.schema import StageRun, StageStatus, SweepConfig, Trial
from tcup.storage.state import SweepState

_LONGEST_NAME = 250
_LONGEST_VALUE = 5000

_STATUSES: dict[StageStatus, str] = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}

RunKey = int | str | None
"""A trial's number, a variant's name as `safe_value` gives it, or None for the sweep's own run."""

SWEEP_TAG = "tcup.sweep"
VARIANT_TAG = "tcup.variant"
"""Not `variant`, which selects the variant's trials."""


class Point(NamedTuple):
    name: str
    value: float
    milliseconds: int
    step: int


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    started: int
    """In milliseconds, as is `ended`."""
    ended: int
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    parent: str | None = None
    """The variant whose run it is nested in, if it is not directly under the sweep's."""

    def digest(self) -> str:
        return _hash(json.dumps(self.points))


def sweep_filter(sweep: str) -> str:
    """Selects a sweep's runs, in MLflow's search syntax."""
    return f"tags.`{SWEEP_TAG}` = '{sweep}'"


def split_prefix(config: SweepConfig) -> str:
    """Names the data that the stages' scores come from."""
    return f"{config.reports_on}/"


def front_trials(state: SweepState) -> set[int]:
    return {checkpoint.trial for checkpoint in state.front()}


def trial_content(state: SweepState, trial: Trial, on_front: bool, live: bool) -> RunContent:
    """`live` says whether a driver is at work, without which no run may be RUNNING."""
    status, chain = state.status(trial), state.chain(trial)
    points = [
        Point(safe_name(f"{stage.name}/{name}"), value, _milliseconds(report.time), report.step)
        for stage in chain
        for report in stage.reports
        for name, value in report.metrics.items()
    ]
    if status in ("complete", "pruned") and (chosen := state.chosen(trial)):
        points += [
            Point(safe_name(prefix + name), value, _milliseconds(chosen.time), chosen.step)
            for prefix in ("", split_prefix(state.config))
            for name, value in chosen.metrics.items()
        ]
    tags: dict[str, Any] = {"trial": trial.id, "state": status, "pareto": on_front, **_data_tags(state)}
    tags |= {"seed": trial.seed} | {f"stage.{stage.name}": stage.key for stage in chain}
    tags |= _source_tags(chain)
    if trial.variant is not None:
        tags["variant"] = trial.variant
    if status == "failed":
        tags["error"] = state.error(trial)
    started = _milliseconds(trial.created)
    return RunContent(
        name=(f"blend {-trial.id}" if trial.id in state.blends else f"trial {trial.id}")
        if trial.variant is None
        else safe_value(f"{trial.variant}, seed {trial.seed}")[:250],
        status=_STATUSES.get(status, "RUNNING" if live else "KILLED"),
        started=started,
        ended=max([started, *(_milliseconds(stage.updated or 0) for stage in chain)]),
        params=_texts({**trial.params, **flatten(trial.settings)}),
        tags=_texts(tags),
        points=points,
        parent=None if trial.variant is None else safe_value(trial.variant),
    )


def variant_content(state: SweepState, trials: Sequence[Trial], live: bool) -> RunContent:
    """The run that holds a variant's trials, one for each seed. Its scores come from a comparison."""
    first = trials[0]
    stages = [stage for trial in trials for stage in state.chain(trial)]
    started = _milliseconds(first.created)
    return RunContent(
        name=safe_value(first.variant)[:250],
        status="RUNNING" if live else _overall_status(Counter(map(state.status, trials))),
        started=started,
        ended=max([started, *(_milliseconds(stage.updated or 0) for stage in stages)]),
        params=_texts({**first.params, **flatten(first.settings)}),
        tags=_texts({VARIANT_TAG: first.variant, **_data_tags(state), **_source_tags(stages)}),
        points=[],
    )


def variants(state: SweepState) -> dict[str, list[Trial]]:
    found: dict[str, list[Trial]] = {}
    for trial in state.trials.values():
        if trial.variant is not None:
            found.setdefault(safe_value(trial.variant), []).append(trial)
    return found


def sweep_status(state: SweepState) -> str:
    return _overall_status(Counter(map(state.status, state.trials.values())))


def _overall_status(states: Counter[StageStatus]) -> str:
    results = states["complete"] + states["pruned"]
    finished = results + states["failed"] == states.total() > 0
    return "KILLED" if not finished else "FINISHED" if results else "FAILED"


def sweep_content(state: SweepState, live: bool) -> RunContent:
    config = state.config
    started = _milliseconds(config.created)
    params = {
        "trainable": config.spec.get("trainable"),
        "objectives": config.objectives,
        "data": config.data.name,
        "data.fingerprint": config.data.fingerprint,
    }
    # A parameter can never change, but a sweep that is extended changes its spec.
    spec = {name: value for name, value in config.spec.items() if name != "tracking"}
    tags = {"spec": spec, **_data_tags(state), **_source_tags(state.stages.values())}
    status, ended, points = "RUNNING", started, []
    if not live:
        states = Counter(state.status(trial) for trial in state.trials.values())
        results = states["complete"] + states["pruned"]
        ended = max([started, *(_milliseconds(stage.updated or 0) for stage in state.stages.values())])
        points = [Point("hypervolume", state.hypervolume(), ended, results)] if results else []
        tags |= {f"trials.{name}": states[name] for name in _STATUSES}
        status = _overall_status(states)
    return RunContent(
        safe_value(config.name)[:250], status, started, ended, _texts(params), _texts(tags), points
    )


@lru_cache(maxsize=4096)
def safe_name(name: str) -> str:
    """A name that MLflow accepts. One that had to change gets a hash, so that two never become one."""
    parts = re.sub(r"[^\w.\- /]", "_", name).split("/")
    safe = re.sub(r"^\.\.", "__", "/".join("_" if part in ("", ".", "..") else part for part in parts))
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 7]}-{_hash(name)[:6]}"


def safe_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # PostgreSQL stores neither NUL nor a lone surrogate.
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {safe_name(name): safe_value(value) for name, value in values.items()}


def _data_tags(state: SweepState) -> dict[str, Any]:
    return {"data": state.config.data.name, "demo": state.config.data.demo}


def _source_tags(stages: Iterable[StageRun]) -> dict[str, str]:
    """The code that trained the stages. MLflow's pages show the commit as a run's version."""
    made_by = [each for stage in stages for each in stage.made_by]
    found = {
        "tcup.version": dict.fromkeys(each.tcup for each in made_by),
        "mlflow.source.git.commit": dict.fromkeys(each.commit for each in made_by if each.commit),
    }
    return {name: ", ".join(values) for name, values in found.items() if values}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
