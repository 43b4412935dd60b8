"""Runs a spec's variants across seeds, and compares them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.comparison_files import store_comparison
from tcup.analysis.evaluate import Evaluations, check_split
from tcup.analysis.results import heading
from tcup.analysis.variants import compare, comparison_caveat
from tcup.documents import read_text
from tcup.errors import InputError, TcupError
from tcup.protocol.trainable import Split
from tcup.spec.messages import suggestion
from tcup.spec.spec import Overrides, Spec
from tcup.storage.identity import stored_trials
from tcup.storage.locations import Location
from tcup.storage.state import Listener
from tcup.storage.sweep import SweepStorage
from tcup.sweeps import SpecSource, loaded_spec, run_sweep
from tcup.tracking.findings import Findings
from tcup.tracking.sync import attach

DEFAULT_SEEDS = 3


def ablate(
    spec: SpecSource = "ablation",
    *,
    out: Location,
    data: Location | None = None,
    seeds: int | Sequence[int] | None = None,
    baseline: str | None = None,
    split: Split = "test",
    references: Location | None = None,
    overrides: Overrides = (),
    address: str | None = None,
    reuse: Sequence[Location] = (),
    retry_failed: bool = False,
    revise: bool = False,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Run each variant once for each seed, and score the checkpoint that each run chose on `split`.

    It resumes as a sweep does. `seeds` is a count or a list, and defaults to the spec's or to three.
    `baseline` defaults to the spec's, or to the first variant.
    """
    loaded = loaded_spec(spec, overrides)
    if seeds is not None or loaded.seeds is None:
        loaded = loaded.changed({"seeds": DEFAULT_SEEDS if seeds is None else seeds})
    names = list(dict.fromkeys(str(each.variant) for each in loaded.variant_trials()))
    baseline = baseline or loaded.baseline or names[0]
    if baseline not in names:
        raise InputError(f"--baseline: no variant {baseline!r}{suggestion(baseline, names)}")
    check_split(split)
    references = None if references is None else Path(references).expanduser()
    if references:
        read_text(references)  # A wrong path should not wait for the training to end.
    status = run_sweep(
        loaded,
        data=data,
        out=out,
        address=address,
        reuse=reuse,
        retry_failed=retry_failed,
        revise=revise,
        listeners=listeners,
        allow_changed_code=allow_changed_code,
    )
    storage = SweepStorage.open(status["folder"])
    state = storage.read()
    trials = stored_trials(state, loaded.method, loaded.variant_trials())
    trials.sort(key=lambda trial: (names.index(str(trial.variant)), trial.seed))
    others = [SweepStorage.open(location) for location in reuse]
    evaluations = Evaluations(storage, None, loaded.trainable, references, others, say)
    variants = compare(
        state,
        trials,
        baseline,
        lambda checkpoint: evaluations.score(checkpoint, split),
        loaded.method.bounds,
    )
    result = {
        **heading(storage),
        "split": split,
        "references": references and references.name,
        "baseline": baseline,
        "grid": not loaded.variants and loaded.sampler == "grid",
        "variants": variants,
        "warnings": list(filter(None, [comparison_caveat(variants)])),
    }
    _publish(storage, result, loaded, say)
    for run in (run for variant in variants for run in variant["runs"]):
        run["checkpoint"] = storage.store.uri(run["checkpoint"])
    return result | {"tracking_uri": status["tracking_uri"]}


def _publish(
    storage: SweepStorage, result: Mapping[str, Any], spec: Spec, say: Callable[[str], None]
) -> None:
    """Put the tables and plots in the sweep's folder, and the comparison in MLflow."""
    files = store_comparison(storage, result)
    if spec.tracking.enabled:
        try:
            attach(storage, files, spec.tracking.uri, lambda *_: Findings(comparison=result))
        except TcupError as error:
            say(f"The comparison is not in MLflow yet; `tcup sync` adds it. {error}")
