"""Shows a front, picks one checkpoint of it, and confirms that one's scores with fresh seeds."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tcup.analysis.charts import PICTURES, drawn_data, picture
from tcup.analysis.evaluate import Evaluations
from tcup.analysis.front import (
    Criteria,
    described_front,
    dropped_note,
    front_file,
    front_picture,
    named_point,
    passed_over,
    select,
)
from tcup.analysis.layout import Layout
from tcup.analysis.outputs import checked_file, checked_target, export, write_file
from tcup.analysis.results import CheckpointRef, SweepResults, listed, open_sweeps
from tcup.analysis.schema import Confirmation, Front, OverSeeds, Pick
from tcup.analysis.statistics import intervals
from tcup.analysis.variants import SeedScores, caveat, problems, summarise
from tcup.blending import Blends, Recipe, recipe_of
from tcup.errors import InputError, Interrupted, Say, TcupError, saying
from tcup.files import read_text
from tcup.search.repeats import Repeats
from tcup.spec.spec import Spec
from tcup.spec.stored import stored_spec
from tcup.storage.environment import check_code
from tcup.storage.lease import hold_lease
from tcup.storage.locations import Location, open_store
from tcup.storage.schema import Picked, Trial
from tcup.storage.state import Checkpoint, Listener, SweepState, checkpoint_name
from tcup.storage.sweep import SweepStorage
from tcup.sweeps import run_sweep
from tcup.tracking import registry
from tcup.tracking.sync import update_mirror

logger = logging.getLogger(__name__)


def pareto(
    folder: Location | Sequence[Location],
    *,
    objectives: Mapping[str, str] | None = None,
    to: Sequence[Location] | Location = (),
    evaluate: bool = False,
    by: Sequence[str] | str = (),
    columns: Sequence[str] = (),
    caption: str | None = None,
    label: str | None = None,
    data: Location | None = None,
    trainable: str | None = None,
    say: Say | None = None,
) -> Front:
    """The checkpoints that meet the floors, have no flag, and that no other such beats on every objective.

    `folder` may be several that used the same data, and `objectives` replaces their own. It reads only the
    folders, unless `evaluate` has each point audited, which also gives any missing intervals. `to` names
    files to export it to: CSV, JSON, LaTeX, Markdown, or a picture. In a picture, the settings `by` give
    the colours and then the markers. `columns`, `caption` and `label` are for a table.
    """
    layout = Layout(columns, caption, label)
    targets = [
        checked_file(each, (".csv", ".json", ".tex", ".md", ".png", ".svg", ".pdf")) for each in listed(to)
    ]
    with saying(say):
        results = SweepResults(open_sweeps(folder, data, trainable), objectives)
        if evaluate:
            results.audit_front()
            _mirror_verdicts(results)
        front = described_front(results)
        for target in targets:
            kind = target.suffix.lower()[1:]
            if kind in PICTURES:
                figure = front_picture(front, results, [by] if isinstance(by, str) else by)
                write_file(target, picture(figure, kind))
                write_file(target.with_name(f"{target.name}.csv"), drawn_data(figure))
            else:
                write_file(target, front_file(kind, front, layout))
        if front["dropped"]:
            logger.info("%s", dropped_note(results))
    return front


def pick(
    folder: Location | Sequence[Location],
    to: Location,
    *,
    objectives: Mapping[str, str] | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    best: str | None = None,
    point: int | str | None = None,
    allow_flagged: bool = False,
    force: bool = False,
    confirm: int = 0,
    register: str | None = None,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    address: str | None = None,
    allow_changed_code: bool = False,
    listeners: Sequence[Listener] = (),
    say: Say | None = None,
) -> Pick:
    """Choose a checkpoint of the front on validation data, and only then score it on test and export it.

    Within the bounds it takes the `best` at a metric, such as `success` or `loss=min`, or else the knee.
    `point` takes a row of `pareto` instead, counted from 1.
    `force` replaces another sweep's export. `confirm` trains the configuration again with that many fresh
    seeds. `register` is NAME or NAME@ALIAS in MLflow. `references` are for the test scores.
    """
    criteria = Criteria(at_least or {}, at_most or {}, best)
    if point is not None and (at_least or at_most or best):
        raise InputError("--point names a checkpoint, so it cannot go with --best, --at-least or --at-most")
    if confirm < 0:
        raise InputError(f"--confirm: should be a number of seeds, not {confirm}")
    if register is not None:
        registry.parse_model_name(register)
    if references is not None:
        read_text(Path(references).expanduser())
    with saying(say):
        # Load. A bound on a metric takes the place of the spec's floor on it.
        sweeps = open_sweeps(folder, data, trainable)
        results = SweepResults(sweeps, objectives, {*criteria.at_least, *criteria.at_most}, allow_flagged)
        target = checked_target(to, [sweep.state for sweep in sweeps], force)

        # Select.
        try:
            chosen = select(results, criteria) if point is None else named_point(results, point)
        finally:
            _mirror_verdicts(results)
        if note := dropped_note(results):
            logger.info("%s", note)
        storage, evaluations = chosen.sweep.storage, chosen.sweep.evaluations
        again = _confirmation_spec(chosen, confirm, allow_changed_code) if confirm else None

        # Evaluate, and export.
        with evaluations.opened(chosen) as (opened, _):
            validation = evaluations.score(chosen, "validation")
            test = evaluations.score(chosen, "test", references)
            export(opened, target, storage, evaluations.corpus_path)
        with suppress(OSError):  # Someone else's folder may be read-only.
            storage.write_pick(
                Picked(stage=chosen.stage, step=chosen.step, time=chosen.time, test=test.metrics)
            )
        update_mirror(storage, front_only=True)

        # Confirm.
        confirmation = None
        if again:
            fresh = _train_again(again, chosen, address, allow_changed_code, listeners)
            confirmation = _confirmation(fresh, again, chosen, references, allow_flagged)

        # Register.
        model = None
        if register:
            model = registry.register(storage, target, register, chosen.trial, evaluations.trainable)
    return {
        **chosen.entry(),
        "checkpoint": str(target),
        "reports_on": storage.config.reports_on,
        "demo": test.demo,
        "inputs": test.inputs,
        "validation": validation.metrics,
        "test": test.metrics,
        "over_seeds": _over_seeds(chosen),
        "intervals": intervals(validation.resamples) if validation.resamples else None,
        "audit": dataclasses.asdict(validation.audit) if validation.audit else None,
        "passed_over": [each.flagged_entry() for each in passed_over(results, criteria)],
        "dropped": [each.entry() for each in results.dropped],
        "damage": results.damage(),
        "confirmation": confirmation,
        "registered": model,
    }


def _over_seeds(chosen: CheckpointRef) -> OverSeeds | None:
    estimate = Repeats(chosen.sweep.state).estimate(chosen)
    return {"seeds": estimate.seeds, "metrics": dict(estimate.metrics)} if estimate.seeds > 1 else None


def _mirror_verdicts(results: SweepResults) -> None:
    if results.audit_changed:
        for sweep in results.sweeps:
            update_mirror(sweep.storage)


def _confirmation_spec(chosen: CheckpointRef, count: int, allow_changed_code: bool) -> Spec:
    """It has a variant for the chosen trial, or one for each end of a blend."""
    storage, state, trainable = chosen.sweep.storage, chosen.sweep.state, chosen.sweep.evaluations.trainable
    config, recipe = state.config, recipe_of(state, chosen)
    trials = [state.trials[each.trial] for each in (recipe.of if recipe else [chosen])]
    variants: dict[str, object] = {"confirmation": {"until": chosen.name}}
    document = config.spec | trials[0].settings
    if recipe:
        stage = recipe.of[0].name
        variants = {str(trial.id): {stage: trial.settings[stage]} for trial in trials}
        # A variant's mappings are merged with these, and must not take a key that only the first end has.
        document[stage] = {
            name: {} if isinstance(value, dict) and "kind" not in value else value
            for name, value in document[stage].items()
        }
    # The place that `start_from` named may hold another model by now. The sweep has its own copy.
    copies = [checkpoint_name(run.key, run.kept[0]) for run in state.chain(trials[0]) if run.origin]
    first = max(trial.seed for trial in state.trials.values()) + 1
    document |= {
        "variants": variants,
        "seeds": list(range(first, first + count)),
        "start_from": storage.store.uri(copies[-1]) if copies else None,
        "tracking": False,
        "keep": "all",
        **dict.fromkeys(("baseline", "start", "time_budget", "stop_after")),
    }
    spec = stored_spec(document, config.id, f"{config.name}-confirmation", trainable)
    own = dataclasses.replace(state, stages={run.key: run for each in trials for run in state.chain(each)})
    check_code(own, spec.method, storage.store.shown(), allow_changed_code)
    return spec


def _train_again(
    spec: Spec,
    chosen: CheckpointRef,
    address: str | None,
    allow_changed_code: bool,
    listeners: Sequence[Listener],
) -> SweepStorage:
    out = chosen.sweep.storage.store.uri(f"confirmations/{chosen.stage}")
    try:
        run_sweep(
            spec,
            data=chosen.sweep.evaluations.corpus_path,
            out=out,
            address=address,
            retry_failed=True,
            allow_changed_code=allow_changed_code,
            listeners=listeners,
        )
    except (InputError, Interrupted):
        raise
    except TcupError:  # If that is because every seed failed, the result names them.
        storage = SweepStorage.find(open_store(out))
        state = storage.read() if storage else None
        if not state or {state.status(trial) for trial in state.trials.values()} != {"failed"}:
            raise
    return SweepStorage.open(out)


def _confirmation(
    storage: SweepStorage, spec: Spec, chosen: CheckpointRef, references: Location | None, allow_flagged: bool
) -> Confirmation:
    """What the fresh runs score at the chosen step. Nothing is selected, so nothing is flattered."""
    own, state = chosen.sweep.evaluations, storage.read()
    evaluations = Evaluations(storage, own.corpus_path, own.trainable)
    recipe, on_test = recipe_of(chosen.sweep.state, chosen), SeedScores(evaluations, "test", references)
    wanted = (
        [(str(each.trial), each.step) for each in recipe.of] if recipe else [("confirmation", chosen.step)]
    )
    trials = {(trial.variant, trial.seed): trial for trial in state.trials.values()}
    reported = {}
    for seed in spec.seed_list():
        ends = []
        for variant, step in wanted:
            trial = trials[variant, seed]
            if found := _at_step(state, trial, step):
                ends.append(found)
            else:
                on_test.leave_out(
                    trial, state.error(trial) or f"it has no checkpoint with every objective at step {step}"
                )
                break
        else:
            checkpoint = _blended(Recipe(ends, recipe.weights), evaluations) if recipe else ends[0]
            on_test.add(trial, checkpoint)
            reported[seed] = checkpoint.metrics
    summary = on_test.summary(spec.method.bounds)
    for run in summary["runs"]:
        run["checkpoint"] = storage.store.uri(run["checkpoint"])
    found_problems = problems(summary, flags_count=not allow_flagged)
    for problem in found_problems:
        logger.warning("--confirm: %s", problem)
    return {
        **summary,
        "folder": storage.store.location,
        "reports_on": state.config.reports_on,
        "metrics": summarise((reported[seed] for seed in summary["seeds"]), spec.method.bounds),
        "test": summary["metrics"] or None,
        "warnings": list(filter(None, [caveat([summary["seeds"]])])),
        "problems": found_problems,
    }


def _at_step(state: SweepState, trial: Trial, step: int) -> Checkpoint | None:
    checkpoints = state.checkpoints_of(trial, state.chain(trial)[-1])
    usable = (
        each for each in checkpoints if state.has_weights(each) and state.archive().has_objectives(each)
    )
    return next((each for each in usable if each.step == step), None)


def _blended(recipe: Recipe, evaluations: Evaluations) -> Checkpoint:
    storage = evaluations.storage
    with hold_lease(storage.store, driving=False):
        state = storage.read()
        if recipe.key not in state.stages:
            blends = Blends(state, evaluations, recipe.of[0], allow_changed_code=True)  # checked in training
            with blends.blender(recipe.of[0]) as blender:
                blends.enter(recipe, blends.make(recipe, blender))
            state = storage.read()
    run = state.stages[recipe.key]
    entry = next(each for each in state.blends.values() if each.stages[-1] == recipe.key)
    return state.checkpoint(entry, run, run.reports[0])
