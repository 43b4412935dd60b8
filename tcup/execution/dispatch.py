"""From a stage that is ready, to the lane that it waits in and the job that runs it."""

from collections.abc import Sequence
from pathlib import Path

from tcup.errors import InputError
from tcup.execution.job import Job
from tcup.execution.work import Work
from tcup.scheduler.packing import Shape
from tcup.scheduler.state import Ledger
from tcup.spec.options import Resources
from tcup.storage.schema import StageRun, Trial
from tcup.storage.state import SweepState, checkpoint_name


def shape_of(run: StageRun, trial: Trial, view: SweepState, work: Work, at_most: int | None) -> Shape:
    """`at_most` is the largest pack that the stage may join."""
    position, config = trial.stages.index(run.key), view.config
    if config.origin and run.key in config.origin.keys:
        raise InputError(
            f"start_from: the sweep's copy of {config.spec['start_from']} is damaged, and the original "
            "is gone; put it back, or give its new place with --set start_from=PATH"
        )
    stage, parent = work.spec.method.stages[position], None
    if position:
        before = view.stages[trial.stages[position - 1]]
        best = before.best()
        parent = checkpoint_name(before.key, best.step) if best else None
    try:
        pack_key = stage.packs_by(trial.settings[stage.name])
    except Exception as error:
        raise InputError(f"the pack_key of the stage {stage.name!r} failed: {error!r}") from None
    return Shape(
        position=position,
        parent=parent,
        seeds=(trial.seed, trial.stage_seed(position)),
        is_last=run.key == trial.stages[-1],
        resume_step=run.resume_step,
        pack_key=pack_key,
        at_most=1 if pack_key is None else at_most,
    )


def job_for(
    shape: Shape,
    members: Sequence[tuple[int, str]],
    ledger: Ledger,
    work: Work,
    resources: Resources,
    data: Path | None,
) -> Job:
    """`members` has each stage's first trial and its key."""
    spec, stages = work.spec, work.spec.method.stages
    is_leaf = shape.position == len(stages) - 1
    return Job(
        store=ledger.storage.store.location,
        stage=stages[shape.position].name,
        members={
            key: dict(list(ledger.trials[number].settings.items())[: shape.position + 1])
            for number, key in members
        },
        seed=shape.seeds[0],
        parent=shape.parent,
        resources=resources,
        data=data,
        import_paths=spec.import_paths,
        required=tuple(spec.objectives) if shape.is_last and work.searching else (),
        # Pruning a stage that others start from would make their results depend on timing.
        halving=ledger.halving if shape.is_last else None,
        time_limit=spec.time_limit,
        stage_seed=shape.seeds[1],
        source=work.source,
        thins=spec.keep != "all",
        drops_dominated=is_leaf and all(ledger.may_drop(key) for _, key in members),
    )
