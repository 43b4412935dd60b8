"""A record's trials as Optuna sees them."""

import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tcup.search.distributions import distribution, label
from tcup.spec import space
from tcup.spec.space import Range
from tcup.storage import pareto
from tcup.storage.schema import FINISHED, SweepConfig, Trial
from tcup.storage.state import SweepState

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def searched_ranges(config: SweepConfig) -> dict[str, Range]:
    tree = {stage.name: config.spec[stage.name] for stage in config.stages}
    return {name: options for name, options, _ in space.ranges(tree)}


def create_study(config: SweepConfig, **options: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    directions = [_DIRECTIONS[way] for way in config.objectives.values()]
    return optuna.create_study(directions=directions, **options)


def as_optuna_trial(trial: Trial, state: SweepState, ranges: Mapping[str, Range]) -> FrozenTrial:
    """A finished trial. Its values all belong to one checkpoint, which is kept."""
    config, status = state.config, _STATES[state.status(trial)]
    values = constraints = None
    if status == TrialState.COMPLETE:
        chosen = state.chosen(trial)
        if chosen and config.objectives.keys() <= chosen.metrics.keys():
            values = [chosen.metrics[name] for name in config.objectives]
            constraints = pareto.shortfalls(chosen.metrics, config.floors, config.objectives)
        else:
            status = TrialState.FAIL
    # A starting point or a variant may lie outside the space.
    params = {name: value for name, value in trial.params.items() if name in ranges and value in ranges[name]}
    return optuna.trial.create_trial(
        state=status,
        values=values,
        constraints=constraints,
        params={name: label(value) for name, value in params.items()},
        distributions={name: distribution(ranges[name]) for name in params},
        user_attrs={"trial": trial.id},
    )


def export_study(state: SweepState, storage: str) -> str:
    """Write the finished trials to a storage URL, in place of an earlier export. Gives the study's name."""
    config = state.config
    name = f"{config.name}-{config.id[:8]}"
    if name in optuna.get_all_study_names(storage):
        optuna.delete_study(study_name=name, storage=storage)
    study = create_study(config, study_name=name, storage=storage)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(list(config.objectives))
    ranges = searched_ranges(config)
    finished = (trial for trial in state.trials.values() if state.status(trial) in FINISHED)
    study.add_trials(as_optuna_trial(trial, state, ranges) for trial in finished)
    return name
