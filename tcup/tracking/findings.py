"""What analysis has found about a sweep, and where that goes in MLflow."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcup.analysis.statistics import margin
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.content import safe_name, safe_value

if TYPE_CHECKING:
    from tcup.tracking.runs import Runs


@dataclass(frozen=True)
class Findings:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """For the sweep's own run."""
    comparison: Mapping[str, Any] | None = None
    """As `ablate` gives it."""


Analyse = Callable[[SweepStorage, SweepState], Findings]


def findings(storage: SweepStorage, state: SweepState) -> Findings:
    """What the mirror shows beyond the record itself."""
    from tcup.analysis.front import front_files
    from tcup.analysis.variants import stored_comparison

    return Findings(front_files(storage, state), stored_comparison(storage))


def nothing(storage: SweepStorage, state: SweepState) -> Findings:
    return Findings()


def write_findings(runs: "Runs", state: SweepState, findings: Findings) -> None:
    if findings.files:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            for name, content in findings.files.items():
                Path(scratch, name).write_bytes(content)
            runs.attach(Path(scratch))
    if comparison := findings.comparison:
        for variant in comparison["variants"]:
            _write_variant(runs, state, variant, comparison)


def _write_variant(
    runs: "Runs", state: SweepState, variant: Mapping[str, Any], comparison: Mapping[str, Any]
) -> None:
    key, split = safe_value(variant["name"]), comparison["split"]
    if runs.run_id(key) is None:
        return
    scores = {"seeds": len(variant["seeds"]), "flagged": variant["flagged"]}
    scores |= {f"cost/{name}": value for name, value in variant["cost"].items()}
    for name, interval in variant["metrics"].items():
        is_baseline = variant["difference"] is None
        difference = dict.fromkeys(interval, 0.0) if is_baseline else variant["difference"].get(name, {})
        scores |= _figures(f"{split}/{name}", interval) | _figures(f"{split}/{name}_difference", difference)
    runs.score(key, {safe_name(name): value for name, value in scores.items()})
    runs.tag(key, {"baseline": safe_value(comparison["baseline"])})
    for run in variant["runs"]:
        trial = state.trials.get(run["trial"])
        if trial and (chosen := state.chosen(trial)):
            own = {safe_name(f"{split}/{name}"): value for name, value in run["metrics"].items()}
            runs.score(trial.id, own, chosen.step)


def _figures(name: str, interval: Mapping[str, Any]) -> dict[str, Any]:
    """Named as in ablation.csv. The margin follows the ±, so an interval cut at a bound has none."""
    figures = {name: interval.get("mean"), f"{name}_margin": margin(interval)}
    return figures | {f"{name}_{end}": interval.get(end) for end in ("low", "high")}
