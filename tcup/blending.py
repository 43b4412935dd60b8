"""Fills a front without training: tries blends of its neighbours, and keeps those that extend it."""

import dataclasses
import json
import logging
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tcup.analysis.evaluate import Evaluations
from tcup.analysis.formats import pairs as listed_scores
from tcup.analysis.results import blend_entries, checkpoint_entry, heading
from tcup.analysis.schema import Blended
from tcup.errors import InputError, Say, TcupError, saying
from tcup.files import short_hash
from tcup.protocol.source import trainable_digest
from tcup.protocol.trainable import Blender
from tcup.storage.checksums import Damaged
from tcup.storage.damage import examined
from tcup.storage.environment import check_code, environment, source_digest, stages_of_other_code
from tcup.storage.lease import hold_lease
from tcup.storage.locations import Location
from tcup.storage.manifest import write_manifest
from tcup.storage.pareto import to_point
from tcup.storage.schema import BLEND, Report, StageRun, Trial
from tcup.storage.state import Checkpoint, SweepState, checkpoint_name
from tcup.storage.sweep import SweepStorage
from tcup.tracking.sync import update_mirror

logger = logging.getLogger(__name__)

_STEP = 0
_TRIED = "evaluations/blends.json"
"""The scores of earlier blends, so that one that did not extend the front is not made again."""

Pair = tuple[Checkpoint, Checkpoint]


def blend(
    folder: Location,
    *,
    pairs: int = 32,
    between: int = 3,
    data: Location | None = None,
    trainable: str | None = None,
    allow_changed_code: bool = False,
    say: Say | None = None,
) -> Blended:
    """Average neighbours on the front that share a parent, and keep the blends that extend the front.

    It tries `between` blends in each of the `pairs` widest gaps. A second call finds nothing more to do.
    """
    for option, count in (("--pairs", pairs), ("--between", between)):
        if count < 1:
            raise InputError(f"{option}: should be at least 1, not {count}")
    storage = SweepStorage.open(folder)
    with saying(say):
        with hold_lease(storage.store, driving=False):
            state = examined(storage)
            if state.damage:
                raise InputError(
                    f"cannot blend in a damaged sweep: {storage.store.shown()}/{state.damage[0]}"
                )
            if not state.front():
                raise InputError("the sweep has no checkpoint yet that reports every objective")
            blends = Blends(
                state, Evaluations(storage, data, trainable), state.front()[0], allow_changed_code
            )
            try:
                scored = _fill_front(state, blends, pairs, between)
            except OSError as error:
                raise TcupError(f"cannot blend in {storage.store.location}: {error}") from None
        if scored:
            update_mirror(storage)
    state = storage.read()
    front = state.front()
    on_front = {each.trial for each in front}
    return {
        **heading(storage),
        "blends": [each for each in blend_entries(storage, state) if each["trial"] in on_front],
        "front": [checkpoint_entry(storage, state, each) for each in front],
        "feasible": not state.archive().violation(front[0]),
        "hypervolume": state.hypervolume(),
        "scored": scored,
    }


def _fill_front(state: SweepState, blends: "Blends", pairs: int, between: int) -> int:
    """Returns how many blends it had to score. The caller holds the sweep's lease."""
    front, tried, scored = state.front(), blends.read_tried(), 0
    leading: dict[str, tuple[Recipe, StageRun]] = {}

    def front_with(key: str, metrics: dict[str, float]) -> list[Checkpoint] | None:
        """None if a blend with these scores would not be on it."""
        if state.config.select(BLEND) not in metrics:
            return None
        report = Report(step=_STEP, metrics=metrics, time=0, seconds=0)
        candidate = Checkpoint(0, key, BLEND, _STEP, metrics, 0, flagged=report.flagged)
        extended = state.archive([*front, candidate]).front()
        return extended if candidate in extended else None

    families = neighbours(state, pairs)
    if not families:
        logger.info("No two checkpoints of the front share a parent, so there is nothing to blend.")
    shares = [step / (between + 1) for step in range(1, between + 1)]
    try:
        for family in families:
            recipes = [Recipe(pair, (round(1 - s, 12), round(s, 12))) for pair in family for s in shares]
            wanted = [
                each
                for each in recipes
                if each.key not in state.stages
                and (each.key not in tried or front_with(each.key, tried[each.key]))
            ]
            if not wanted:
                continue
            with blends.blender(family[0][0]) as blender:
                for recipe in wanted:
                    run, scored = blends.make(recipe, blender), scored + 1
                    metrics = tried[run.key] = run.reports[0].metrics
                    leading[run.key] = recipe, run
                    front = front_with(run.key, metrics) or front
                    for beaten in leading.keys() - {each.stage for each in front}:
                        blends.discard(leading.pop(beaten)[1])
                    scores = listed_scores({name: metrics.get(name) for name in state.config.objectives})
                    logger.info(
                        "%s: %s%s", recipe, scores, " (on the front so far)" if run.key in leading else ""
                    )
    finally:
        for recipe, run in leading.values():
            blends.enter(recipe, run)
        if scored:
            blends.write_tried(tried)
    return scored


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


@dataclasses.dataclass(frozen=True)
class Recipe:
    of: Sequence[Checkpoint]
    weights: Sequence[float]

    @property
    def key(self) -> str:
        """Equal for equal recipes. The time tells a step that was trained again."""
        parts = sorted(
            (each.path, each.time, weight) for each, weight in zip(self.of, self.weights, strict=True)
        )
        return short_hash(json.dumps(parts))

    def __str__(self) -> str:
        parts = zip(self.of, self.weights, strict=True)
        return " + ".join(f"{weight:.3g} of trial {each.trial} step {each.step}" for each, weight in parts)


def recipe_of(state: SweepState, checkpoint: Checkpoint) -> Recipe | None:
    """None for a checkpoint that was trained. A blend's ends may since have lost their weights."""
    if checkpoint.trial not in state.blends:
        return None
    stored = state.blends[checkpoint.trial].settings[BLEND]
    ends = []
    for number, step in zip(stored["trials"], stored["steps"], strict=True):
        run = state.chain(state.trials[number])[-1]
        ends.append(Checkpoint(number, run.key, run.name, step, {}, 0.0))
    return Recipe(ends, stored["weights"])


class Blends:
    """Makes blends in a sweep's folder. One counts only once it is entered, so a stop does no harm."""

    def __init__(
        self, state: SweepState, evaluations: Evaluations, sample: Checkpoint, allow_changed_code: bool
    ) -> None:
        """`sample` is any checkpoint of the sweep, through which its trainable and corpus are checked."""
        self._state, self._evaluations, self._storage = state, evaluations, evaluations.storage
        self._lowest = min(state.blends, default=0)
        with evaluations.opened(sample) as (opened, _):
            self._code = trainable_digest(opened.trainable)
            self._source = source_digest(opened.trainable)
            self._changed = bool(stages_of_other_code(state, opened.trainable))
            check_code(state, opened.trainable, self._storage.store.shown(), allow_changed_code)

    @contextmanager
    def blender(self, checkpoint: Checkpoint) -> Iterator[Blender]:
        """For the checkpoints that share this one's parent."""
        trial, parent = self._state.trials[checkpoint.trial], None
        earlier = self._state.chain(trial)[:-1]
        if earlier and (best := earlier[-1].best()):
            parent = self._state.checkpoint(trial, earlier[-1], best)
        with self._evaluations.opened(parent or checkpoint) as (opened, data):
            blender = opened.trainable.blender(opened.folder if parent else None, data.folder)
            if blender is None:
                raise InputError(f"the trainable {opened.trainable.name!r} cannot blend its checkpoints")
            yield blender

    def make(self, recipe: Recipe, blender: Blender) -> StageRun:
        """Write its checkpoint, and score it."""
        config, began, cpu = self._storage.config, time.time(), time.process_time()
        made_by = environment("cpu", None, self._source, self._changed)
        run = StageRun(key=recipe.key, name=BLEND, state="complete", started=began, made_by=[made_by])
        reports = []

        def write(folder: Path) -> None:
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                ends = [
                    self._storage.fetch(each.path, Path(scratch, str(n))) for n, each in enumerate(recipe.of)
                ]
                found = blender(ends, recipe.weights, folder)
            if lacking := sorted({*config.objectives, config.select(BLEND)} - found.keys()):
                raise InputError(f"a blend has no {lacking[0]!r} to be judged by; it has {', '.join(found)}")
            metrics = {name: float(value) for name, value in found.items() if math.isfinite(value)}
            reports.append(Report(step=_STEP, metrics=metrics, time=time.time(), seconds=time.time() - began))
            # An export leaves the sweep behind, so it says how each end was trained.
            trained = [self._state.trials[each.trial].settings[each.name] for each in recipe.of]
            entry = self._entry(recipe)
            settings = entry.settings | {BLEND: entry.settings[BLEND] | {"settings": trained}}
            write_manifest(folder, config.provenance(run, reports[0], entry.seed, settings))

        try:
            self._storage.store.put_folder(checkpoint_name(run.key, _STEP), write)
        except BaseException:
            self.discard(run)
            raise
        times = {
            "updated": time.time(),
            "seconds": time.time() - began,
            "cpu_seconds": time.process_time() - cpu,
        }
        return run.changed(reports=reports, kept=[_STEP], best_step=_STEP, last_step=_STEP, **times)

    def discard(self, run: StageRun) -> None:
        self._storage.store.delete(f"stages/{run.key}")

    def enter(self, recipe: Recipe, run: StageRun) -> None:
        self._lowest -= 1
        self._storage.write_stage(run)
        self._storage.write_trial(self._entry(recipe))

    def read_tried(self) -> dict[str, dict[str, float]]:
        """By the recipe's key. Scores that other code gave do not count."""
        with suppress(Damaged):
            stored = self._storage.store.read_json(_TRIED) or {}
            if stored.get("code") == self._code:
                return dict(stored["scores"])
        return {}

    def write_tried(self, scores: Mapping[str, Mapping[str, float]]) -> None:
        self._storage.store.write_json(_TRIED, {"code": self._code, "scores": scores})

    def _entry(self, recipe: Recipe) -> Trial:
        """The chain that its ends share, with the blend as the last stage."""
        first = self._state.trials[recipe.of[0].trial]
        *shared, last = first.settings
        stored = {
            "of": [each.path for each in recipe.of],
            "weights": list(recipe.weights),
            "trials": [each.trial for each in recipe.of],
            "steps": [each.step for each in recipe.of],
        }
        params = {name: value for name, value in first.params.items() if name.partition(".")[0] != last}
        return Trial(
            id=self._lowest,
            params=params | {BLEND: str(recipe)},
            settings={name: first.settings[name] for name in shared} | {BLEND: stored},
            stages=[*first.stages[:-1], recipe.key],
            seed=first.seed,
        )
