"""Gives what earlier releases stored in today's form. Nothing on disk is changed."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tcup.storage.checksums import Damaged, parse_entry
from tcup.storage.schema import PROVENANCE, DataInfo, Provenance, StageRun, SweepConfig, Trial, WarmStart
from tcup.storage.stores import Store

_INPUTS = {"tcup": "gold", "end-to-end": "own"}
"""What the built-in trainables were scored with, before sweeps recorded it."""


def migrate_config(config: SweepConfig, store: Store) -> SweepConfig:
    changes: dict[str, Any] = {"data": _with_share(config.data, config.spec.get("data"))}
    if "inputs" not in config.model_fields_set:
        changes["inputs"] = _INPUTS.get(str(config.spec["trainable"]))
    if config.origin and not config.origin.data:
        changes["origin"] = _with_data(config.origin, store)
    return config.model_copy(update=changes)


def migrate_provenance(provenance: Provenance, home: SweepConfig | None = None) -> Provenance:
    """`home` is the sweep that made the checkpoint, if it still lies there."""
    changes: dict[str, Any] = {"data": _with_share(provenance.data, provenance.data_settings)}
    if home and provenance.sweep is None:
        changes |= {"sweep": home.id, "earlier_data": home.earlier_data}
    return provenance.model_copy(update=changes)


def migrate_trial(trial: Trial) -> Trial:
    """A trial that lists no seeds was stored when a stage's seed came from its key."""
    if trial.stage_seeds is not None:
        return trial
    return trial.model_copy(update={"stage_seeds": [int(key, 16) % 2**31 for key in trial.stages]})


def migrate_stage(run: StageRun, config: SweepConfig) -> StageRun:
    """A stage that names no best step passed on its highest `select`, and later stages started from that."""
    if run.best_step is not None or not run.kept:
        return run
    select = config.select(run.name)
    return run.changed(best_step=max(run.kept_reports(), key=lambda each: each.metrics.get(select, 0)).step)


def is_cut_short(path: Path, read_up_to: float) -> bool:
    """A file that was stored without a checksum can still show a cut, if its format says where it ends."""
    size = path.stat().st_size
    try:
        if path.suffix == ".safetensors":
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                tensors = json.loads(file.read(min(length, size))).values()
            end: int = max((each.get("data_offsets", [0])[-1] for each in tensors), default=0)
            return size < 8 + length + end
        if path.suffix == ".json" and size <= read_up_to:
            from_json(path.read_bytes())
    except (ValueError, TypeError, AttributeError) as error:
        return path.suffix == ".safetensors" or str(error).startswith("EOF")
    return False


def _with_share(data: DataInfo, settings: dict[str, Any] | None) -> DataInfo:
    if "share" in data.model_fields_set:
        return data
    return data.model_copy(update={"share": (settings or {}).get("train_fraction", 1.0)})


def _with_data(warm_start: WarmStart, store: Store) -> WarmStart:
    """Where the config does not say what the warm start was trained on, the sweep's copy of it does."""
    folder = f"stages/{warm_start.keys[-1]}/checkpoints"
    for step in store.names(folder):
        with suppress(Damaged):
            made = parse_entry(Provenance, store.read(f"{folder}/{step}/{PROVENANCE}") or b"", folder)
            return warm_start.model_copy(update={"data": migrate_provenance(made).all_data()})
    return warm_start
