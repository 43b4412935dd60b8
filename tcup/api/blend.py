"""Fills a sweep's front with blends of its checkpoints."""

from collections.abc import Callable
from typing import Any

from tcup.analysis.blending import blend_front, described_blends
from tcup.analysis.evaluations import Evaluations
from tcup.api.tracking import findings
from tcup.errors import InputError, TcupError
from tcup.record.lease import hold_lease
from tcup.record.locations import Location
from tcup.record.record import Record
from tcup.tracking.location import destination, tracking_uri
from tcup.tracking.rebuild import rebuild


def blend(
    folder: Location,
    *,
    pairs: int = 32,
    between: int = 3,
    data: Location | None = None,
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Average neighbours on the front that share a parent, and keep the blends that extend the front.

    It tries `between` blends in each of the `pairs` widest gaps. A second call finds nothing more to do.
    """
    for option, count in (("--pairs", pairs), ("--between", between)):
        if count < 1:
            raise InputError(f"{option}: should be at least 1, not {count}")
    record = Record.open(folder)
    with hold_lease(record.store, driving=False):
        try:
            scored = blend_front(Evaluations(record, data, trainable, say=say), pairs, between)
        except OSError as error:
            raise TcupError(f"cannot blend in {record.store.location}: {error}") from None
    if scored and tracking_uri(record):
        try:
            rebuild(record, destination(record), findings)
        except TcupError as error:
            say(f"The blends are not in MLflow yet; `tcup sync` adds them. {error}")
    return described_blends(record) | {"scored": scored}
