"""Compares variants across seeds: means, t intervals, and differences from a baseline paired by seed."""

import statistics
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from tcup.analysis.evaluate import Scored
from tcup.analysis.statistics import Interval, mean_interval
from tcup.storage.schema import Entry, Trial
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.sweep import SweepStorage, parse_versioned

COMPARISON = "ablation.json"
"""In the sweep's folder: what `ablate` last found."""

Values = Mapping[str, float | None]
Bounds = Mapping[str, tuple[float, float]]
"""The least and the most that each metric can be, where that is known."""

_TWO_SEEDS = "Two seeds tell next to nothing: their 95% interval is 12.7 standard errors each way"


class _Stored(Entry):
    data: str
    demo: bool
    objectives: dict[str, str]
    split: str
    baseline: str
    grid: bool
    variants: list[dict[str, Any]]


def stored_comparison(storage: SweepStorage) -> dict[str, Any] | None:
    content = storage.store.read(COMPARISON)
    return None if content is None else dict(parse_versioned(_Stored, content, storage.store.uri(COMPARISON)))


def caveat(seed_lists: Iterable[Sequence[int]], baseline: Container[int] = ()) -> str:
    """What to say beside intervals over these seeds, or over those that they share with the baseline's."""
    counts = (n for seeds in seed_lists for n in (len(seeds), sum(seed in baseline for seed in seeds)))
    return _TWO_SEEDS if 2 in counts else ""


def comparison_caveat(variants: Sequence[Mapping[str, Any]]) -> str:
    baseline = [seed for variant in variants if variant["difference"] is None for seed in variant["seeds"]]
    return caveat((variant["seeds"] for variant in variants), baseline)


def summarise(runs: Iterable[Values], bounds: Bounds | None = None) -> dict[str, Interval]:
    """Each metric, over the runs that have it."""
    columns = _columns(runs).items()
    return {name: mean_interval(values, *(bounds or {}).get(name, ())) for name, values in columns}


def deviations(runs: Iterable[Values]) -> dict[str, float | None]:
    """Each metric's sample standard deviation. One value has none."""
    return {name: statistics.stdev(values) if values[1:] else None for name, values in _columns(runs).items()}


def _columns(runs: Iterable[Values]) -> dict[str, list[float]]:
    columns: dict[str, list[float]] = {}
    for run in runs:
        for name, value in run.items():
            columns.setdefault(name, []).extend(() if value is None else [value])
    return columns


def compare(
    state: SweepState,
    trials: Iterable[Trial],
    baseline: str,
    score: Callable[[Checkpoint], Scored],
    bounds: Bounds,
) -> list[dict[str, Any]]:
    """An entry for each variant of `trials`, from the checkpoint that each complete trial chose."""
    variants: dict[str, dict[str, Any]] = {}
    scores: dict[str, dict[int, Scored]] = {}
    for trial in trials:
        name = str(trial.variant)
        entry = variants.setdefault(name, {"name": name, "params": trial.params, "runs": [], "missing": []})
        by_seed = scores.setdefault(name, {})
        run = {"seed": trial.seed, "trial": trial.id}
        chosen = state.chosen(trial)
        if chosen is None or state.status(trial) != "complete":
            entry["missing"].append(run | {"reason": state.error(trial) or "not finished"})
            continue
        scored = by_seed[trial.seed] = score(chosen)
        entry["runs"].append(
            run | {"checkpoint": chosen.path, "metrics": scored.metrics, "flags": scored.flags}
        )
    base = scores.get(baseline, {})
    widest = {name: (least - most, most - least) for name, (least, most) in bounds.items()}
    for name, by_seed in scores.items():
        paired = (_minus(by_seed[seed].metrics, base[seed].metrics) for seed in by_seed if seed in base)
        variants[name] |= {
            "seeds": list(by_seed),
            "metrics": summarise((each.metrics for each in by_seed.values()), bounds),
            "std": deviations(each.metrics for each in by_seed.values()),
            "difference": None if name == baseline else summarise(paired, widest),
            "cost": {k: each["mean"] for k, each in summarise(s.cost for s in by_seed.values()).items()},
            "flagged": sum(bool(each.flags) for each in by_seed.values()),
        }
    return list(variants.values())


def _minus(values: Values, base: Values) -> Values:
    return {
        name: None if value is None or (other := base.get(name)) is None else value - other
        for name, value in values.items()
    }


def headline_metrics(entries: Iterable[Mapping[str, Any]], objectives: Container[str]) -> list[str]:
    """The first few of the entries' metrics in the trainable's order, and every objective."""
    names = dict.fromkeys(name for entry in entries for name in entry["metrics"])
    return [name for index, name in enumerate(names) if index < 4 or name in objectives]
