"""Makes blends of a record's checkpoints, and enters them in it."""

import dataclasses
import hashlib
import json
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tcup.analysis.evaluate import Evaluations
from tcup.analysis.latents import origin
from tcup.errors import InputError
from tcup.protocol.trainable import Blender
from tcup.storage.environment import environment, source_digest
from tcup.storage.manifest import write_manifest
from tcup.storage.schema import BLEND, Provenance, Report, StageRun, Trial
from tcup.storage.state import Checkpoint, SweepState, checkpoint_name

_STEP = 0


@dataclasses.dataclass(frozen=True)
class Recipe:
    of: Sequence[Checkpoint]
    weights: Sequence[float]

    @property
    def key(self) -> str:
        """The same recipe always has the same. The time tells a step that was trained again."""
        parts = sorted(
            (each.path, each.time, weight) for each, weight in zip(self.of, self.weights, strict=True)
        )
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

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
    """A blend counts only once it is entered, so an interrupted one leaves the record as it was."""

    def __init__(self, state: SweepState, evaluations: Evaluations) -> None:
        self._state, self._evaluations, self._storage = state, evaluations, evaluations.storage
        self._lowest = min(state.blends, default=0)
        self._source: str | None = None

    @contextmanager
    def blender(self, checkpoint: Checkpoint) -> Iterator[Blender]:
        """For the checkpoints that share this one's parent."""
        config, parent = self._storage.config, origin(self._state, checkpoint.stage)
        with self._evaluations.opened(parent or checkpoint) as (opened, data):
            if data.fingerprint != config.data.fingerprint:
                raise InputError(
                    f"--data {self._evaluations.source}: is not the corpus that the sweep used "
                    f"({config.data.name}), so a blend's scores would not compare with the front's"
                )
            blender = opened.trainable.blender(opened.folder if parent else None, data.folder)
            if blender is None:
                raise InputError(f"the trainable {opened.trainable.name!r} cannot blend its checkpoints")
            self._source = source_digest(opened.trainable)
            yield blender

    def make(self, recipe: Recipe, blender: Blender) -> StageRun:
        """Write its checkpoint, and score it."""
        store, began, cpu = self._storage.store, time.time(), time.process_time()
        run = StageRun(
            key=recipe.key, name=BLEND, state="complete", started=began, kept=[_STEP], last_step=_STEP
        )
        run, metrics = run.changed(made_by=[environment("cpu", None, self._source)]), dict[str, float]()

        def write(folder: Path) -> None:
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                ends = [
                    self._storage.fetch(each.path, Path(scratch, str(n))) for n, each in enumerate(recipe.of)
                ]
                found = blender(ends, recipe.weights, folder)
            metrics.update({name: float(value) for name, value in found.items() if math.isfinite(value)})
            config = self._storage.config
            for name in {*config.objectives, config.select(BLEND)} - found.keys():
                raise InputError(f"a blend has no {name!r} to be judged by; it has {', '.join(found)}")
            write_manifest(folder, self._provenance(recipe, run, metrics))

        try:
            store.put_folder(checkpoint_name(run.key, _STEP), write)
        except BaseException:
            self.discard(run)
            raise
        now = time.time()
        report = Report(step=_STEP, metrics=metrics, time=now, seconds=now - began)
        return run.changed(
            reports=[report], updated=now, seconds=now - began, cpu_seconds=time.process_time() - cpu
        )

    def discard(self, run: StageRun) -> None:
        self._storage.store.delete(f"stages/{run.key}")

    def enter(self, recipe: Recipe, run: StageRun) -> None:
        self._lowest -= 1
        self._storage.write_stage(run)
        self._storage.write_trial(self._entry(recipe))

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

    def _provenance(self, recipe: Recipe, run: StageRun, metrics: Mapping[str, float]) -> Provenance:
        config, entry = self._storage.config, self._entry(recipe)
        # An export leaves the sweep behind, so it says how each end was trained.
        ends = [self._state.trials[each.trial].settings[each.name] for each in recipe.of]
        return Provenance(
            trainable=config.spec["trainable"],
            stage=BLEND,
            key=run.key,
            step=_STEP,
            seed=entry.seed,
            settings=entry.settings | {BLEND: entry.settings[BLEND] | {"settings": ends}},
            data_settings=config.spec["data"],
            data=config.data,
            validation=metrics,
            made_by=run.made_by,
        )
