"""Reads a sweep's folder. This needs neither Ray nor MLflow, and works while the sweep runs."""

from typing import Any

from tcup.analysis.summary import describe_sweep
from tcup.record.locations import Location
from tcup.record.record import Record
from tcup.tracking.location import tracking_uri


def status(folder: Location) -> dict[str, Any]:
    """What ran, what is running, and what failed and why."""
    record = Record.open(folder)
    return describe_sweep(record) | {"tracking_uri": tracking_uri(record)}
