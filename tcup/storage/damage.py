"""Looks for damage among a record's checkpoints, and sets up the work that repairs a record."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tcup.storage.checksums import Damaged
from tcup.storage.manifest import SMALL, verify
from tcup.storage.schema import BLEND, FINISHED, StageRun
from tcup.storage.spares import write_spares
from tcup.storage.state import Damage, SweepState, checkpoint_name, stage_name, trial_name
from tcup.storage.sweep import SweepStorage, state_name

_UNNEEDED_CHECKED = 200
"""So many other checkpoints are looked at too. One beyond them is verified when it is opened."""


def examined(storage: SweepStorage, thorough: bool = False) -> SweepState:
    """A snapshot whose `damage` covers checkpoints too. Only a `thorough` look hashes large files."""
    state = storage.read()
    found = [*state.damage, *_folder_damage(storage, state, thorough)]
    storage.warn_of(found)
    return dataclasses.replace(state, damage=found)


def repair(storage: SweepStorage) -> None:
    """Restore what has a spare copy, and set the stages that must run again to `pending`.

    The caller is the record's driver. A stage's other checkpoints stay until it starts again.
    """
    state = examined(storage, thorough=True)
    runs = dict(state.stages)
    _restore_entries(storage, state)
    for damage in state.damage:
        if damage.stage and (run := runs[damage.stage]).name != BLEND:
            if damage.step is not None:
                run = run.without(damage.step, again=damage.needed)
            runs[run.key] = run
            storage.write_stage(run)
    storage.forget_suspects(but=[key for key, run in runs.items() if run.name == BLEND])


def discard_damaged_blends(storage: SweepStorage) -> SweepState:
    """So that they are made again. The caller holds the record's lease."""
    state = examined(storage, thorough=True)
    _restore_entries(storage, state)
    damaged = {damage.stage for damage in state.damage}
    gone = {number: blend.stages[-1] for number, blend in state.blends.items() if blend.stages[-1] in damaged}
    if gone:
        state = dataclasses.replace(
            state,
            blends={number: blend for number, blend in state.blends.items() if number not in gone},
            stages={key: run for key, run in state.stages.items() if key not in gone.values()},
        )
        write_spares(storage.store, state, [*map(trial_name, gone), *map(stage_name, gone.values())])
    for number, key in gone.items():
        storage.store.delete(trial_name(number))
        storage.store.delete(f"stages/{key}")
    return state


def _restore_entries(storage: SweepStorage, state: SweepState) -> None:
    damaged = {damage.name for damage in state.damage}
    for entry in state.entries.values() if damaged else ():
        if trial_name(entry.id) in damaged:
            storage.write_trial(entry)


def _needed(state: SweepState) -> set[tuple[str, int]]:
    """The checkpoints that are worth training a stage again for."""
    config = state.config
    scored = (state.chosen(each) for each in state.entries.values() if each.variant or each.id < 0)
    needed = {(each.stage, each.step) for each in (*state.front(), *filter(None, scored))}
    for run in state.stages.values():
        if run.state not in FINISHED:
            needed.update((run.key, step) for step in run.stored)
        elif run.name != config.stages[-1].name and (best := run.best()):
            needed.add((run.key, best.step))
    return needed


def _folder_damage(storage: SweepStorage, state: SweepState, thorough: bool) -> Iterator[Damage]:
    """In S3, where a look is a download, only the folders that were found damaged in use are looked at."""
    suspects, local = storage.suspects(), storage.store.folder
    needed, others = _needed(state) if local else set(), _UNNEEDED_CHECKED
    keeps_all = state.config.spec.get("keep") == "all"
    for run in state.stages.values():
        for step in run.stored if run.state != "failed" else ():
            place = run.key, step
            if place in suspects or (local and (place in needed or (others := others - 1) >= 0)):
                limit = math.inf if place in suspects or (thorough and place in needed) else SMALL
                if found := _fault(storage, run, step, limit):
                    yield Damage(*found, run.key, step, keeps_all or place in needed or place in suspects)


def _fault(storage: SweepStorage, run: StageRun, step: int, hash_up_to: float) -> tuple[str, str] | None:
    store, names = storage.store, [checkpoint_name(run.key, step)]
    if step == run.resume_step:
        workers = next(stage.workers for stage in storage.config.stages if stage.name == run.name)
        names += [state_name(run.key, step, rank) for rank in range(workers)]
    try:
        for name in names:
            if store.folder:
                with suppress(OSError):  # What cannot be read now may well be whole.
                    verify(store.folder / name, name, name == names[0], hash_up_to)
            else:
                with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                    storage.fetch(name, Path(scratch))
    except Damaged as error:
        # A running sweep deletes a folder only after stage.json has stopped listing it.
        now = storage.read_stage(run.key)
        if now and (now.stored, now.resume_step, now.attempt) == (run.stored, run.resume_step, run.attempt):
            return error.where[error.where.rindex(name) :], error.fault
    return None
