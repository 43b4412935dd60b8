"""A spec: the options, and a search space over the stages' settings."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from tcup.credentials import without_credentials, without_uri_credentials
from tcup.errors import InputError
from tcup.protocol.secrets import from_environment, masked, secrets_in
from tcup.protocol.settings import NotJson, Settings, as_json, faithful_json
from tcup.protocol.source import functions_in
from tcup.protocol.trainable import Trainable
from tcup.spec import plugins, space, yaml_text
from tcup.spec.constraints import Constraint
from tcup.spec.messages import RANGES, explain, suggestion
from tcup.spec.options import Options, Resources, is_auto
from tcup.spec.plugins import find_trainable


@dataclass(frozen=True)
class Configuration:
    params: dict[str, Any]
    settings: dict[str, Settings]
    """By stage, in the chain's order."""
    seed: int
    variant: str | None = None

    def flat(self) -> dict[str, Any]:
        return space.flatten({stage: each.stored() for stage, each in self.settings.items()})

    def meets(self, constraints: Sequence[Constraint]) -> bool:
        settings = self.flat() if constraints else {}
        return all(each.holds(settings) for each in constraints)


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
    names_sampler: bool = True
    """If it does not, a stored sweep keeps the one that it began with."""
    secrets: dict[str, Any] = Field(default={}, repr=False, exclude=True)
    """The values of secret settings, by dotted name. They go to the stages, and are never stored."""

    @classmethod
    def from_document(
        cls, document: Mapping[str, Any], name: str, import_paths: Sequence[str] = ()
    ) -> "Spec":
        """This imports the trainable that the document names. Masked secrets come from the environment."""
        document = _as_json(document)
        method = find_trainable(plugins.trainable_name(document), import_paths, current=True)
        plugins.check_trainable(method)
        stages = [stage.name for stage in method.stages]
        plugins.refuse_unknown(document, [*stages, *Options.model_fields], "", "unknown key")
        document = _with_sections(document, method, from_environment)
        _with_sections(document, method, secrets_in)  # From here on, messages leave them out.
        given = {key: value for key, value in document.items() if key not in stages and value is not None}
        options = dict(_typed(Options, {"objectives": dict(method.objectives)} | given))
        sections: dict[str, Any] = {
            stage: {} if document.get(stage) is None else document[stage] for stage in stages
        }
        if options["start_from"]:  # There is nothing to search in the stages before the last.
            sections |= {stage: space.at(sections[stage], {})[0] for stage in stages[:-1]}
        spec = cls(
            **options,
            name=name,
            space=sections,
            import_paths=tuple(import_paths),
            names_sampler="sampler" in given,
        )
        spec._check()
        return spec.model_copy(update={"secrets": spec._find_secrets()})

    def document(self) -> dict[str, Any]:
        """What `from_document` reads, as JSON values. Secrets are masked, and the tracking URI has none."""
        document = _with_sections(
            self._document(), self.method, lambda section, model, _: masked(section, model)
        )
        if self.tracking.uri:
            document["tracking"]["uri"] = without_uri_credentials(self.tracking.uri)
        return dict(json.loads(json.dumps(document)))

    def _document(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields)) | self.space

    def changed(self, overrides: Overrides) -> "Spec":
        unnamed = {} if self.names_sampler else {"sampler": None}
        document = overridden(self._document() | unnamed, override_pairs(overrides))
        return Spec.from_document(document, self.name, self.import_paths)

    def on_one_worker(self) -> "Spec":
        return self.changed({f"resources.{stage}.workers": 1 for stage in self.space})

    @property
    def method(self) -> Trainable:
        return find_trainable(self.trainable, self.import_paths)

    @property
    def searches(self) -> bool:
        """Whether a sampler chooses the trials. Otherwise they are the variants across the seeds."""
        return self.seeds is None and (not self.variants or any(space.ranges(self.space)))

    def data_settings(self) -> Settings:
        return _typed(self.method.data_settings, self.data, "data", self.import_paths)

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
        own = self.resources.get(stage)
        if own is not None:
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
        settings = {}
        for stage in self.method.stages:
            if stage.name in values:
                given = values[stage.name]
                settings[stage.name] = _typed(stage.settings, given, stage.name, self.import_paths, True)
                faithful_json(settings[stage.name], stage.name)  # Refuses what a worker would not get.
                own = {key: value for key, value in params.items() if key.partition(".")[0] == stage.name}
                params = params | masked(own, stage.settings)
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
        for key, value in as_json(overrides).items():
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
        kept_changes = {key: value for key, value in changes.items() if key.partition(".")[0] in kept}
        fixed = space.as_params(self.space, kept_changes)
        return self.configure(values, fixed | params, seed, variant)

    def parsed_constraints(self) -> list[Constraint]:
        names = (
            dict.fromkeys(name for each in self._examples() for name in each.flat())
            if self.constraints
            else {}
        )
        return [Constraint(text, names) for text in self.constraints]

    def require_allowed(self, configuration: Configuration) -> None:
        for constraint in self.parsed_constraints():
            if not constraint.holds(configuration.flat()):
                raise InputError(f"these settings break the constraint {constraint.text!r}")

    def seed_list(self) -> list[int]:
        if isinstance(self.seeds, list):
            return list(dict.fromkeys(self.seeds))
        return list(range(self.seed, self.seed + (self.seeds or 1)))

    def variant_trials(self) -> Iterator[Configuration]:
        """Seed by seed, so that a part of the work already compares every variant."""
        variants: Mapping[str, Any] = self.variants or {"default": {}}
        if not self.variants and self.sampler == "grid":
            constraints = self.parsed_constraints()
            points = [
                each
                for each in space.grid(self.space)
                if not constraints or self.point(each).meets(constraints)
            ]
            variants = {_variant_name(point, str): point for point in points}
            if len(variants) < len(points):  # The text "1" is not the number 1.
                variants = {_variant_name(point, json.dumps): point for point in points}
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

    def _examples(self) -> Iterator[Configuration]:
        """Between them, these have every choice and branch, and every value of a variant that will run."""
        for corner in space.corners(self.space):
            yield self.configure(*space.at(self.space, corner))
        for overrides in [*self.start, *([] if self.searches else self.variants.values())]:
            yield self.point(overrides or {})

    def _find_secrets(self) -> dict[str, Any]:
        data = self.data_settings()
        found = secrets_in(faithful_json(data, "data"), type(data), "data")
        for example in self._examples():
            for stage, settings in example.settings.items():
                for name, secret in secrets_in(faithful_json(settings), type(settings), stage).items():
                    if found.setdefault(name, secret) != secret:
                        raise InputError(f"{name}: is a secret, so it must be the same in every trial")
        return found

    def example_settings(self) -> list[Settings]:
        """Of every stage. Between them, they have every value that a trial can choose from."""
        return [settings for each in self._examples() for settings in each.settings.values()]

    def functions(self) -> dict[str, str]:
        """The user's functions that any trial may use, each with the hash of its code."""
        every = (settings.model_dump() for settings in self.example_settings())
        return dict(found for settings in every for found in functions_in(settings))

    def _check(self) -> None:
        for stage in self.method.stages:
            if self.resources_for(stage.name).workers > 1 and not stage.distributed:
                raise InputError(f"resources.workers: the stage {stage.name!r} runs on one worker only")
        if self.runs_locally and {each.launcher for each in self.stage_resources().values()} != {"local"}:
            raise InputError("resources.launcher: 'local' is for the whole sweep, not for some of its stages")
        plugins.check_directions(self.method, self.objectives)
        plugins.refuse_unknown(self.floors, self.objectives, "floors", "not an objective")
        plugins.refuse_unknown(self.reference, self.objectives, "reference", "not an objective")
        if self.baseline is not None and self.baseline not in self.variants:
            raise InputError(
                f"baseline: no variant {self.baseline!r}{suggestion(self.baseline, self.variants)}"
            )
        plugins.check_ranges(self.space, self.method)
        plugins.check_size(self, self.space, 1 if self.searches else len(self.seed_list()))
        self.point({})
        for index, overrides in enumerate(self.start):
            with _naming(f"start[{index}]"):
                self.point(overrides)
                self.refuse_untrained(overrides)
                if "until" in overrides:
                    raise InputError("only a variant can stop early with `until`")
        if not self.searches:
            self.check_variants()
        for constraint in self.parsed_constraints():
            for example in self._examples():
                constraint.holds(example.flat())  # Refuses one that compares text with a number.
        for index, overrides in enumerate(self.start):
            with _naming(f"start[{index}]"):
                self.require_allowed(self.point(overrides))

    def check_variants(self) -> None:
        for name, overrides in self.variants.items():
            with _naming(f"variants.{name}"):
                self.point(overrides or {})
        for name, overrides in self.variants.items():
            with _naming(f"variants.{name}"):
                self.require_allowed(self.point(overrides or {}))


def _with_sections(
    document: Mapping[str, Any], method: Trainable, change: Callable[[Any, type[Settings], str], Any]
) -> dict[str, Any]:
    """A copy with `change(value, model, name)` wherever it has settings: in sections, variants and starts."""
    models = {stage.name: stage.settings for stage in method.stages} | {"data": method.data_settings}

    def changed(overrides: Any) -> Any:
        if not isinstance(overrides, dict):
            return overrides
        result = dict(overrides)
        for key, value in overrides.items():
            model = models.get(str(key).partition(".")[0])
            if model:
                result[key] = change({key: value}, model, "").get(key)
        return result

    result: dict[str, Any] = changed(dict(document))
    if isinstance(result.get("variants"), dict):
        result["variants"] = {name: changed(each) for name, each in result["variants"].items()}
    if isinstance(result.get("start"), list):
        result["start"] = [changed(each) for each in result["start"]]
    return result


def _variant_name(point: Mapping[str, Any], show: Callable[[Any], str]) -> str:
    return ", ".join(f"{key}={show(value)}" for key, value in point.items())


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(as_json(values))
    except NotJson as error:
        raise InputError(f"{error} ({RANGES})") from None


def overridden(document: Mapping[str, Any], overrides: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """A mapping replaces an option, such as `objectives`. In settings, it changes only the keys it has."""
    result = dict(document)
    for key, value in overrides:
        section = str(key).partition(".")[0]
        merge = section == "data" or section not in Options.model_fields
        result = space.overridden(result, _as_json({str(key): value}), merge)
    return result


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(without_credentials(f"{key}: {error}")) from None


def override_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    return list(overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides))


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        key = re.split(r"[\s:]", text.strip())[0]  # What follows may be a secret.
        raise InputError(f"--set {key}: write it as KEY=VALUE, like rl.epochs=3")
    return key.strip(), yaml_text.parse_yaml(value, f"--set {key}")
