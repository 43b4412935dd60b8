"""Compares variants across seeds: means, t intervals, and differences from a baseline paired by seed."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, cast

from pydantic import Field

from tcup.analysis.evaluate import Evaluations, Scored, check_same_inputs
from tcup.analysis.formats import columns_of
from tcup.analysis.results import heading
from tcup.analysis.schema import Ablation, Interval, Metrics, Run, Seeds, Variant
from tcup.analysis.statistics import mean_interval
from tcup.protocol.trainable import Split
from tcup.storage.checksums import parse_versioned
from tcup.storage.locations import Location
from tcup.storage.schema import Entry, Trial
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.sweep import SweepStorage

COMPARISON = "ablation.json"
"""In the sweep's folder: what `ablate` last found."""

Limits = Mapping[str, tuple[float, float]]
"""The least and the most that each metric can be, where that is known."""

_TWO_SEEDS = "Two seeds tell next to nothing: their 95% interval is 12.7 standard errors each way"


def summarise(runs: Iterable[Metrics], limits: Limits | None = None) -> dict[str, Interval]:
    """A metric that any run lacks has no mean, since one over the other runs would pass for all of them."""
    runs, found = list(runs), {}
    for name in columns_of(runs):
        values = [value for run in runs if (value := run.get(name)) is not None]
        found[name] = mean_interval(values if len(values) == len(runs) else [], *(limits or {}).get(name, ()))
    return found


class SeedScores:
    """Gathers the scores of one configuration, seed by seed."""

    def __init__(self, evaluations: Evaluations, split: Split, references: Location | None) -> None:
        self._evaluations, self._split, self._references = evaluations, split, references
        self.scores: dict[int, Scored] = {}
        self.result: Seeds = {"seeds": [], "runs": [], "missing": [], "metrics": {}}

    def leave_out(self, trial: Trial, reason: str) -> None:
        self.result["missing"].append({"seed": trial.seed, "trial": trial.id, "reason": reason})

    def add(self, trial: Trial, checkpoint: Checkpoint) -> None:
        """A run that the audit flags still counts, and is named."""
        scored = self._evaluations.score(checkpoint, self._split, self._references)
        objectives = self._evaluations.storage.config.objectives
        if lacking := [name for name in objectives if scored.metrics.get(name, 0) is None]:
            self.leave_out(trial, f"its {lacking[0]} on {self._split} is not a number")
            return
        flags = scored.flags or self._evaluations.score(checkpoint, "validation").flags
        if checkpoint.flagged and not flags:
            flags = ["The audit flagged it during training."]
        self.scores[trial.seed] = scored
        self.result["seeds"].append(trial.seed)
        self.result["runs"].append(
            Run(
                seed=trial.seed,
                trial=trial.id,
                checkpoint=checkpoint.path,
                metrics=scored.metrics,
                flags=flags,
            )
        )

    def summary(self, limits: Limits) -> Seeds:
        return {**self.result, "metrics": summarise((each.metrics for each in self.scores.values()), limits)}


def problems(seeds: Mapping[str, Any], flags_count: bool = True) -> list[str]:
    """A sentence for each seed that is left out or flagged."""
    found = [f"seed {run['seed']} is left out: {run['reason']}" for run in seeds["missing"]]
    flagged = [run for run in seeds["runs"] if run["flags"] and flags_count]
    return found + [f"seed {run['seed']} is flagged: {' '.join(run['flags'])}" for run in flagged]


def compare_variants(
    state: SweepState,
    trials: Iterable[Trial],
    evaluations: Evaluations,
    split: Split,
    references: Location | None,
    baseline: str,
    limits: Limits,
) -> list[Variant]:
    """An entry for each variant of `trials`. Each trial's checkpoint is chosen on validation data."""
    gathered: dict[str, SeedScores] = {}
    params = {}
    for trial in trials:
        own = gathered.setdefault(str(trial.variant), SeedScores(evaluations, split, references))
        params[str(trial.variant)] = trial.params
        chosen = evaluations.chosen(state, trial) if state.status(trial) == "complete" else None
        if chosen is None:
            own.leave_out(trial, state.error(trial) or "not finished")
        elif not state.has_weights(chosen):
            own.leave_out(trial, f"the weights of its best step, {chosen.step}, were not kept")
        else:
            own.add(trial, chosen)
    check_same_inputs((name, each.inputs) for name, own in gathered.items() for each in own.scores.values())
    base = gathered[baseline].scores if baseline in gathered else {}
    widest = {name: (least - most, most - least) for name, (least, most) in limits.items()}
    variants: list[Variant] = []
    for name, own in gathered.items():
        paired = [
            minus(each.metrics, base[seed].metrics) for seed, each in own.scores.items() if seed in base
        ]
        costs = summarise(each.cost for each in own.scores.values())
        variants.append(
            {
                "name": name,
                "params": params[name],
                **own.summary(limits),
                "difference": None if name == baseline else summarise(paired, widest),
                "cost": {kind: each["mean"] for kind, each in costs.items()},
                "flagged": sum(bool(run["flags"]) for run in own.result["runs"]),
            }
        )
    return variants


UNCHANGED = "changed nothing"


def changed_nothing(variant: Mapping[str, Any]) -> bool:
    """Whether every seed has the baseline's scores, as when its setting has no effect beside the others."""
    paired = (variant["difference"] or {}).values()
    return bool(paired) and not any(each["mean"] or each["low"] or each["high"] for each in paired)


def minus(values: Metrics, base: Metrics) -> Metrics:
    return {
        name: None if value is None or (other := base.get(name)) is None else value - other
        for name, value in values.items()
    }


def caveat(seed_lists: Iterable[Sequence[int]], baseline: Container[int] = ()) -> str:
    """What to say beside intervals over these seeds, or over those that they share with the baseline's."""
    counts = (n for seeds in seed_lists for n in (len(seeds), sum(seed in baseline for seed in seeds)))
    return _TWO_SEEDS if 2 in counts else ""


def comparison_caveat(variants: Sequence[Mapping[str, Any]]) -> str:
    baseline = [seed for variant in variants if variant["difference"] is None for seed in variant["seeds"]]
    return caveat((variant["seeds"] for variant in variants), baseline)


def headline_metrics(entries: Iterable[Mapping[str, Any]], objectives: Container[str]) -> list[str]:
    """The first few of the entries' metrics in the trainable's order, and every objective."""
    names = columns_of(entry["metrics"] for entry in entries)
    return [name for index, name in enumerate(names) if index < 4 or name in objectives]


class _Stored(Entry):
    objectives: dict[str, str]
    split: str
    baseline: str
    grid: bool
    variants: list[dict[str, Any]]
    references: str | None = None
    warnings: list[str] = Field(default_factory=list)
    problems: list[str] = Field(default_factory=list)


def stored_comparison(storage: SweepStorage) -> Ablation | None:
    """What `ablate` last found, with each checkpoint's path relative to the sweep's folder."""
    content = storage.store.read(COMPARISON)
    if content is None:
        return None
    stored = parse_versioned(_Stored, content, storage.store.uri(COMPARISON))
    for variant in stored.variants:  # Earlier releases stored no `std` in an interval.
        for name, again in summarise(run["metrics"] for run in variant["runs"]).items():
            variant["metrics"][name].setdefault("std", again["std"])
    return cast(Ablation, {**heading(storage), **dict(stored)})
