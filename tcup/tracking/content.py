"""What MLflow should hold for a sweep and for each of its trials, in names and values that it accepts."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tcup.record.entries import StageStatus, Trial
from tcup.record.snapshot import Snapshot
from tcup.spec.space import flatten

_LONGEST_NAME = 250
_LONGEST_VALUE = 5000

_STATUSES: dict[StageStatus, str] = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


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

    def digest(self) -> str:
        return _hash(json.dumps([self.status, self.tags, self.points], sort_keys=True))


def front_trials(snapshot: Snapshot) -> set[int]:
    return {checkpoint.trial for checkpoint in snapshot.front()}


def trial_content(snapshot: Snapshot, trial: Trial, on_front: bool, live: bool) -> RunContent:
    """`live` says whether a driver is at work, without which no run may be RUNNING."""
    state, chain = snapshot.state(trial), snapshot.chain(trial)
    points = [
        Point(safe_name(f"{stage.name}/{name}"), value, _milliseconds(report.time), report.step)
        for stage in chain
        for report in stage.reports
        for name, value in report.metrics.items()
    ]
    if state in ("complete", "pruned") and (chosen := snapshot.chosen(trial)):
        points += [
            Point(safe_name(name), value, _milliseconds(chosen.time), chosen.step)
            for name, value in chosen.metrics.items()
        ]
    tags: dict[str, Any] = {"trial": trial.id, "state": state, "pareto": on_front, **_data_tags(snapshot)}
    tags |= {"seed": trial.seed} | {f"stage.{stage.name}": stage.key for stage in chain}
    if trial.variant is not None:
        tags["variant"] = trial.variant
    if state == "failed":
        tags["error"] = snapshot.error(trial)
    started = _milliseconds(trial.created)
    return RunContent(
        name=f"trial {trial.id}"
        if trial.variant is None
        else safe_value(f"{trial.variant}, seed {trial.seed}")[:250],
        status=_STATUSES.get(state, "RUNNING" if live else "KILLED"),
        started=started,
        ended=max([started, *(_milliseconds(stage.updated or 0) for stage in chain)]),
        params=_texts({**trial.params, **flatten(trial.settings)}),
        tags=_texts(tags),
        points=points,
    )


def sweep_content(snapshot: Snapshot, live: bool) -> RunContent:
    header = snapshot.header
    started = _milliseconds(header.created)
    params = {
        "trainable": header.spec.get("trainable"),
        "objectives": header.objectives,
        "data": header.data.name,
        "data.fingerprint": header.data.fingerprint,
    }
    # A parameter can never change, but a sweep that is extended changes its spec.
    spec = {name: value for name, value in header.spec.items() if name != "tracking"}
    tags = {"spec": spec, **_data_tags(snapshot)}
    status, ended, points = "RUNNING", started, []
    if not live:
        states = Counter(snapshot.state(trial) for trial in snapshot.trials.values())
        results = states["complete"] + states["pruned"]
        ended = max([started, *(_milliseconds(stage.updated or 0) for stage in snapshot.stages.values())])
        points = [Point("hypervolume", snapshot.hypervolume(), ended, results)] if results else []
        tags |= {f"trials.{state}": states[state] for state in _STATUSES}
        finished = results + states["failed"] == len(snapshot.trials) > 0
        status = "KILLED" if not finished else "FINISHED" if results else "FAILED"
    return RunContent(
        safe_value(header.name)[:250], status, started, ended, _texts(params), _texts(tags), points
    )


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


def _data_tags(snapshot: Snapshot) -> dict[str, Any]:
    return {"data": snapshot.header.data.name, "demo": snapshot.header.data.demo}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
