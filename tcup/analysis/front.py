"""A Pareto front: choosing one of its checkpoints, how far each can be trusted, and its files."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tcup.analysis.charts import Figure, can_draw, picture
from tcup.analysis.evaluate import Evaluations
from tcup.analysis.formats import DOCUMENTS, to_csv, to_json
from tcup.analysis.layout import PLAIN, Layout
from tcup.analysis.outputs import with_relative_paths
from tcup.analysis.plots import Published, front_figure
from tcup.analysis.results import Bounds, CheckpointRef, Sweep, SweepResults, directions, heading
from tcup.analysis.schema import Front
from tcup.analysis.statistics import intervals, ties
from tcup.analysis.tables import front_numbers, front_tables
from tcup.analysis.trial_plots import fronts_by
from tcup.errors import InputError, TcupError
from tcup.protocol.trainable import Direction
from tcup.search.repeats import Repeats
from tcup.spec.messages import suggestion
from tcup.storage.pareto import balance, to_point
from tcup.storage.schema import SweepConfig
from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage

_FLAGS_SHOWN = 5
_NO_FRONT = "the sweep has no checkpoint yet that reports every objective"


@dataclass(frozen=True)
class Criteria(Bounds):
    """What a checkpoint must meet to be picked, and what it should be best at."""

    best: str | None
    """`METRIC`, `METRIC=max` or `METRIC=min`. None means the knee."""

    def __post_init__(self) -> None:
        for name, bound in (*self.at_least.items(), *self.at_most.items()):
            if math.isnan(bound):
                raise InputError(f"the bound on {name} should be a number, not {bound}")


def knee(front: Sequence[CheckpointRef], config: SweepConfig) -> CheckpointRef:
    """With each objective scaled to run from 0 to 1, the point with the highest sum.

    With two objectives it is the one that stands out farthest from the line between the front's ends.
    Among equals, such as those two ends, the last stage's own metric decides.
    """
    sums = balance([to_point(checkpoint.metrics, config.objectives) for checkpoint in front])
    ranks = [
        (round(total, 9), config.merit(config.stages[-1].name, each.metrics))
        for total, each in zip(sums, front, strict=True)
    ]
    return front[ranks.index(max(ranks))]


def select(results: SweepResults, criteria: Criteria) -> CheckpointRef:
    """The knee or the best of the feasible front. One that its audit flags makes way for the next.

    Where repeats have shown that seeds matter, it goes by what the settings score without luck.
    """
    if not results.front:
        raise InputError(_NO_FRONT)
    known = dict.fromkeys(name for each in results.front for name in each.metrics)
    best, direction = _best(criteria.best, results, known)
    for name in (*criteria.at_least, *criteria.at_most):
        _check_known(name, known)
    results.review_flags()
    luck = {sweep: Repeats(sweep.state) for sweep in results.sweeps}
    while results.feasible:
        rest = [
            each
            for each in _contenders(results, luck)
            if criteria.allow(each) and (not best or best in each.metrics)
        ]
        if not rest:
            break
        ways = {best: direction} if best else results.objectives
        judged = [
            dataclasses.replace(each, metrics=luck[each.sweep].without_luck(each, ways)) for each in rest
        ]
        if best is None:
            leader = knee(judged, results.config)
        else:
            leader = max(judged, key=lambda each: to_point(each.metrics, ways))
        # The seeds of one trial are judged alike. Among those, each one's own scores decide.
        alike = [each for each, its in zip(rest, judged, strict=True) if its.metrics == leader.metrics]
        chosen = (
            max(alike, key=lambda each: to_point(each.metrics, ways)) if best else knee(alike, results.config)
        )
        if not results.audit(chosen):
            return chosen
    raise _nothing_qualifies(results, criteria)


def named_point(results: SweepResults, point: int | str) -> CheckpointRef:
    """A row of `pareto`, or the checkpoint with this `label`. If its audit flags it, no other is taken."""
    if str(point).isdecimal():
        rows = SweepResults(results.sweeps, results.objectives).front
        if not 1 <= int(point) <= len(rows):
            raise InputError(
                f"--point {point}: the front has the rows 1 to {len(rows)}" if rows else _NO_FRONT
            )
        chosen = rows[int(point) - 1]
    else:
        found = [each for each in results.checkpoints if each.label == point]
        if not found or not found[0].sweep.state.has_weights(found[0]):
            raise InputError(
                f"--point {point}: no checkpoint of this name is kept; `tcup pareto` lists the rows"
            )
        chosen = found[0]
    results.audit(chosen)
    judged = next(each for each in results.checkpoints if each.place == chosen.place)
    if judged.flagged:
        flags = " ".join(judged.flagged_entry()["flags"] or ())
        raise TcupError(f"--point {point}: {flags} To take it anyway, pass --allow-flagged.")
    return judged


def _contenders(results: SweepResults, luck: Mapping[Sweep, Repeats]) -> list[CheckpointRef]:
    """The front, and the checkpoints of repeated trials, which only a lucky one may have pushed off it."""
    noisy = {sweep: repeats for sweep, repeats in luck.items() if repeats.seeds_matter}
    repeated = (
        each
        for each in results.checkpoints
        if each.sweep in noisy and noisy[each.sweep].estimate(each).seeds > 1
        if results.floors.allow(each) and not each.flagged and each.sweep.state.has_weights(each)
    )
    return list({each.place: each for each in (*results.front, *repeated)}.values())


def passed_over(results: SweepResults, criteria: Criteria) -> list[CheckpointRef]:
    """The flagged checkpoints within the bounds that were audited, or that nothing else dominates."""
    places = results.audited | {each.place for each in results.archive.members}
    flagged = (each for each in results.checkpoints if each.flagged and each.place in places)
    return [each for each in flagged if criteria.allow(each) and results.floors.allow(each)]


def _check_known(name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f"no metric is called {name!r}{suggestion(name, known)}")


def _best(text: str | None, results: SweepResults, known: Iterable[str]) -> tuple[str | None, Direction]:
    """A metric's direction is known if it is an objective, or what a stage selects by."""
    if text is None:
        return None, "max"
    name, equals, way = map(str.strip, text.rpartition("="))
    if equals and text not in known:
        _check_known(name, known)
        try:
            return name, directions({name: way})[name]
        except InputError:
            raise InputError(f"--best {text}: write it as {name}=max or {name}=min") from None
    _check_known(text, known)
    ways: dict[str, Direction] = {}
    for sweep in results.sweeps:
        config = sweep.storage.config
        ways |= {stage.select: stage.direction for stage in config.stages} | config.objectives
    ways |= results.objectives
    if text not in ways:
        raise InputError(f"--best {text}: its direction is not known; write {text}=max or {text}=min")
    return text, ways[text]


def _nothing_qualifies(results: SweepResults, criteria: Criteria) -> TcupError:
    if flagged := passed_over(results, criteria):
        lines = ["the audit flags every checkpoint that qualifies:"]
        for each in flagged[:_FLAGS_SHOWN]:
            flags = " ".join(each.flagged_entry()["flags"] or ())
            lines.append(f"  trial {each.trial}, {each.name} step {each.step}: {flags}")
        lines.append("To take one anyway, pass --allow-flagged.")
        if lost := sum(criteria.allow(each) and not each.flagged for each in results.dropped):
            lines.append(
                f"{lost:,} other steps qualify but have lost their weights; `tcup pareto` lists them."
            )
        return TcupError("\n".join(lines))
    floors_met = any(map(results.floors.allow, results.front))
    bounds = criteria if floors_met else results.floors
    wanted = [f"{name} at least {value:g}" for name, value in bounds.at_least.items()]
    wanted += [f"{name} at most {value:g}" for name, value in bounds.at_most.items()]
    spans = []
    for name in {**bounds.at_least, **bounds.at_most}:
        if values := [each.metrics[name] for each in results.front if name in each.metrics]:
            spans.append(f"{name} runs from {min(values):.2f} to {max(values):.2f}")
    whose = "your bounds" if floors_met else "the spec's floors"
    advice = "" if floors_met else ". --at-least or --at-most on a metric replaces its floor"
    return InputError(
        f"no checkpoint of the front meets {whose} ({', '.join(wanted)}); on it, {', '.join(spans)}{advice}"
    )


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


def front_file(kind: str, front: Front, layout: Layout = PLAIN, start: str = ".") -> bytes:
    """`kind` is a file's suffix, without the dot. The paths in it are relative to `start`."""
    if kind == "json":
        return to_json(with_relative_paths(front, front["folders"], start)).encode()
    if not front["front"]:
        raise InputError(f"--to: {_NO_FRONT}")
    if kind == "csv":
        return to_csv(front_numbers(with_relative_paths(front, front["folders"], start))).encode()
    return DOCUMENTS[kind](layout.titled(front_tables(front, layout=layout))).encode()


def front_picture(front: Front, results: SweepResults, by: Sequence[str]) -> Figure:
    if not front["front"]:
        raise InputError(f"--to: {_NO_FRONT}")
    if by:
        return fronts_by(results, by)
    try:
        published = published_systems(results)
    except InputError as error:
        logger.info("The picture has no published systems: %s", error)
        published = {}
    return front_figure(results, front["front"], published)


def front_files(storage: SweepStorage, state: SweepState) -> dict[str, bytes]:
    """For MLflow. They come from the folder alone, so no model is loaded."""
    results = SweepResults([Sweep(storage.config.name, storage, state, Evaluations(storage))])
    if not results.front:
        return {}
    front = described_front(results)
    files = {f"front.{kind}": front_file(kind, front, start=front["folder"]) for kind in ("md", "csv")}
    if can_draw():
        files["front.png"] = picture(front_figure(results, front["front"], {}), "png")
    return files
