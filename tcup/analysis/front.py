"""A Pareto front, with what is known about how far each point can be trusted."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from tcup.analysis.evaluate import Evaluations
from tcup.analysis.figures.front import Published, front_figure
from tcup.analysis.formats import DOCUMENTS, to_csv, to_markdown
from tcup.analysis.outputs import checked_file, write_file
from tcup.analysis.results import Sweep, SweepResults, heading, listed
from tcup.analysis.selection import eligible, knee
from tcup.analysis.statistics import intervals, ties
from tcup.analysis.tables import front_rows, front_tables
from tcup.errors import InputError
from tcup.storage.locations import Location
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage


def described_front(pool: SweepResults) -> dict[str, Any]:
    front = pool.front
    resamples = [each.sweep.evaluations.resamples(each) for each in front]
    default = knee(eligible(pool, {}, {}, None), pool.config) if front else None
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
        **heading(pool.sweeps[0].storage),
        "folders": {sweep.storage.store.location: sweep.label for sweep in pool.sweeps},
        "objectives": pool.objectives,
        "front": entries,
        "dropped": dropped_entries(pool),
        "hypervolume": pool.hypervolume(),
        "reference": pool.reference,
    }


def dropped_entries(pool: SweepResults) -> list[dict[str, Any]]:
    return [each.entry() | {"checkpoint": None} for each in pool.dropped]


def dropped_note(pool: SweepResults) -> str | None:
    if not (count := len(pool.dropped)):
        return None
    steps = "1 step" if count == 1 else f"{count:,} steps"
    return (
        f"Retention has dropped the weights of {steps} that would be on this front; `pareto` lists them. "
        "A sweep keeps weights for its own objectives. To get one back, train its parameters with these."
    )


def published_systems(pool: SweepResults) -> Published:
    first = pool.front[0]
    with first.sweep.evaluations.opened(first) as (opened, data):
        return opened.trainable.published(data)


def exported_front(kind: str, result: Mapping[str, Any], pool: SweepResults) -> bytes:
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


def front_files(storage: SweepStorage, state: SweepState) -> dict[str, bytes]:
    """From the record alone, so no model is loaded. Without matplotlib there is no plot."""
    pool = SweepResults([Sweep(storage.config.name, storage, state, Evaluations(storage))])
    result = described_front(pool)
    if not result["front"]:
        return {}
    files = {
        "front.md": to_markdown(front_tables(result)).encode(),
        "front.csv": to_csv(front_rows(result)).encode(),
    }
    if find_spec("matplotlib"):
        from tcup.analysis.figures.pictures import picture

        files["front.png"] = picture(front_figure(pool, result["front"], {}), "png")
    return files


def pareto(
    folder: Location | Sequence[Location],
    *,
    objectives: Mapping[str, str] | None = None,
    to: Sequence[Location] | Location = (),
    evaluate: bool = False,
    data: Location | None = None,
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """The checkpoints that no other beats on every objective, on validation data.

    `folder` may be several that used the same data, and `objectives` replaces their own. It reads only the
    folders, unless `evaluate` has each point scored once for its flags and any missing intervals. `to`
    names files to export it to: CSV, JSON, LaTeX, Markdown, or a picture.
    """
    pool = SweepResults.open(folder, objectives, data, trainable, say)
    kinds = (".csv", ".json", ".tex", ".md", ".png", ".svg", ".pdf")
    targets = [checked_file(name, kinds) for name in listed(to)]
    if evaluate:
        pool.audit()
    result = described_front(pool) | {"damage": pool.damage()}
    for target in targets:
        write_file(target, exported_front(target.suffix.lower()[1:], result, pool))
    if note := dropped_note(pool):
        say(note)
    return result
