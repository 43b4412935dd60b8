"""A sweep's Pareto front, with what is known about how far each point can be trusted."""

import json
from collections.abc import Mapping
from typing import Any

from tcup.analysis.choice import eligible, knee
from tcup.analysis.evaluations import Evaluations
from tcup.analysis.figures.front import Published, front_figure
from tcup.analysis.sheets import front_rows, to_csv
from tcup.analysis.summary import checkpoint_entry, heading
from tcup.analysis.uncertainty import intervals, ties
from tcup.errors import InputError
from tcup.record.snapshot import Snapshot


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


def exported_front(
    kind: str, result: Mapping[str, Any], snapshot: Snapshot, evaluations: Evaluations
) -> bytes:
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
