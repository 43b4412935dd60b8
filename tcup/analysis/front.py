"""A Pareto front, with what is known about how far each point can be trusted, and its files."""

import logging

from tcup.analysis.charts import can_draw, picture
from tcup.analysis.evaluate import Evaluations
from tcup.analysis.formats import DOCUMENTS, to_csv, to_json
from tcup.analysis.outputs import with_relative_paths
from tcup.analysis.plots import Published, front_figure
from tcup.analysis.results import Sweep, SweepResults, heading
from tcup.analysis.schema import Front
from tcup.analysis.selection import knee
from tcup.analysis.statistics import intervals, ties
from tcup.analysis.tables import front_numbers, front_tables
from tcup.errors import InputError
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage

logger = logging.getLogger(__name__)


def described_front(results: SweepResults) -> Front:
    front = results.front
    resamples = [each.sweep.evaluations.resamples(each) for each in front]
    balanced = knee(front, results.config) if front else None
    return {
        **heading(results.sweeps[0].storage),
        "data_share": max(sweep.storage.config.data_share for sweep in results.sweeps),
        "folders": {sweep.storage.store.location: sweep.label for sweep in results.sweeps},
        "objectives": results.objectives,
        "front": [
            {
                **each.flagged_entry(),
                "intervals": intervals(own) if own else None,
                "tied_with": tied,
                "knee": each is balanced,
            }
            for each, own, tied in zip(front, resamples, ties(resamples, results.objectives), strict=True)
        ],
        "feasible": results.feasible,
        "flagged": [each.flagged_entry() for each in results.flagged],
        "dropped": [each.entry() for each in results.dropped],
        "hypervolume": results.hypervolume(),
        "reference": results.reference,
        "damage": results.damage(),
    }


def dropped_note(results: SweepResults) -> str | None:
    count = len(results.dropped)
    if not count:
        return None
    steps = "1 step" if count == 1 else f"{count:,} steps"
    return (
        f"Retention has dropped the weights of {steps} that would be on this front; `pareto` lists them. "
        "A sweep keeps weights for its own objectives. To get one back, train its parameters with these."
    )


def published_systems(results: SweepResults) -> Published:
    first = results.front[0]
    with first.sweep.evaluations.opened(first) as (opened, data):
        return opened.trainable.published(data)


def front_file(kind: str, front: Front, results: SweepResults, start: str = ".") -> bytes:
    """`kind` is a file's suffix, without the dot. The paths in it are relative to `start`."""
    if kind == "json":
        return to_json(with_relative_paths(front, front["folders"], start)).encode()
    if not front["front"]:
        raise InputError("--to: the sweep has no checkpoint yet that reports every objective")
    if kind == "csv":
        return to_csv(front_numbers(with_relative_paths(front, front["folders"], start))).encode()
    if kind in DOCUMENTS:
        return DOCUMENTS[kind](front_tables(front)).encode()
    try:
        published = published_systems(results)
    except InputError as error:
        logger.info("The picture has no published systems: %s", error)
        published = {}
    return picture(front_figure(results, front["front"], published), kind)


def front_files(storage: SweepStorage, state: SweepState) -> dict[str, bytes]:
    """For MLflow. They come from the folder alone, so no model is loaded."""
    results = SweepResults([Sweep(storage.config.name, storage, state, Evaluations(storage))])
    if not results.front:
        return {}
    front = described_front(results)
    files = {f"front.{kind}": front_file(kind, front, results, front["folder"]) for kind in ("md", "csv")}
    if can_draw():
        files["front.png"] = picture(front_figure(results, front["front"], {}), "png")
    return files
