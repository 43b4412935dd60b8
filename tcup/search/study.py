"""A record's trials as Optuna sees them."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tcup.record import pareto
from tcup.record.entries import FINISHED, Header, Trial
from tcup.record.snapshot import Snapshot
from tcup.spec import space
from tcup.spec.ranges import Choice, Range

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def label(option: Any) -> Any:
    """Optuna's choices are scalars."""
    return json.dumps(option) if isinstance(option, list | dict) else option


def distribution(options: Range) -> BaseDistribution:
    if isinstance(options, Choice):
        return CategoricalDistribution([label(option) for option in options.options])
    if options.whole:
        return IntDistribution(int(options.low), int(options.high), log=options.log)
    return FloatDistribution(options.low, options.high, log=options.log)


def searched_ranges(header: Header) -> dict[str, Range]:
    tree = {stage.name: header.spec[stage.name] for stage in header.stages}
    return {name: options for name, options, _ in space.ranges(tree)}


def create_study(header: Header, **options: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = [_DIRECTIONS[way] for way in header.objectives.values()]
    return optuna.create_study(directions=directions, **options)


def as_optuna_trial(trial: Trial, snapshot: Snapshot, ranges: Mapping[str, Range]) -> FrozenTrial:
    """A finished trial. Its values all belong to one checkpoint, which is kept."""
    header, state = snapshot.header, _STATES[snapshot.state(trial)]
    values = constraints = None
    if state == TrialState.COMPLETE:
        chosen = snapshot.chosen(trial)
        if chosen and header.objectives.keys() <= chosen.metrics.keys():
            values = [chosen.metrics[name] for name in header.objectives]
            constraints = pareto.shortfalls(chosen.metrics, header.floors, header.objectives)
        else:
            state = TrialState.FAIL
    # A starting point or a variant may lie outside the space.
    params = {name: value for name, value in trial.params.items() if name in ranges and value in ranges[name]}
    return optuna.trial.create_trial(
        state=state,
        values=values,
        constraints=constraints,
        params={name: label(value) for name, value in params.items()},
        distributions={name: distribution(ranges[name]) for name in params},
        user_attrs={"trial": trial.id},
    )


def export_study(snapshot: Snapshot, storage: str) -> str:
    """Write the finished trials to a storage URL, in place of an earlier export. Gives the study's name."""
    header = snapshot.header
    name = f"{header.name}-{header.id[:8]}"
    if name in optuna.get_all_study_names(storage):
        optuna.delete_study(study_name=name, storage=storage)
    study = create_study(header, study_name=name, storage=storage)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(list(header.objectives))
    ranges = searched_ranges(header)
    finished = (trial for trial in snapshot.trials.values() if snapshot.state(trial) in FINISHED)
    study.add_trials(as_optuna_trial(trial, snapshot, ranges) for trial in finished)
    return name
