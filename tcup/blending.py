"""Fills a front without training: tries blends of its neighbours, and keeps those that extend it."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tcup.analysis.blends import Blends, Recipe
from tcup.analysis.evaluate import Evaluations
from tcup.analysis.results import blend_entries, checkpoint_entry, heading
from tcup.errors import InputError, TcupError
from tcup.storage.checksums import Damaged
from tcup.storage.lease import hold_lease
from tcup.storage.locations import Location
from tcup.storage.pareto import Point, to_point
from tcup.storage.schema import BLEND, StageRun, SweepConfig
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.findings import findings
from tcup.tracking.location import destination, tracking_uri
from tcup.tracking.sync import rebuild

_TRIED = "evaluations/blends.json"

Pair = tuple[Checkpoint, Checkpoint]


def neighbours(state: SweepState, most: int) -> list[list[Pair]]:
    """The `most` widest gaps between trained checkpoints of the front that share a parent, by parent.

    Earlier blends are left out, so blending again finds the same pairs.
    """
    config = state.config
    front = [
        each for each in dataclasses.replace(state, blends={}).front() if each.name == config.stages[-1].name
    ]
    if not front:
        return []
    points = np.array([to_point(each.metrics, config.objectives) for each in front])
    points = points / np.where(spans := np.ptp(points, axis=0), spans, 1)
    families: dict[str, list[int]] = {}
    for index, each in enumerate(front):
        # Without a parent, only the steps of one run have a start in common.
        families.setdefault(state.trials[each.trial].stages[-2:][0], []).append(index)
    gaps = [
        (length, parent, (front[members[a]], front[members[b]]))
        for parent, members in families.items()
        for length, a, b in _spanning_tree(points[members])
    ]
    chosen: dict[str, list[Pair]] = {}
    for _, parent, pair in sorted(gaps, key=lambda gap: -gap[0])[:most]:
        chosen.setdefault(parent, []).append(pair)
    return list(chosen.values())


def _spanning_tree(points: np.ndarray) -> list[tuple[float, int, int]]:
    """The shortest edges that join all points. On a front of two objectives, each joins the next."""
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.spatial.distance import cdist

    tree = minimum_spanning_tree(cdist(points, points)).tocoo()
    return [
        (length, min(a, b), max(a, b)) for length, a, b in zip(tree.data, tree.row, tree.col, strict=True)
    ]


def blend_front(evaluations: Evaluations, pairs: int, between: int) -> int:
    """Gives how many blends it had to score. The caller holds the record's lease."""
    storage = evaluations.storage
    state, config = storage.read(), storage.config
    if not (front := state.front()):
        raise InputError("the sweep has no checkpoint yet that reports every objective")
    blends, tried, scored = Blends(state, evaluations), _read_tried(storage), 0
    stored = [to_point(each.metrics, config.objectives) for each in front]
    leading: list[tuple[Recipe, StageRun, Point]] = []

    def extension(metrics: Mapping[str, float]) -> Point | None:
        point = _point(metrics, config)
        return None if point is None or _covered(point, [*stored, *(p for *_, p in leading)]) else point

    if not (families := neighbours(state, pairs)):
        evaluations.say("No two checkpoints of the front share a parent, so there is nothing to blend.")
    shares = [step / (between + 1) for step in range(1, between + 1)]
    try:
        for family in families:
            recipes = [
                Recipe(pair, (round(1 - share, 12), round(share, 12))) for pair in family for share in shares
            ]
            wanted = [
                each
                for each in recipes
                if each.key not in state.stages and (each.key not in tried or extension(tried[each.key]))
            ]
            if not wanted:
                continue
            with blends.blender(family[0][0]) as blender:
                for recipe in wanted:
                    run, scored = blends.make(recipe, blender), scored + 1
                    metrics = tried[run.key] = run.reports[0].metrics
                    if point := extension(metrics):
                        for beaten in [each for each in leading if _covered(each[2], [point])]:
                            leading.remove(beaten)
                            blends.discard(beaten[1])
                        leading.append((recipe, run, point))
                    else:
                        blends.discard(run)
                    scores = ", ".join(f"{n}={metrics[n]:.5g}" for n in config.objectives if n in metrics)
                    evaluations.say(f"{recipe}: {scores}{' (on the front so far)' if point else ''}")
    finally:
        for recipe, run, _ in leading:
            blends.enter(recipe, run)
        if scored:
            storage.store.write_json(_TRIED, tried)
    return scored


def described_blends(storage: SweepStorage) -> dict[str, Any]:
    state = storage.read()
    front = state.front()
    on_front = {each.trial for each in front}
    return {
        **heading(storage),
        "blends": [each for each in blend_entries(storage, state) if each["trial"] in on_front],
        "front": [checkpoint_entry(storage, state, each) for each in front],
        "hypervolume": state.hypervolume(),
    }


def _point(metrics: Mapping[str, float], config: SweepConfig) -> Point | None:
    """None if a score that it needs was not a number."""
    return (
        to_point(metrics, config.objectives)
        if {*config.objectives, config.select(BLEND)} <= metrics.keys()
        else None
    )


def _covered(point: Point, front: Iterable[Sequence[float]]) -> bool:
    return any(all(map(operator.ge, member, point)) for member in front)


def _read_tried(storage: SweepStorage) -> dict[str, dict[str, float]]:
    """The scores of earlier blends by key, so that one that was let go is not made again."""
    with suppress(Damaged):
        return storage.store.read_json(_TRIED) or {}
    return {}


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
    storage = SweepStorage.open(folder)
    with hold_lease(storage.store, driving=False):
        try:
            scored = blend_front(Evaluations(storage, data, trainable, say=say), pairs, between)
        except OSError as error:
            raise TcupError(f"cannot blend in {storage.store.location}: {error}") from None
    if scored and tracking_uri(storage):
        try:
            rebuild(storage, destination(storage), findings)
        except TcupError as error:
            say(f"The blends are not in MLflow yet; `tcup sync` adds them. {error}")
    return described_blends(storage) | {"scored": scored}
