"""A spec: the options, and a search space over the stages' settings."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.protocol.source import functions_in
from tcup.protocol.stage import Settings
from tcup.protocol.trainable import Trainable
from tcup.spec import space, yaml_text
from tcup.spec.messages import explain, suggestion
from tcup.spec.options import Options, Resources, is_auto
from tcup.spec.plugins import find_trainable


@dataclass(frozen=True)
class Configuration:
    params: dict[str, Any]
    settings: dict[str, Settings]
    """By stage, in the chain's order."""
    seed: int
    variant: str | None = None


S = TypeVar("S", bound=Settings)

Overrides = Sequence[str] | Mapping[str, Any]
"""As the command line gives them, `a.b=value`, or values by dotted name."""


def _typed(
    model: type[S], given: Any, section: str = "", import_paths: Sequence[str] = (), searchable: bool = False
) -> S:
    try:
        return model.model_validate(given, context={"import_paths": import_paths})
    except ValidationError as error:
        raise explain(error, model, given, section, searchable) from None


class Spec(Options):
    """Built by `load_spec` or `from_document`, which check all of it."""

    name: str
    space: dict[str, Any]
    """The section of each stage."""
    import_paths: tuple[str, ...] = ()
    has_gpu: bool = False
    """Whether there is a card where it runs, which settles `gpus: auto`."""

    @classmethod
    def from_document(
        cls, document: Mapping[str, Any], name: str, import_paths: Sequence[str] = ()
    ) -> "Spec":
        """This imports the trainable that the document names."""
        reference = document.get("trainable")
        if "trainable" not in document:
            for key in document:
                if "'trainable'?" in (hint := suggestion(key, ["trainable"])):
                    raise InputError(f"{key}: unknown key{hint}")
        if not isinstance(reference, str):
            raise InputError("trainable: is required, as a name like tcup or as module:name")
        method = find_trainable(reference, import_paths)
        stages = [stage.name for stage in method.stages]
        for key in document.keys() - {*stages, *Options.model_fields}:
            raise InputError(f"{key}: unknown key{suggestion(key, [*stages, *Options.model_fields])}")
        given = {key: value for key, value in document.items() if key not in stages and value is not None}
        options = dict(_typed(Options, {"objectives": dict(method.objectives)} | given))
        sections: dict[str, Any] = {
            stage: {} if document.get(stage) is None else document[stage] for stage in stages
        }
        for stage in stages[:-1] if options["start_from"] else ():  # There is nothing to search in them.
            sections[stage] = space.at(sections[stage], {})[0]
        spec = cls(**options, name=name, space=sections, import_paths=tuple(import_paths))
        spec._check()
        return spec

    def document(self) -> dict[str, Any]:
        """What `from_document` reads, as JSON values and without credentials."""
        document = self.model_dump(mode="json", include={"space", *Options.model_fields})
        document |= document.pop("space")
        if self.tracking.uri:
            document["tracking"]["uri"] = without_credentials(self.tracking.uri)
        return document

    def changed(self, overrides: Overrides) -> "Spec":
        document = self.document() | {"tracking": self.tracking.model_dump()}
        return Spec.from_document(
            space.overridden(document, override_pairs(overrides)), self.name, self.import_paths
        )

    def on_one_worker(self) -> "Spec":
        return self.changed({f"resources.{stage}.workers": 1 for stage in self.space})

    @property
    def method(self) -> Trainable:
        return find_trainable(self.trainable, self.import_paths)

    @property
    def searches(self) -> bool:
        """Whether a sampler chooses the trials. Otherwise they are the variants across the seeds."""
        return self.seeds is None and (not self.variants or any(space.ranges(self.space)))

    @property
    def secrets(self) -> dict[str, Any]:
        """The values of secret settings, by dotted name. They go to the stages, and are never stored."""
        return {}

    def data_settings(self) -> Settings:
        return _typed(self.method.data_settings, self.data, "data")

    def placed(self, has_gpu: Callable[[], bool]) -> "Spec":
        """With `gpus: auto` settled. `has_gpu` is called only if a stage says so."""
        on_cards = self.model_copy(update={"has_gpu": True})
        on_cpus = self.model_copy(update={"has_gpu": False})
        matters = on_cards.stage_resources() != on_cpus.stage_resources()
        return on_cards if matters and has_gpu() else on_cpus

    def resources_for(self, stage: str) -> Resources:
        """A stage that cannot run packs gets `pack` 1, whatever is asked for all stages."""
        offered = next(each for each in self.method.stages if each.name == stage)

        def typed(given: Any, section: str) -> Resources:
            if not isinstance(given, dict) or not is_auto(given.get("gpus")):
                return _typed(Resources, given, section)
            request = _typed(Resources, given | {"gpus": 0}, section)
            if not self.has_gpu or request.launcher == "actor":
                return request
            # NCCL refuses two ranks on one card.
            return request.model_copy(update={"gpus": offered.gpu_share if request.workers == 1 else 1.0})

        shared = {key: value for key, value in self.resources.items() if key not in self.space}
        request = typed(shared, "resources")
        if (own := self.resources.get(stage)) is not None:
            request = typed(shared | own if isinstance(own, dict) else own, f"resources.{stage}")
            if not offered.run_many and own.get("pack") is not None and (request.pack or 1) > 1:
                raise InputError(f"resources.{stage}.pack: the stage {stage!r} runs one trial at a time")
        return request if offered.run_many else request.model_copy(update={"pack": 1})

    @property
    def runs_locally(self) -> bool:
        return any(request.launcher == "local" for request in self.stage_resources().values())

    def stage_resources(self) -> dict[str, Resources]:
        return {stage: self.resources_for(stage) for stage in self.space}

    def configure(
        self,
        values: Mapping[str, Any],
        params: dict[str, Any],
        seed: int | None = None,
        variant: str | None = None,
    ) -> Configuration:
        """Type the values of a resolved space."""
        settings = {
            stage.name: _typed(
                stage.settings, values[stage.name], stage.name, self.import_paths, searchable=True
            )
            for stage in self.method.stages
            if stage.name in values
        }
        return Configuration(params, settings, self.seed if seed is None else seed, variant)

    def point(
        self, overrides: Mapping[str, Any], seed: int | None = None, variant: str | None = None
    ) -> Configuration:
        """The defaults with `overrides`, among which `until` names the last stage to run."""
        stages = list(self.space)
        until = overrides.get("until") or stages[-1]
        if until not in stages:
            raise InputError(f"until: no stage {until!r}{suggestion(until, stages)}")
        changes: dict[str, Any] = {}
        for key, value in overrides.items():
            if key in stages and isinstance(value, Mapping):
                changes |= {f"{key}.{inner}": each for inner, each in value.items()}
            elif key.partition(".")[0] in stages:
                changes[key] = value
            elif key != "until":
                raise InputError(
                    f"{key}: not in a stage{suggestion(key.partition('.')[0], [*stages, 'until'])}"
                )
        kept = stages[: stages.index(until) + 1]
        changes = {key: value for key, value in changes.items() if not self._is_given(key)}
        tree = {
            stage: section
            for stage, section in space.overridden(self.space, changes).items()
            if stage in kept
        }
        values, params = space.at(tree, {})
        fixed = {key: value for key, value in changes.items() if key.partition(".")[0] in kept}
        return self.configure(values, fixed | params, seed, variant)

    def seed_list(self) -> list[int]:
        if isinstance(self.seeds, list):
            return list(dict.fromkeys(self.seeds))
        return list(range(self.seed, self.seed + (self.seeds or 1)))

    def variant_trials(self) -> Iterator[Configuration]:
        """Seed by seed, so that a part of the work already compares every variant."""
        variants: Mapping[str, Any] = self.variants or {"default": {}}
        if not self.variants and self.sampler == "grid":
            variants = {
                ", ".join(f"{k}={v}" for k, v in point.items()): point for point in space.grid(self.space)
            }
        for seed, (name, overrides) in itertools.product(self.seed_list(), variants.items()):
            self.refuse_untrained(overrides or {}, f"variants.{name}: ")
            yield self.point(overrides or {}, seed, name)

    def _is_given(self, key: str) -> bool:
        return self.start_from is not None and key.partition(".")[0] in list(self.space)[:-1]

    def refuse_untrained(self, overrides: Mapping[str, Any], where: str = "") -> None:
        """With `start_from`, a change to an earlier stage would have no effect."""
        for key, value in overrides.items():
            if self._is_given(str(value) if key == "until" else key):
                raise InputError(f"{where}{key}: only the last stage is trained, from {self.start_from}")

    def functions(self) -> dict[str, str]:
        """The user's functions that any trial may use, each with the hash of its code."""
        points = [self.configure(*space.at(self.space, corner)) for corner in space.corners(self.space)]
        variants = () if self.searches else self.variants.values()
        points += [self.point(overrides or {}) for overrides in (*self.start, *variants)]
        every = (settings.model_dump() for point in points for settings in point.settings.values())
        return dict(found for settings in every for found in functions_in(settings))

    def _check(self) -> None:
        self.data_settings()
        for stage in self.method.stages:
            if self.resources_for(stage.name).workers > 1 and not stage.distributed:
                raise InputError(f"resources.workers: the stage {stage.name!r} runs on one worker only")
        if self.runs_locally and {each.launcher for each in self.stage_resources().values()} != {"local"}:
            raise InputError("resources.launcher: 'local' is for the whole sweep, not for some of its stages")
        for key, limits in (("floors", self.floors), ("reference", self.reference)):
            for name in limits.keys() - self.objectives.keys():
                raise InputError(f"{key}.{name}: not an objective{suggestion(name, self.objectives)}")
        if self.baseline is not None and self.baseline not in self.variants:
            raise InputError(
                f"baseline: no variant {self.baseline!r}{suggestion(self.baseline, self.variants)}"
            )
        for corner in space.corners(self.space):
            self.configure(*space.at(self.space, corner))
        if self.sampler == "grid" and (endless := space.continuous(self.space)):
            raise InputError(f"{endless[0]}: the grid sampler needs a choice or whole numbers here")
        for index, overrides in enumerate(self.start):
            with _naming(f"start[{index}]"):
                self.point(overrides)
                self.refuse_untrained(overrides)
                if "until" in overrides:
                    raise InputError("only a variant can stop early with `until`")
        if not self.searches:
            self.check_variants()

    def check_variants(self) -> None:
        for name, overrides in self.variants.items():
            with _naming(f"variants.{name}"):
                self.point(overrides or {})


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def override_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    return list(overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides))


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {without_credentials(text)}: write it as KEY=VALUE, like rl.epochs=3")
    return key.strip(), yaml_text.parse_yaml(value, f"--set {key}")
