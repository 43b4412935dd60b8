"""How far a sweep has come, and how long the rest will take."""

import time
from collections import Counter

from tcup.storage.schema import FINISHED
from tcup.storage.state import SweepState

_RECENT = 256


def counts(state: SweepState) -> str:
    """Such as `12 of 24 trials finished (1 failed), 2 running`."""
    found, total = Counter(map(state.status, state.trials.values())), _total(state)
    ends = ", ".join(f"{found[each]:,} {each}" for each in ("pruned", "failed") if found[each])
    return (
        f"{sum(found[each] for each in FINISHED):,}{f' of {total:,}' if total else ''} trials finished"
        + (f" ({ends})" if ends else "")
        + (f", {found['running']:,} running" if found["running"] else "")
    )


def _total(state: SweepState) -> int | None:
    trials, seeds, variants = map(state.config.spec.get, ("trials", "seeds", "variants"))
    if seeds is not None:  # Then the variants run, and `trials` does not limit them.
        trials = len(variants or ()) * (len(seeds) if isinstance(seeds, list) else seeds)
    return trials and max(trials, len(state.trials))


def seconds_left(state: SweepState, spent: float, since: float) -> float | None:
    """By the time budget, or by the pace of the latest trials. The present driver began at `since`."""
    runs = map(state.current, state.trials.values())
    ends = sorted(run.updated or 0 for run in runs if run.state in FINISHED)
    start, *recent = [since, *(each for each in ends if each > since)][-_RECENT - 1 :]
    total, budget = _total(state), state.config.spec.get("time_budget")
    estimates = [max(0.0, budget - spent)] if budget else []
    if total and recent:
        estimates.append((total - len(ends)) * (time.time() - start) / len(recent))
    return min(estimates, default=None)
