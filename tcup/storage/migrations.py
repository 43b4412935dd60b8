"""Gives what earlier releases stored in today's form. Nothing on disk is changed."""

from typing import Any

from tcup.storage.schema import DataInfo, Provenance, StageRun, SweepConfig, Trial

_INPUTS = {"tcup": "gold", "end-to-end": "own"}
"""What the built-in trainables were scored with, before sweeps recorded it."""


def migrate_config(config: SweepConfig) -> SweepConfig:
    changes: dict[str, Any] = {"data": _with_share(config.data, config.spec.get("data"))}
    if "inputs" not in config.model_fields_set:
        changes["inputs"] = _INPUTS.get(config.spec["trainable"])
    return config.model_copy(update=changes)


def migrate_provenance(provenance: Provenance) -> Provenance:
    return provenance.model_copy(update={"data": _with_share(provenance.data, provenance.data_settings)})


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


def _with_share(data: DataInfo, settings: dict[str, Any] | None) -> DataInfo:
    if "share" in data.model_fields_set:
        return data
    return data.model_copy(update={"share": (settings or {}).get("train_fraction", 1.0)})
