"""Gives a sweep's Pareto front."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from tcup.analysis.evaluations import Evaluations
from tcup.analysis.files import checked_file, write_file
from tcup.analysis.front import described_front, exported_front
from tcup.record.locations import Location
from tcup.record.record import Record


def pareto(
    folder: Location,
    *,
    to: Sequence[Location] | Location = (),
    evaluate: bool = False,
    data: Location | None = None,
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """The checkpoints that no other beats on every objective, on validation data.

    It reads only the folder, unless `evaluate` has each point scored once for its flags and any
    missing intervals. `to` names files to export it to: CSV, JSON, or a picture.
    """
    record = Record.open(folder)
    names = [to] if isinstance(to, str | os.PathLike) else to
    targets = [checked_file(name, (".csv", ".json", ".png", ".svg", ".pdf")) for name in names]
    snapshot = record.snapshot()
    evaluations = Evaluations(record, data, trainable, say=say)
    for checkpoint in snapshot.front() if evaluate else ():
        evaluations.score(checkpoint, "validation")
    result = described_front(snapshot, evaluations)
    for target in targets:
        write_file(target, exported_front(target.suffix.lower()[1:], result, snapshot, evaluations))
    return result
