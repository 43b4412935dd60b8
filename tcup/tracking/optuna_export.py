"""Exports a sweep's finished trials as an Optuna study, for optuna-dashboard and Optuna's plots."""

import itertools
import math
import re
import secrets
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tcup.errors import InputError
from tcup.search.distributions import distribution, label
from tcup.spec import space
from tcup.storage.outputs import check_output
from tcup.storage.schema import FINISHED, Trial
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.database import exclusive
from tcup.tracking.location import Destination, own_database, sqlite_uri

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_OWN_ATTRIBUTES = ("trial", "created", "checkpoint", "chosen_by")


def export_to(storage: SweepStorage, target: str) -> str:
    """`target` is an SQLite file or a database URL. Returns its URL, without credentials."""
    study = Destination.at(target if "://" in target else sqlite_uri(Path(target)))
    if study.database == own_database(storage).database:
        raise InputError(f"--optuna {target}: that is the sweep's MLflow database; name another file")
    if study.database:
        check_output(study.database, "--optuna")
    with study.explaining("cannot export the study to"), exclusive(study.database or str(study)):
        export_study(storage.read(), study.uri)
    return str(study)


def export_study(state: SweepState, url: str) -> str:
    """Bring the sweep's study up to date, and keep what users have added to it. Returns its name."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage, distributions = optuna.storages.RDBStorage(url), _distributions(state)
    wanted = {
        trial.id: _as_optuna_trial(trial, state, distributions)
        for trial in state.trials.values()
        if state.status(trial) in FINISHED
    }
    study = _find_study(state, storage)
    exported = [each for each in study.trials if "trial" in each.user_attrs]
    if _has_objectives(study, state) and all(_agree(each, wanted) for each in exported):
        present = {each.user_attrs["trial"] for each in exported}
        study.add_trials(trial for number, trial in wanted.items() if number not in present)
    else:
        _rewrite(study, storage, state, wanted)
    return study.study_name


def _find_study(state: SweepState, storage: BaseStorage) -> optuna.Study:
    """A copy of the folder has the original's id. Once each has trials of its own, so do their studies."""
    config, names = state.config, optuna.get_all_study_names(storage)
    for copy in itertools.count(1):
        name = f"{config.name}-{config.id[:8]}" + (f"-{copy}" if copy > 1 else "")
        if name not in names:
            break
        study = optuna.load_study(study_name=name, storage=storage)
        made = {(trial.id, trial.created) for trial in state.trials.values()}
        attributes = [each.user_attrs for each in study.trials if "created" in each.user_attrs]
        if all((each.get("trial"), each["created"]) in made for each in attributes if "trial" in each):
            return study
    return _create_study(state, storage, name)


def _create_study(state: SweepState, storage: BaseStorage, name: str) -> optuna.Study:
    directions = [_DIRECTIONS[way] for way in state.config.objectives.values()]
    study = optuna.create_study(storage=storage, study_name=name, directions=directions)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(list(state.config.objectives))
    return study


def _has_objectives(study: optuna.Study, state: SweepState) -> bool:
    stored = list(zip(study.metric_names or (), study.directions, strict=False))
    return stored == [(name, _DIRECTIONS[way]) for name, way in state.config.objectives.items()]


def _agree(stored: FrozenTrial, wanted: Mapping[int, FrozenTrial]) -> bool:
    new = wanted.get(stored.user_attrs["trial"])
    fields = ("state", "values", "constraints", "distributions", "datetime_complete")
    return new is not None and all(getattr(stored, name) == getattr(new, name) for name in fields)


def _rewrite(
    old: optuna.Study, storage: BaseStorage, state: SweepState, wanted: Mapping[int, FrozenTrial]
) -> None:
    """Optuna cannot change a finished trial, so the study is made again, first under another name."""
    name, remaining, trials = old.study_name, dict(wanted), {}
    for each in old.trials:
        if "trial" not in each.user_attrs:
            if not _has_objectives(old, state):
                raise InputError(
                    f"--optuna: you added trials to the study {name}, and the sweep now has other "
                    "objectives; name another file"
                )
            trials[each.number] = each
        elif new := remaining.pop(each.user_attrs["trial"], None):
            added = {key: value for key, value in each.user_attrs.items() if key not in _OWN_ATTRIBUTES}
            new.user_attrs |= added
            trials[each.number] = new
    old_id = storage.get_study_id_from_name(name)
    old_ids, notes = _trial_ids(storage, old_id, list(trials)), storage.get_study_system_attrs(old_id)
    draft = _create_study(state, storage, f"{name}-draft-{secrets.token_hex(4)}")
    try:
        draft.add_trials([*trials.values(), *remaining.values()])
        for key, value in old.user_attrs.items():
            draft.set_user_attr(key, value)
    except BaseException:
        optuna.delete_study(study_name=draft.study_name, storage=storage)
        raise
    optuna.delete_study(study_name=name, storage=storage)
    optuna.copy_study(
        from_study_name=draft.study_name, from_storage=storage, to_storage=storage, to_study_name=name
    )
    # optuna-dashboard keeps its notes in the study's system attributes, some under a trial's id.
    new_id = storage.get_study_id_from_name(name)
    renamed = dict(zip(old_ids, _trial_ids(storage, new_id, range(len(trials))), strict=True))
    for key in notes.keys() - storage.get_study_system_attrs(new_id).keys():
        moved = re.sub(r"(?<=^dashboard:)\d+", lambda found: renamed.get(found[0], "0"), key)
        storage.set_study_system_attr(new_id, moved, notes[key])
    optuna.delete_study(study_name=draft.study_name, storage=storage)


def _trial_ids(storage: BaseStorage, study: int, numbers: Sequence[int]) -> list[str]:
    return [str(storage.get_trial_id_from_study_id_trial_number(study, number)) for number in numbers]


def _distributions(state: SweepState) -> dict[str, BaseDistribution]:
    """Of every parameter that was ever searched. Where a trial lies outside its range, that is widened."""
    config = state.config
    ranges: dict[str, space.Range] = {}
    for spec in (*(revision.spec for revision in config.revisions), config.spec):
        tree = {stage.name: spec.get(stage.name) for stage in config.stages}
        ranges |= {name: options for name, options, _ in space.ranges(tree)}
    return {
        name: _distribution(
            options, [each.params[name] for each in state.trials.values() if name in each.params]
        )
        for name, options in ranges.items()
    }


def _distribution(options: space.Range, values: list[Any]) -> BaseDistribution:
    if isinstance(options, space.Choice):
        values = [*options.options, *values]
    elif all(value in options for value in values):
        return distribution(options)
    elif all(type(value) in (int, float) and math.isfinite(value) for value in values):
        return FloatDistribution(min(options.low, *values), max(options.high, *values))
    labels = {repr(value): label(value) for value in values}
    # Optuna would take 1, 1.0 and True for one choice, so those are given as text.
    return CategoricalDistribution(
        list(labels.values() if len(set(labels.values())) == len(labels) else labels)
    )


def _param(value: Any, among: BaseDistribution) -> Any:
    if isinstance(among, CategoricalDistribution) and label(value) not in among.choices:
        return repr(value)
    return label(value)


def _as_optuna_trial(
    trial: Trial, state: SweepState, distributions: Mapping[str, BaseDistribution]
) -> FrozenTrial:
    """Its values and constraints are those of its chosen checkpoint."""
    status, archive, chosen = _STATES[state.status(trial)], state.archive(), state.chosen(trial)
    attributes = {"trial": trial.id, "created": trial.created, "chosen_by": trial.chosen_by}
    values = constraints = None
    if status == TrialState.COMPLETE and chosen and archive.has_objectives(chosen):
        values = [chosen.metrics[name] for name in archive.objectives]
        constraints, attributes["checkpoint"] = archive.constraints(chosen), chosen.path
    elif status == TrialState.COMPLETE:
        status = TrialState.FAIL
    params = {
        name: _param(value, distributions[name])
        for name, value in trial.params.items()
        if name in distributions
    }
    made = optuna.trial.create_trial(
        state=status,
        values=values,
        constraints=constraints,
        params=params,
        distributions={name: distributions[name] for name in params},
        user_attrs=attributes,
    )
    # Its duration is the time that its stages ran, without the waits between them.
    chain = state.chain(trial)
    ended = max([trial.created, *(stage.updated or 0 for stage in chain)])
    made.datetime_start = datetime.fromtimestamp(ended - sum(stage.seconds for stage in chain))
    made.datetime_complete = datetime.fromtimestamp(ended)
    return made
