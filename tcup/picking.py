"""Chooses one checkpoint of a front, exports it, and checks that its scores hold up."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.blends import Blends, Recipe, recipe_of
from tcup.analysis.evaluate import Evaluations
from tcup.analysis.export import checked_target, export
from tcup.analysis.front import dropped_note
from tcup.analysis.results import CheckpointRef, SweepResults
from tcup.analysis.selection import Criteria, choose
from tcup.analysis.statistics import intervals
from tcup.analysis.variants import caveat, deviations, summarise
from tcup.errors import InputError, TcupError
from tcup.protocol.source import functions_in
from tcup.spec.spec import Spec
from tcup.storage.lease import hold_lease
from tcup.storage.locations import Location
from tcup.storage.state import Checkpoint, Listener, SweepState
from tcup.storage.sweep import SweepStorage
from tcup.sweeps import run_sweep
from tcup.tracking import registry


def confirmation_spec(state: SweepState, chosen: Checkpoint, count: int, trainable: str | None) -> Spec:
    """For a blend, it trains each of its ends."""
    config, recipe = state.config, recipe_of(state, chosen)
    first = max(trial.seed for trial in state.trials.values()) + 1
    trials = [state.trials[each.trial] for each in (recipe.of if recipe else [chosen])]
    variants: dict[str, Any] = {"confirmation": {"until": chosen.name}}
    if recipe:
        stage = recipe.of[0].name
        variants = {str(trial.id): {stage: trial.settings[stage]} for trial in trials}
    for name, _ in () if trainable else functions_in({trial.id: trial.settings for trial in trials}):
        raise InputError(
            f"--confirm: this trial calls {name}, and a stored name is never imported. "
            f"If you trust that module, pass --trainable {config.spec['trainable']}"
        )
    document = config.spec | trials[0].settings
    document |= {
        "trainable": trainable or config.spec["trainable"],
        "variants": variants,
        "seeds": list(range(first, first + count)),
        "start_from": state.chain(trials[0])[0].origin,
        "tracking": False,
        "keep": "all",
        **dict.fromkeys(("baseline", "start", "time_budget", "stop_after")),
    }
    return Spec.from_document(document, f"{config.name}-confirmation", [str(Path.cwd())])


def _at(fresh: SweepState, variant: str, seed: int, step: int) -> Checkpoint | None:
    found = (
        Checkpoint(trial.id, run.key, run.name, report.step, report.metrics, report.time)
        for trial in fresh.trials.values()
        if (trial.variant, trial.seed) == (variant, seed)
        for run in fresh.chain(trial)[-1:]
        for report in run.reports
        if report.step == step
    )
    return next(found, None)


def _blended(recipe: Recipe, seed: int, evaluations: Evaluations) -> Checkpoint | None:
    """The same blend, of the fresh runs with this seed."""
    storage = evaluations.storage
    with hold_lease(storage.store, driving=False):
        fresh = storage.read()
        ends = [found for each in recipe.of if (found := _at(fresh, str(each.trial), seed, each.step))]
        if len(ends) < len(recipe.of):
            return None
        if (again := Recipe(ends, recipe.weights)).key not in fresh.stages:
            blends = Blends(fresh, evaluations)
            with blends.blender(ends[0]) as blender:
                blends.enter(again, blends.make(again, blender))
    return next((each for each in storage.read().checkpoints() if each.stage == again.key), None)


def confirmation_scores(folder: str, spec: Spec, chosen: CheckpointRef, like: Evaluations) -> dict[str, Any]:
    """What the fresh runs score at the chosen step. Nothing is selected, so nothing is flattered.

    `like` says which corpus, trainable and references to use on test.
    """
    storage = SweepStorage.open(folder)
    fresh = storage.read()
    evaluations, on_test = dataclasses.replace(like, storage=storage), None
    recipe = recipe_of(chosen.sweep.state, chosen)
    runs = {
        seed: found
        for seed in spec.seed_list()
        if (
            found := _blended(recipe, seed, evaluations)
            if recipe
            else _at(fresh, "confirmation", seed, chosen.step)
        )
    }
    # Runs from before `keep: all` kept only their better steps, and a mean over those would be flattered.
    if all(storage.store.names(each.path) for each in runs.values()):
        on_test = [evaluations.score(each, "test").metrics for each in runs.values()]
    else:
        like.say(
            f"No test means: {folder} did not keep step {chosen.step}. Delete it to train those runs again."
        )
    reported = [each.metrics for each in runs.values()]
    return {
        "folder": folder,
        "reports_on": fresh.config.reports_on,
        "seeds": list(runs),
        "metrics": summarise(reported, spec.method.bounds),
        "std": deviations(reported),
        "test": summarise(on_test, spec.method.bounds) if on_test else None,
        "test_std": deviations(on_test) if on_test else None,
        "warnings": list(filter(None, [caveat([list(runs)])])),
    }


def export_pick(
    pool: SweepResults, criteria: Criteria, target: Path, allow_flagged: bool, references: Path | None
) -> tuple[CheckpointRef, dict[str, Any]]:
    def flags(member: CheckpointRef) -> Sequence[str]:
        return () if allow_flagged else member.sweep.evaluations.score(member, "validation").flags

    chosen, passed_over = choose(pool, criteria, flags)
    dropped = pool.dropped_without({each.place for each, _ in passed_over})
    if chosen is None:
        lines = [
            f"  trial {each.trial}, {each.name} step {each.step}: {' '.join(why)}"
            for each, why in passed_over
        ]
        advice = "To take one anyway, pass --allow-flagged."
        if count := sum(map(criteria.allows, dropped)):
            advice += f" {count:,} other steps qualify but have lost their weights; `tcup pareto` lists them."
        raise TcupError("\n".join(["the audit flags every checkpoint that qualifies:", *lines[:5], advice]))
    evaluations = chosen.sweep.evaluations
    with evaluations.opened(chosen) as (opened, corpus):
        validation = evaluations.score(chosen, "validation")
        # Without checksums, only loading a checkpoint shows that it is still whole.
        unverified = opened.provenance.files is None
        test = dataclasses.replace(evaluations, references=references).score(chosen, "test", unverified)
        export(opened, target, pool)
    return chosen, {
        **chosen.entry(),
        "reports_on": pool.config.reports_on,
        "checkpoint": str(target),
        "demo": corpus.demo,
        "validation": validation.metrics,
        "test": test.metrics,
        "intervals": intervals(validation.resamples) if validation.resamples else None,
        "audit": dataclasses.asdict(validation.audit) if validation.audit else None,
        "passed_over": [each.entry() | {"flags": why} for each, why in passed_over],
        "dropped": [each.entry() | {"checkpoint": None} for each in dropped],
        "damage": pool.damage(),
    }


def pick(
    folder: Location | Sequence[Location],
    to: Location,
    *,
    objectives: Mapping[str, str] | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    best: str | None = None,
    allow_flagged: bool = False,
    confirm: int = 0,
    register: str | None = None,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    address: str | None = None,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Choose a checkpoint of the front on validation data, and only then score it on test and export it.

    Within the bounds it takes the highest `best`, or else the knee, and passes over those that the audit
    flags. `confirm` trains its configuration again with that many fresh seeds. `register` is NAME or
    NAME@ALIAS in MLflow. `references` are for the test scores. `folder` and `objectives` are as for `pareto`.
    """
    pool = SweepResults.open(folder, objectives, data, trainable, say)
    if note := dropped_note(pool):
        say(note)
    criteria = Criteria(at_least or {}, at_most or {}, best)
    target = checked_target(to, pool)
    if register is not None:
        registry.parse_model_name(register)
    if confirm < 0:
        raise InputError(f"--confirm: should be a number of seeds, not {confirm}")
    file = Path(references).expanduser() if references else None

    chosen, result = export_pick(pool, criteria, target, allow_flagged, file)
    storage, evaluations = chosen.sweep.storage, chosen.sweep.evaluations
    trainable = evaluations.trainable
    result["confirmation"] = None
    if confirm:
        spec = confirmation_spec(chosen.sweep.state, chosen, confirm, trainable)
        out, source = storage.store.uri(f"confirmations/{chosen.stage}"), data or storage.config.data.source
        run_sweep(
            spec,
            data=source,
            out=out,
            address=address,
            retry_failed=True,
            allow_changed_code=allow_changed_code,
            listeners=listeners,
        )
        on_test = dataclasses.replace(evaluations, references=file)
        result["confirmation"] = confirmation_scores(out, spec, chosen, on_test)
    result["registered"] = register and registry.register(storage, target, register, chosen.trial, trainable)
    return result
