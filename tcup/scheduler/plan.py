"""A spec, its corpus and its folder, checked against one another before anything is written."""

import dataclasses
import logging
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from tcup.errors import InputError
from tcup.execution.job import WorkerEnv
from tcup.protocol.trainable import Data, named
from tcup.spec.spec import Configuration, Spec
from tcup.storage.environment import check_code, source_digest, stages_of_other_code
from tcup.storage.locations import Location, open_store
from tcup.storage.opening import continued, describe, find_storage
from tcup.storage.schema import SweepConfig
from tcup.storage.state import SweepState
from tcup.storage.stores import Store
from tcup.storage.sweep import SweepStorage
from tcup.storage.warm_start import with_warm_start

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 16


@dataclass(frozen=True)
class Source:
    """Another sweep, whose finished stages may be copied."""

    storage: SweepStorage
    state: SweepState
    other_code: Set[str]
    """The stages there that other code than today's trained."""


@dataclass(frozen=True)
class Plan:
    spec: Spec
    data: Data
    store: Store
    config: SweepConfig
    earlier: SweepStorage | None
    reuse: Sequence[Source]
    revise: bool = False
    retry_failed: bool = False
    only: Configuration | None = None
    """The one configuration to run, in place of a search or the variants."""

    @classmethod
    def check(
        cls,
        spec: Spec,
        corpus: Location | None,
        out: Location | None,
        reuse: Sequence[Location] = (),
        revise: bool = False,
        allow_changed_code: bool = False,
        retry_failed: bool = False,
        only: Configuration | None = None,
    ) -> "Plan":
        store = open_store(out or Path("sweeps", spec.name))
        earlier = find_storage(store)
        began_with = earlier.config.spec["sampler"] if earlier else spec.sampler
        if not spec.names_sampler and began_with != "grid":  # That one also decides what the variants are.
            spec = spec.model_copy(update={"sampler": began_with})
        others = [SweepStorage.open(location) for location in reuse]
        path = None if corpus is None else Path(corpus).expanduser()
        data = spec.method.prepare(path, spec.data_settings())
        data = dataclasses.replace(data, folder=Path(data.folder).absolute())
        if store.folder == data.folder.resolve():
            raise InputError(
                f"--out {out}: is the data's own folder; choose another, which may lie inside it"
            )
        data = spec.method.extend(data, spec.example_settings())
        spec = _measurable(spec, data)
        config, warm_starts = with_warm_start(describe(spec, data, path), earlier)
        if earlier:
            config = continued(earlier, config, revise)
        config = config.model_copy(update={"code": _accepted_code(spec, earlier, allow_changed_code)})
        sources = [_source(other, spec, allow_changed_code) for other in (*others, *warm_starts)]
        return cls(spec, data, store, config, earlier, sources, revise, retry_failed, only)

    @property
    def searches(self) -> bool:
        return self.only is None and self.spec.searches

    @property
    def trials(self) -> int | None:
        """The total, with those that the folder already has. None for no limit."""
        spec = self.spec
        if not self.searches:
            return None
        open_ended = spec.time_budget or spec.stop_after or spec.sampler == "grid"
        return spec.trials or (None if open_ended else DEFAULT_TRIALS)

    def worker_env(self, remote: bool = False) -> WorkerEnv:
        spec = self.spec
        return WorkerEnv(
            self.store.location,
            spec.trainable,
            spec.import_paths,
            self.data.folder,
            spec.secrets,
            source_digest(spec.method),
            definitions=self._definitions() if remote else None,
        )

    def _definitions(self) -> bytes | None:
        references = (named(self.spec.trainable), *self.config.functions)
        names = [each for each in references if each.startswith("__main__:")]
        if not names:
            return None
        import cloudpickle

        try:
            return cloudpickle.dumps({name: resolve_name(name) for name in names})
        except Exception as error:
            raise InputError(
                f"{', '.join(names)}: uses a global that cannot be sent to a worker ({error}); "
                "make that inside the function, or move the code to a module"
            ) from None


def _measurable(spec: Spec, data: Data) -> Spec:
    lacking = [name for name in spec.objectives if name in data.unmeasured]
    for name in lacking:
        cause = f"{data.name} gives no {name}, as {data.unmeasured[name]}"
        if name in spec.floors or len(lacking) == len(spec.objectives):
            raise InputError(f"objectives.{name}: {cause}")
        logger.warning("%s. The sweep goes by its other objectives.", cause)
    objectives = {name: way for name, way in spec.objectives.items() if name not in lacking}
    reference = {name: value for name, value in spec.reference.items() if name not in lacking}
    return spec.model_copy(update={"objectives": objectives, "reference": reference})


def _accepted_code(spec: Spec, earlier: SweepStorage | None, allow_changed_code: bool) -> list[str]:
    """The sweep's `SweepConfig.code` from now on. A change that was allowed once stays allowed."""
    code, accepted = source_digest(spec.method), earlier.config.code if earlier else []
    if code is None or accepted[-1:] == [code]:
        return accepted
    if earlier is None:
        return [code]
    state = earlier.read()
    check_code(state, spec.method, earlier.store.location, allow_changed_code)
    return [*(accepted or ["unknown"]), code] if stages_of_other_code(state, spec.method) else [code]


def _source(storage: SweepStorage, spec: Spec, allow_changed_code: bool) -> Source:
    state = storage.read()
    if storage.config.spec["trainable"] != spec.trainable:
        return Source(storage, state, set())
    check_code(state, spec.method, storage.store.location, allow_changed_code)
    return Source(storage, state, set(stages_of_other_code(state, spec.method)))
