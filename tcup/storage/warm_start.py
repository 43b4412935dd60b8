"""Lets a checkpoint from anywhere stand in for all the stages before the last.

It is dressed as a small sweep that holds those stages, complete, so it is taken as `--reuse` takes any other.
"""

import hashlib
import os
import time
from pathlib import Path

from tcup.errors import InputError
from tcup.files import cache_folder, file_lock
from tcup.storage.checkpoint import OpenCheckpoint, open_checkpoint
from tcup.storage.checksums import Damaged
from tcup.storage.locations import open_store
from tcup.storage.manifest import verify
from tcup.storage.schema import Report, StageRun, SweepConfig, WarmStart
from tcup.storage.state import checkpoint_name
from tcup.storage.stores import FolderStore, copy_of, is_clutter
from tcup.storage.sweep import SweepStorage


def with_warm_start(
    config: SweepConfig, earlier: SweepStorage | None
) -> tuple[SweepConfig, list[SweepStorage]]:
    """The header with the origin that its `start_from` names, and where to take that from."""
    location = config.spec.get("start_from")
    if location is None:
        return config, []
    stored = earlier and earlier.config.spec.get("start_from") == location and earlier.config.origin
    if stored and "://" not in location and not os.path.exists(os.path.expanduser(location)):
        return config.model_copy(update={"origin": stored}), []  # The sweep has its own copy.
    with open_checkpoint(location, config.spec["trainable"]) as opened:
        config = config.model_copy(update={"origin": _origin(opened, config, f"start_from: {location}")})
        assert config.origin
        storage = SweepStorage(FolderStore(cache_folder() / "origins" / config.origin.keys[-1]), config)
        step = opened.provenance.step
        with file_lock(storage.store.location):
            for name, key in zip(config.origin.settings, config.origin.keys, strict=True):
                try:
                    verify(Path(storage.store.uri(checkpoint_name(key, step))), location)
                except Damaged:
                    storage.store.put_folder(checkpoint_name(key, step), copy_of(opened.folder))
                report = Report(step=step, metrics={}, time=time.time(), seconds=0)
                place = open_store(location).location
                storage.write_stage(
                    StageRun(
                        key=key, name=name, state="complete", reports=[report], kept=[step], origin=place
                    )
                )
    return config, [storage]


def _origin(opened: OpenCheckpoint, config: SweepConfig, where: str) -> WarmStart:
    made, names = opened.provenance, [stage.name for stage in config.stages[:-1]]
    if made.trainable != config.spec["trainable"]:
        raise InputError(
            f"{where} was made by the trainable {made.trainable!r}, not {config.spec['trainable']!r}"
        )
    if made.data.name != config.data.name:
        raise InputError(f"{where} was trained on {made.data.name}, but this corpus is {config.data.name}")
    if not names:
        raise InputError(f"{where}: this trainable has only one stage, which starts from no checkpoint")
    if names[-1] not in made.settings:
        raise InputError(f"{where} is from the stage {made.stage}, and has not been through {names[-1]}")
    content = hashlib.sha256()
    for file in sorted(
        path for path in opened.folder.rglob("[!.]*") if path.is_file() and not is_clutter(path.name)
    ):
        content.update(file.read_bytes())
    keys = [hashlib.sha256(content.digest() + name.encode()).hexdigest()[:16] for name in names]
    return WarmStart(
        keys=keys,
        settings={name: made.settings[name] for name in names},
        data=[*made.earlier_data, made.data],
    )
