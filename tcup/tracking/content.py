"""What MLflow should hold for a sweep, its variants and its trials, in names and values that it accepts."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from tcup.analysis.formats import number
from tcup.analysis.statistics import margin
from tcup.analysis.tables import with_margin
from tcup.analysis.variants import UNCHANGED, changed_nothing, headline_metrics
from tcup.files import short_hash
from tcup.protocol.trainable import named
from tcup.spec import space
from tcup.storage.schema import Picked, StageRun, StageStatus, Trial
from tcup.storage.state import Checkpoint, SweepState

SWEEP_TAG = "tcup.sweep"
VARIANT_TAG = "tcup.variant"
"""Not `variant`, which selects the variant's trials."""
POINT_TAG = "tcup.point"
"""On the run of a checkpoint that is on the front or picked, unless its trial's run shows it."""
MODEL_TAG = "tcup.model"
"""On a run whose artifacts hold a registered model."""

_LONGEST_NAME = 250
_MOST_CHARTS = 4
_LONGEST_VALUE = 5000
_STATUSES: dict[StageStatus, str] = {"complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}

RunKey = int | str | tuple[str] | None
"""A trial's number, a variant's `safe_value`, a point's path, or None for the sweep's own run."""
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
    parent: RunKey = None
    """The run that it is nested in."""

    def digest(self) -> str:
        return short_hash(json.dumps([self.status, self.ended, self.params, self.points]))


def sweep_filter(sweep: str) -> str:
    """Selects a sweep's runs, in MLflow's search syntax."""
    return f"tags.`{SWEEP_TAG}` = '{sweep}'"


@dataclass(frozen=True)
class Marks:
    """The checkpoints that stand out, by their paths."""

    front: Mapping[str, Checkpoint] = field(default_factory=dict)
    picked: Mapping[str, tuple[Checkpoint, Picked]] = field(default_factory=dict)

    @classmethod
    def of(cls, state: SweepState, picks: Sequence[Picked]) -> "Marks":
        wanted = {(each.stage, each.step, each.time): each for each in picks}
        found = (
            (each, wanted.get((each.stage, each.step, each.time))) for each in state.checkpoints() if picks
        )
        return cls(
            {each.path: each for each in state.front()},
            {each.path: (each, pick) for each, pick in found if pick},
        )

    def checkpoints(self) -> list[Checkpoint]:
        return list(({path: each for path, (each, _) in self.picked.items()} | dict(self.front)).values())


def shown_checkpoint(state: SweepState, trial: Trial) -> Checkpoint | None:
    """The one whose scores the trial's own run has."""
    return state.chosen(trial) if state.status(trial) in ("complete", "pruned") else None


def _checkpoint_content(
    state: SweepState, checkpoint: Checkpoint, marks: Marks, comparison: Comparison
) -> tuple[dict[str, Any], list[Point]]:
    """Its tags and its scores. If trials share it, it is marked only for the first."""
    config, point = state.config, marks.front.get(checkpoint.path)
    first, pick = marks.picked.get(checkpoint.path, (None, None))
    picked = bool(first and first.trial == checkpoint.trial)
    tags = {
        "checkpoint": checkpoint.path,
        "pareto": bool(point and point.trial == checkpoint.trial),
        "picked": picked or None,
        "flagged": checkpoint.flagged,
    }
    scores = _compared_scores(comparison, checkpoint)
    scores |= {f"test/{name}": value for name, value in pick.test.items()} if pick and picked else {}
    scores |= {f"{config.reports_on}/{name}": value for name, value in checkpoint.metrics.items()}
    scores |= {name: value for name, value in checkpoint.metrics.items() if name in config.objectives}
    return tags, _points(scores, checkpoint.step, checkpoint.time)


def point_content(state: SweepState, checkpoint: Checkpoint, marks: Marks) -> RunContent:
    trial = state.entries[checkpoint.trial]
    chain = state.chain(trial)[: trial.stages.index(checkpoint.stage) + 1]
    tags, points = _checkpoint_content(state, checkpoint, marks, None)
    tags |= {POINT_TAG: checkpoint.path, "of_trial": trial.id, "seed": trial.seed}
    settings = {stage.name: trial.settings[stage.name] for stage in chain}
    return RunContent(
        name=safe_value(f"trial {trial.id}, {checkpoint.name} step {checkpoint.step}")[:_LONGEST_NAME],
        status="FINISHED",
        started=trial.created,
        ended=max(trial.created, checkpoint.time),
        params=_texts({**state.params(checkpoint), **space.flatten(settings)}),
        tags=_tags(tags | _provenance_tags(state, chain)),
        points=points,
        prefixes=(f"{state.config.reports_on}/",),
        parent=trial.id,
    )


def trial_content(
    state: SweepState, trial: Trial, marks: Marks, comparison: Comparison, live: bool
) -> RunContent:
    """`live` says whether a driver is at work, or else no run is RUNNING."""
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
        "front_points": sum(each.trial == trial.id for each in marks.front.values()),
        **{f"stage.{stage.name}": stage.key for stage in chain},
        **_provenance_tags(state, chain),
    }
    if chosen := shown_checkpoint(state, trial):
        own, scores = _checkpoint_content(state, chosen, marks, comparison)
        tags, points = tags | own, points + scores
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
    tags = {VARIANT_TAG: variant, **_provenance_tags(state, stages)}
    compared = (
        next((each for each in comparison["variants"] if each["name"] == variant), None)
        if comparison
        else None
    )
    scores = _variant_scores(comparison, compared) if comparison and compared else {}
    if comparison:
        tags |= {
            "baseline": comparison["baseline"],
            **(_differences(comparison, compared) if compared else {}),
        }
    return RunContent(
        name=safe_value(variant)[:_LONGEST_NAME],
        status="RUNNING" if live else overall_status(state, trials),
        started=started,
        ended=_ended(started, stages),
        params=_texts({**latest.params, **space.flatten(latest.settings)}),
        tags=_tags(tags),
        points=_points(scores, 0, started),
        prefixes=("",),
    )


def _differences(comparison: Mapping[str, Any], variant: Mapping[str, Any]) -> dict[str, str]:
    """A tag for each objective, which reads as a cell of ablation.md does."""
    paired = variant["difference"]
    same = "baseline" if paired is None else UNCHANGED if changed_nothing(variant) else None
    return {
        _difference_tag(name): same or with_margin(paired.get(name), signed=True).text()
        for name in comparison["objectives"]
    }


def _difference_tag(metric: str) -> str:
    return f"{metric} vs baseline"


def _variant_scores(comparison: Mapping[str, Any], variant: Mapping[str, Any]) -> dict[str, float | None]:
    """As in ablation.md. The margin follows the ±, so an interval that is cut at a bound has none."""
    scores = {"seeds": len(variant["seeds"]), "flagged": variant["flagged"]}
    scores |= {f"cost/{cost}": value for cost, value in variant["cost"].items()}
    for metric in headline_metrics([variant], comparison["objectives"]):
        own = variant["metrics"][metric]
        is_baseline = variant["difference"] is None
        difference = dict.fromkeys(own, 0.0) if is_baseline else variant["difference"].get(metric, {})
        for suffix, interval in (("", own), ("_difference", difference)):
            stem = f"{comparison['split']}/{metric}{suffix}"
            scores |= {stem: interval.get("mean"), f"{stem}_margin": margin(interval)}
            scores |= {f"{stem}_{end}": interval.get(end) for end in ("low", "high")}
    return {name: value and float(number(round(value, 10))) for name, value in scores.items()}


def sweep_content(state: SweepState, live: bool, behind: int | None = None) -> RunContent:
    """`behind` is the number of trials whose runs are missing or old. None leaves that tag as it is."""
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
    tags = {"spec": spec, **{f"trials.{name}": counts[name] for name in get_args(StageStatus)}}
    tags |= {"trials_behind": behind}
    return RunContent(
        name=safe_value(config.name)[:_LONGEST_NAME],
        status="RUNNING" if live else overall_status(state, state.trials.values()),
        started=config.created,
        ended=_ended(config.created, stages),
        params=_texts(params),
        tags=_tags(tags | _provenance_tags(state, stages)),
    )


def hypervolumes(state: SweepState, most: int) -> list[tuple[int, float]]:
    """How many trials had a result and the hypervolume by then, at up to `most` times. The last is now."""
    ended = [t for t in state.trials.values() if state.status(t) in ("complete", "pruned")]
    ended.sort(key=lambda trial: state.current(trial).updated or 0)
    archive, reference, size, history = state.archive(), state.reference(), len(ended) // most + 1, []
    for end in range(size, len(ended), size):
        archive.add(
            c for t in ended[end - size : end] for run in state.chain(t) for c in state.checkpoints_of(t, run)
        )
        history.append((end, archive.hypervolume(reference)))
    return [*history, (len(ended), state.hypervolume())] if ended else []


def overall_status(state: SweepState, trials: Iterable[Trial]) -> str:
    """The status of the run that holds these trials, once no driver is at work."""
    statuses = {_STATUSES.get(state.status(trial), "KILLED") for trial in trials}
    if not statuses or "KILLED" in statuses:
        return "KILLED"
    return "FINISHED" if "FINISHED" in statuses else "FAILED"


def view_state(state: SweepState, sweep: str, comparison: Comparison) -> str:
    """The runs table that `tcup ui` links to: the sweep's runs, best first, with the columns that matter."""
    config, trials = state.config, state.trials.values()
    shown, split, tags = sweep_filter(sweep), config.reports_on, ["pareto", "picked"]
    if comparison:  # A row for each variant. Its seeds are a click away.
        shown += f" and tags.`{VARIANT_TAG}` LIKE '%'"
        split, tags = comparison["split"], list(map(_difference_tag, config.objectives))
    scores = [safe_name(f"{split}/{name}") for name in config.objectives]
    if any(trial.variant is not None for trial in trials):
        varied = dict.fromkeys(name for trial in trials for name in trial.params)
        params = [name for name in varied if len({repr(trial.params.get(name)) for trial in trials}) > 1]
    else:
        params = [name for name, *_ in space.ranges({s.name: config.spec.get(s.name) for s in config.stages})]
    columns = [f"metrics.`{name}`" for name in scores] + [f"tags.`{safe_name(name)}`" for name in tags]
    columns += [f"params.`{safe_name(name)}`" for name in params]
    charts = [
        {"type": "BAR", "uuid": f"tcup-{place}", "metricKey": name, "metricSectionId": "objectives"}
        for place, name in enumerate(scores[:_MOST_CHARTS])
    ]
    while True:
        view = {
            "searchFilter": shown,
            "orderByKey": f"metrics.`{scores[0]}`",
            "orderByAsc": next(iter(config.objectives.values())) == "min",
            "compareRunCharts": charts,
            "compareRunSections": [
                {"uuid": "objectives", "name": "Objectives", "display": True, "isReordered": True}
            ],
            "isAccordionReordered": True,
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
