"""Runs a spec's variants across seeds, and compares them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tcup.analysis.charts import can_draw, picture
from tcup.analysis.evaluate import Evaluations, check_split
from tcup.analysis.formats import DOCUMENTS, to_csv
from tcup.analysis.layout import Layout
from tcup.analysis.outputs import checked_file, write_file
from tcup.analysis.plots import comparison_figures
from tcup.analysis.results import heading, listed
from tcup.analysis.schema import Ablation
from tcup.analysis.tables import comparison_numbers, comparison_tables
from tcup.analysis.variants import COMPARISON, compare_variants, comparison_caveat, problems
from tcup.around import spec_around
from tcup.errors import InputError, Say, TcupError, saying
from tcup.files import read_text
from tcup.protocol.trainable import Split
from tcup.spec.messages import suggestion
from tcup.spec.spec import Overrides
from tcup.storage.identity import stored_trials
from tcup.storage.locations import Location
from tcup.storage.schema import FORMAT
from tcup.storage.state import Listener
from tcup.storage.sweep import SweepStorage
from tcup.sweeps import SpecSource, loaded_spec, run_sweep
from tcup.tracking.sync import update_mirror

logger = logging.getLogger(__name__)

DEFAULT_SEEDS = 3


def ablate(
    spec: SpecSource | None = None,
    *,
    out: Location,
    around: Location | None = None,
    data: Location | None = None,
    seeds: int | Sequence[int] | None = None,
    baseline: str | None = None,
    split: Split = "validation",
    references: Location | None = None,
    to: Sequence[Location] | Location = (),
    columns: Sequence[str] = (),
    caption: str | None = None,
    label: str | None = None,
    trainable: str | None = None,
    overrides: Overrides = (),
    address: str | None = None,
    reuse: Sequence[Location] = (),
    retry_failed: bool = False,
    revise: bool = False,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
    say: Say | None = None,
) -> Ablation:
    """Run each variant once for each seed, and score the checkpoint that each run chose on `split`.

    It resumes as a sweep does. `seeds` is a count or a list, and defaults to the spec's or to three.
    `baseline` defaults to the spec's, or to the first variant. `problems` names each failed or flagged seed.
    `spec` defaults to `ablation`. With `around`, a checkpoint is the baseline, and its sweep's spec serves.
    """
    layout, targets = (
        Layout(columns, caption, label),
        [checked_file(each, (".tex", ".md")) for each in listed(to)],
    )
    if around is None:
        loaded = loaded_spec("ablation" if spec is None else spec, overrides)
    else:
        with saying(say):
            loaded, data, home = spec_around(
                around, None if spec is None else loaded_spec(spec, ()), overrides, data, trainable
            )
        reuse = [*reuse, *home]
    if seeds is not None or loaded.seeds is None:
        loaded = loaded.changed({"seeds": DEFAULT_SEEDS if seeds is None else seeds})
    names = list(dict.fromkeys(str(each.variant) for each in loaded.variant_trials()))
    baseline = baseline or loaded.baseline or names[0]
    if baseline not in names:
        raise InputError(f"--baseline: no variant {baseline!r}{suggestion(baseline, names)}")
    check_split(split)
    if references is not None:
        read_text(Path(references).expanduser())  # A wrong path should not wait for the training to end.
    with saying(say):
        status = run_sweep(
            loaded,
            data=data,
            out=out,
            address=address,
            reuse=reuse,
            retry_failed=retry_failed,
            revise=revise,
            allow_changed_code=allow_changed_code,
            listeners=listeners,
        )
        storage = SweepStorage.open(status["folder"])
        state = storage.read()
        trials = stored_trials(state, loaded.method, loaded.variant_trials())
        trials.sort(key=lambda trial: (names.index(str(trial.variant)), trial.seed))
        evaluations = Evaluations(storage, data, loaded.trainable)
        variants = compare_variants(
            state, trials, evaluations, split, references, baseline, loaded.method.bounds
        )
        result: Ablation = {
            **heading(storage),
            "split": split,
            "references": None if references is None else Path(references).name,
            "baseline": baseline,
            "grid": not loaded.variants and loaded.sampler == "grid",
            "variants": variants,
            "warnings": list(filter(None, [comparison_caveat(variants)])),
            "problems": [f"{each['name']}, {problem}" for each in variants for problem in problems(each)],
        }
        # A time budget can end the sweep before some trials are even planned.
        planned = {(trial.variant, trial.seed) for trial in trials}
        unplanned = [each for each in loaded.variant_trials() if (each.variant, each.seed) not in planned]
        result["problems"] += [f"{each.variant}, seed {each.seed} has not run" for each in unplanned]
        update_mirror(storage, _store(storage, result), loaded.tracking.uri)
        for target in targets:
            write_file(
                target,
                DOCUMENTS[target.suffix.lower()[1:]](
                    layout.titled(comparison_tables(result, layout))
                ).encode(),
            )
        for problem in result["problems"]:
            logger.warning("%s", problem)
    for variant in variants:
        for run in variant["runs"]:
            run["checkpoint"] = storage.store.uri(run["checkpoint"])
    return {**result, "tracking_uri": status["tracking_uri"]}


def _store(storage: SweepStorage, result: Ablation) -> dict[str, bytes]:
    """Put the result, its tables and its plots in the sweep's folder. Returns the tables and plots."""
    tables = comparison_tables(result)
    files = {f"ablation.{kind}": write(tables).encode() for kind, write in DOCUMENTS.items()}
    files["ablation.csv"] = to_csv(comparison_numbers(result)).encode()
    if not can_draw():
        logger.warning("The plots are left out, because `ulimit -v` is too low to draw them.")
    for figure in comparison_figures(result) if can_draw() else ():
        files |= {f"{figure.name}.{kind}": picture(figure, kind) for kind in ("png", "pdf")}
    try:
        # Without the folder's path, so that it can move.
        storage.store.write_json(COMPARISON, {"format": FORMAT, **result, "folder": None})
        for name, content in files.items():
            storage.store.write(name, content)
    except OSError as error:
        raise TcupError(f"cannot write to {storage.store.location}: {error}") from None
    return files
