"""A Pareto front, with what is known about how far each point can be trusted."""

import json
from collections.abc import Mapping
from typing import Any

from tcup.analysis.choice import eligible, knee
from tcup.analysis.figures.front import Published, front_figure
from tcup.analysis.pool import Pool
from tcup.analysis.sheets import front_rows, front_tables
from tcup.analysis.summary import heading
from tcup.analysis.tables import DOCUMENTS, to_csv
from tcup.analysis.uncertainty import intervals, ties
from tcup.errors import InputError


def described_front(pool: Pool) -> dict[str, Any]:
    front = pool.front
    resamples = [each.sweep.evaluations.resamples(each) for each in front]
    default = knee(eligible(pool, {}, {}, None), pool.header) if front else None
    entries = []
    for member, own, tied in zip(front, resamples, ties(resamples, pool.objectives), strict=True):
        scored = member.sweep.evaluations.known(member, "validation")
        entries.append(
            member.entry()
            | {
                "intervals": intervals(own) if own else None,
                "tied_with": tied,
                "knee": member is default,
                "flags": scored.flags if scored and scored.audit else None,
            }
        )
    return {
        **heading(pool.sweeps[0].record),
        "folders": {sweep.record.store.location: sweep.label for sweep in pool.sweeps},
        "objectives": pool.objectives,
        "front": entries,
        "dropped": dropped_entries(pool),
        "hypervolume": pool.hypervolume(),
        "reference": pool.reference,
    }


def dropped_entries(pool: Pool) -> list[dict[str, Any]]:
    return [each.entry() | {"checkpoint": None} for each in pool.dropped]


def dropped_note(pool: Pool) -> str | None:
    if not (count := len(pool.dropped)):
        return None
    steps = "1 step" if count == 1 else f"{count:,} steps"
    return (
        f"Retention has dropped the weights of {steps} that would be on this front; `pareto` lists them. "
        "A sweep keeps weights for its own objectives. To get one back, train its parameters with these."
    )


def published_systems(pool: Pool) -> Published:
    first = pool.front[0]
    with first.sweep.evaluations.opened(first) as (opened, data):
        return opened.trainable.published(data)


def exported_front(kind: str, result: Mapping[str, Any], pool: Pool) -> bytes:
    if kind == "json":
        return json.dumps(result, indent=2).encode()
    if not result["front"]:
        raise InputError("--to: the sweep has no checkpoint yet that reports every objective")
    if kind == "csv":
        return to_csv(front_rows(result)).encode()
    if kind in DOCUMENTS:
        return DOCUMENTS[kind](front_tables(result)).encode(errors="replace")
    from tcup.analysis.figures.pictures import picture

    try:
        published = published_systems(pool)
    except InputError as error:
        pool.sweeps[0].evaluations.say(f"The picture has no published systems: {error}")
        published = {}
    return picture(front_figure(pool, result["front"], published), kind)
