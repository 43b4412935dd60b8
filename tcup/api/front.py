"""A sweep's Pareto front, with what is known about how far each point can be trusted."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tcup.analysis.choice import eligible, knee
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.figures.front import Published, front_figure
from tcup.analysis.files import checked_file, write_file
from tcup.analysis.sheets import front_rows, to_csv
from tcup.analysis.uncertainty import intervals, ties
from tcup.api.results import checkpoint_entry, heading
from tcup.errors import InputError
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot


def pareto(
    folder: str | os.PathLike[str],
    *,
    to: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    evaluate: bool = False,
    data: str | os.PathLike[str] | None = None,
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
        write_file(target, _exported(target.suffix.lower()[1:], result, snapshot, evaluations))
    return result


def described_front(snapshot: Snapshot, evaluations: Evaluations) -> dict[str, Any]:
    record, front = evaluations.record, snapshot.front()
    resamples = [evaluations.resamples(checkpoint) for checkpoint in front]
    default = knee(eligible(snapshot, {}, {}, None), snapshot.header) if front else None
    entries = []
    for checkpoint, own, tied in zip(
        front, resamples, ties(resamples, snapshot.header.objectives), strict=True
    ):
        scored = evaluations.known(checkpoint, "validation")
        entries.append(
            checkpoint_entry(record, snapshot, checkpoint)
            | {
                "intervals": intervals(own) if own else None,
                "tied_with": tied,
                "knee": checkpoint == default,
                "flags": scored.flags if scored and scored.audit else None,
            }
        )
    return {
        **heading(record),
        "front": entries,
        "hypervolume": snapshot.hypervolume(),
        "reference": snapshot.reference(),
    }


def published_systems(snapshot: Snapshot, evaluations: Evaluations) -> Published:
    with evaluations.opened(snapshot.front()[0]) as (opened, data):
        return opened.trainable.published(data)


def _exported(kind: str, result: Mapping[str, Any], snapshot: Snapshot, evaluations: Evaluations) -> bytes:
    if kind == "json":
        return json.dumps(result, indent=2).encode()
    if not result["front"]:
        raise InputError("--to: the sweep has no checkpoint yet that reports every objective")
    if kind == "csv":
        return to_csv(front_rows(result["front"])).encode()
    from tcup.analysis.figures.pictures import picture

    try:
        published = published_systems(snapshot, evaluations)
    except InputError as error:
        evaluations.say(f"The picture has no published systems: {error}")
        published = {}
    return picture(front_figure(snapshot, result["front"], published), kind)
