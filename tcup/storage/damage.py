"""Looks for damage among a sweep's checkpoints, and sets damaged stages to be trained again."""

import dataclasses
import logging
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tcup.storage.checksums import Damaged
from tcup.storage.manifest import SMALL, verify
from tcup.storage.schema import BLEND, FINISHED, StageRun
from tcup.storage.state import Damage, SweepState, checkpoint_name, trial_name
from tcup.storage.sweep import REPAIR, SweepStorage, state_name

log = logging.getLogger(__name__)

_NAMED = 5


def examined(storage: SweepStorage) -> SweepState:
    """The sweep's state, with `damage` from a quick look at the checkpoints that it needs.

    In S3 a look is a download, so a checkpoint there is verified only when it is opened.
    """
    state = storage.read()
    if not storage.store.folder:
        return state
    damage = []
    for run, step in _needed(state):
        name = checkpoint_name(run.key, step)
        try:
            with suppress(OSError):  # What cannot be read now may well be whole.
                verify(storage.store.folder / name, name, hash_up_to=SMALL)
        except Damaged as error:
            # A running sweep deletes a checkpoint only after stage.json has stopped listing it.
            now = storage.read_stage(run.key)
            if now and step in now.stored and now.attempt == run.attempt:
                damage.append(Damage(error.where, error.fault, run.key))
    _warn(storage, damage, REPAIR)
    return dataclasses.replace(state, damage=damage)


def repair(storage: SweepStorage) -> None:
    """Set each stage that has lost its file, or a checkpoint that is needed, to `pending`.

    The caller is the sweep's driver.
    """
    state = storage.salvage()
    damage, runs = list(state.damage), dict(state.stages)
    for run, step in _needed(state):
        if found := _verify_whole(storage, run, step):
            damage.append(found)
            runs[run.key] = runs[run.key].without(step)
    _warn(storage, damage, "A lost stage is trained again, and a new trial takes a lost one's place.")
    _discard_blends(storage, state, damage)
    for key in {each.stage for each in damage}:
        if key and runs[key].name != BLEND:
            storage.write_stage(runs[key])
    storage.write_counts(dataclasses.replace(state, stages=runs))


def _discard_blends(storage: SweepStorage, state: SweepState, damage: list[Damage]) -> None:
    """Delete the blends that are damaged, or made from a trial that is lost."""
    stages = {each.stage for each in damage}
    for each in damage:
        if each.name.startswith("blends/"):
            storage.store.delete(each.name)
    for number, blend in state.blends.items():
        if blend.stages[-1] in stages or not state.trials.keys() >= set(blend.settings[BLEND]["trials"]):
            storage.store.delete(trial_name(number))
            storage.store.delete(f"stages/{blend.stages[-1]}")


def _needed(state: SweepState) -> Iterator[tuple[StageRun, int]]:
    """The checkpoints on the front, those of variants and blends, parents, and those of unfinished stages."""
    scored = (state.chosen(each) for each in state.entries.values() if each.variant or each.id < 0)
    needed = {(each.stage, each.step) for each in (*state.front(), *filter(None, scored))}
    for run in state.stages.values():
        is_parent = run.state == "complete" and run.name != state.config.stages[-1].name
        for step in run.stored:
            if (
                (run.key, step) in needed
                or run.state not in FINISHED
                or (is_parent and step == run.best_step)
            ):
                yield run, step


def _verify_whole(storage: SweepStorage, run: StageRun, step: int) -> Damage | None:
    """Every byte of the step's checkpoint, and of its resume state if it has one."""
    names = [checkpoint_name(run.key, step)]
    if step == run.resume_step:
        names += [state_name(run.key, step, rank) for rank in range(storage.config.stage(run.name).workers)]
    try:
        for name in names:
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                storage.fetch(name, Path(scratch))
    except Damaged as error:
        return Damage(error.where.removeprefix(f"{storage.store.shown()}/"), error.fault, run.key)
    return None


def _warn(storage: SweepStorage, damage: list[Damage], advice: str) -> None:
    if damage:
        lines = [f"  {each}" for each in damage[:_NAMED]]
        if len(damage) > _NAMED:
            lines.append(f"  and {len(damage) - _NAMED:,} more")
        log.warning("the sweep in %s is damaged:\n%s\n%s", storage.store.shown(), "\n".join(lines), advice)
