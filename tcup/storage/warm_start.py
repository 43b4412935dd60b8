"""Lets a checkpoint from anywhere (`start_from`) stand in for all the stages before the last.

It is offered as a sweep that holds those stages, complete, so it is copied as `--reuse` copies any stage.
"""

import hashlib
import tempfile
import time
from pathlib import Path

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.storage.checkpoint import OpenCheckpoint, open_checkpoint
from tcup.storage.checksums import Damaged
from tcup.storage.locations import open_store
from tcup.storage.manifest import PROVENANCE
from tcup.storage.schema import Report, StageRun, SweepConfig, WarmStart
from tcup.storage.state import SweepState, checkpoint_name
from tcup.storage.stores import Store, copy_of, is_clutter
from tcup.storage.sweep import SweepStorage


def with_warm_start(
    config: SweepConfig, earlier: SweepStorage | None
) -> tuple[SweepConfig, list[SweepStorage]]:
    """The config with the warm start that its `start_from` names, and where to copy that from.

    `earlier` is the stored sweep that is being resumed. Once it has its own copy, the original may go.
    """
    location = config.spec.get("start_from")
    if location is None:
        return config, []
    store = open_store(location)
    if earlier and earlier.config.spec.get("start_from") == location and not _holds_checkpoint(store):
        _check_own_copy(earlier, location)
        return config.model_copy(update={"origin": earlier.config.origin}), []
    with open_checkpoint(location, config.spec["trainable"]) as opened:
        warm_start = _warm_start(opened, config, f"start_from: {location}")
    config = config.model_copy(update={"origin": warm_start})
    return config, [_CheckpointAsSweep(store, config, warm_start, opened.provenance.step)]


class _CheckpointAsSweep(SweepStorage):
    """A sweep without trials, whose stages all have the checkpoint that is in `store`."""

    def __init__(self, store: Store, config: SweepConfig, warm_start: WarmStart, step: int) -> None:
        super().__init__(store, config)
        self._warm_start = warm_start
        stand_in = {
            "state": "complete",
            "reports": [Report(step=step, metrics={}, time=time.time(), seconds=0)],
            "kept": [step],
            "best_step": step,
            "origin": store.location,
        }
        self._stages = {
            key: StageRun(key=key, name=name).changed(**stand_in)
            for name, key in zip(warm_start.settings, warm_start.keys, strict=True)
        }

    def read(self) -> SweepState:
        return SweepState(self.config, {}, {})

    def read_stages(self, keys: list[str]) -> list[StageRun | None]:
        return [self._stages.get(key) for key in keys]

    def fetch(self, name: str, into: Path) -> Path:
        try:
            with open_checkpoint(self.store.location, self.config.spec["trainable"]) as opened:
                copy_of(opened.folder)(into)
        except (
            Damaged
        ) as error:  # A damaged stage of a real sweep would be trained instead. This one cannot be.
            raise InputError(f"start_from: {error}") from None
        if _keys(into, list(self._warm_start.settings)) != self._warm_start.keys:
            raise InputError(f"start_from: {self.store.location} has changed since this command began")
        return into


def _holds_checkpoint(store: Store) -> bool:
    try:
        return store.read(PROVENANCE) is not None
    except OSError:
        return False


def _check_own_copy(storage: SweepStorage, location: str) -> None:
    assert storage.config.origin
    for run in storage.read_stages(storage.config.origin.keys):
        try:
            if run is None or run.state != "complete":
                raise Damaged(f"the sweep's copy of {location}", "is missing")
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                storage.fetch(checkpoint_name(run.key, run.kept[0]), Path(scratch))
        except Damaged as error:
            raise InputError(
                f"start_from: {error}, and the original is gone; put it back at {location}, or give its "
                "new place with --set start_from=PATH"
            ) from None


def _warm_start(opened: OpenCheckpoint, config: SweepConfig, where: str) -> WarmStart:
    made, names = opened.provenance, [stage.name for stage in config.stages[:-1]]
    if made.trainable != config.spec["trainable"]:
        raise InputError(
            f"{where} was made by the trainable {made.trainable!r}, not {config.spec['trainable']!r}"
        )
    if made.data.name != config.data.name:
        raise InputError(f"{where} was trained on {made.data.name}, but this corpus is {config.data.name}")
    if config.reports_on != "validation" and made.data.fingerprint != config.data.fingerprint:
        raise InputError(
            f"{where} was trained on other dialogues or another share of them, so it may have learned the "
            f"{config.reports_on} that this run would be scored on; use the same data settings"
        )
    if not names:
        raise InputError(f"{where}: this trainable has only one stage, which starts from no checkpoint")
    if names[-1] not in made.settings:
        raise InputError(f"{where} is from the stage {made.stage}, and has not been through {names[-1]}")
    return WarmStart(
        keys=_keys(opened.folder, names),
        settings={name: made.settings[name] for name in names},
        data=made.all_data(),
    )


def _keys(checkpoint: Path, stages: list[str]) -> list[str]:
    """From the checkpoint's content, so that a copy of it has the same."""
    content = hashlib.sha256()
    for path in sorted(checkpoint.rglob("[!.]*")):
        if path.is_file() and not is_clutter(path.name):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: content)
    return [short_hash(content.digest() + name.encode()) for name in stages]
