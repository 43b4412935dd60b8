"""Which checkpoints stay: each stage's own best, and under `keep: front` only the weights of the front."""

from collections.abc import Iterable, Sequence

from tcup.storage.pareto import ParetoArchive, Point, is_covered
from tcup.storage.schema import StageRun, SweepConfig
from tcup.storage.state import Checkpoint, SweepState


def thinned(run: StageRun, config: SweepConfig) -> StageRun:
    """The stage with only its own front, its best, its latest, and the checkpoint to resume from."""
    own = ParetoArchive(config.objectives, config.floors, run.kept_reports())
    chosen = max(
        run.kept_reports(), key=lambda each: (-own.violation(each), config.merit(run.name, each.metrics))
    )
    steps = {*(each.step for each in own.members), chosen.step, run.best_step, run.kept[-1], run.resume_step}
    return run.changed(
        kept=[step for step in run.kept if step in steps],
        dropped=[step for step in run.dropped if step in steps],
    )


def without_dominated(run: StageRun, config: SweepConfig, front: Sequence[Point]) -> StageRun:
    """A last stage without the weights that `front` equals or beats, unless it resumes from them."""
    own = ParetoArchive[Checkpoint](config.objectives)
    scored = filter(own.has_objectives, run.kept_reports())
    beaten = {each.step for each in scored if is_covered(own.point(each), front)}
    return run.changed(dropped=sorted({*run.dropped, *beaten} - {run.resume_step}))


class StoredFront:
    """Under `keep: front`, the weights to keep.

    Only stages that have ended well count: one that runs may fail.
    """

    def __init__(self, state: SweepState) -> None:
        self._config = state.config
        self._archive = state.archive()
        self._places: set[tuple[str, int]] = set()

    def points(self) -> list[Point]:
        """What a new checkpoint has to beat. A flagged one displaces no other."""
        return [self._archive.point(each) for each in self._archive.members if not each.flagged]

    def add(self, checkpoints: Iterable[Checkpoint]) -> set[str]:
        """Returns the keys of the stages that have lost a place."""
        displaced = self._archive.add(checkpoints)
        self._places = {(each.stage, each.step) for each in self._archive.members}
        return {each.stage for each in displaced}

    def trimmed(self, run: StageRun) -> StageRun:
        """A finished stage, with only the weights that the front or a later stage needs."""
        if run.state == "failed":
            return run.changed(dropped=run.kept, resume_step=None)
        parent = None if run.name == self._config.stages[-1].name else run.best_step
        needless = [step for step in run.kept if step != parent and (run.key, step) not in self._places]
        return run.changed(dropped=needless)
