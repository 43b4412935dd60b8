"""Chooses one checkpoint of a front, exports it, and checks that its scores hold up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tcup.analysis.choice import eligible
from tcup.analysis.confirmation import confirmation_scores, confirmation_spec
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.picking import checked_target, export_pick
from tcup.api.sweeps import run_sweep
from tcup.errors import InputError
from tcup.record.listener import Listener
from tcup.record.locations import Location
from tcup.record.record import Record
from tcup.tracking import registry


def pick(
    folder: Location,
    to: Location,
    *,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    best: str | None = None,
    allow_flagged: bool = False,
    confirm: int = 0,
    register: str | None = None,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    address: str | None = None,
    listeners: Sequence[Listener] = (),
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Choose a checkpoint of the front on validation data, and only then score it on test and export it.

    Within the bounds it takes the highest `best`, or else the knee, and passes over those that the audit
    flags. `confirm` trains its configuration again with that many fresh seeds. `register` is NAME or
    NAME@ALIAS in MLflow. `references` are for the test scores.
    """
    record = Record.open(folder)
    snapshot = record.snapshot()
    candidates = eligible(snapshot, at_least or {}, at_most or {}, best)
    target = checked_target(to, record, candidates)
    if register is not None:
        registry.parse_model_name(register)
    if confirm < 0:
        raise InputError(f"--confirm: should be a number of seeds, not {confirm}")
    evaluations = Evaluations(record, data, trainable, say=say)

    chosen, result = export_pick(snapshot, candidates, target, evaluations, best, allow_flagged, references)
    result["confirmation"] = None
    if confirm:
        spec = confirmation_spec(snapshot, chosen, confirm, trainable)
        out, source = record.store.uri(f"confirmations/{chosen.stage}"), data or record.header.data.source
        run_sweep(
            spec, data=source, out=out, address=address, retry_failed=True, listeners=listeners, say=say
        )
        result["confirmation"] = confirmation_scores(out, spec, chosen)
    result["registered"] = register and registry.register(record, target, register, chosen.trial, trainable)
    return result
