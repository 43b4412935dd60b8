"""Settings reach a worker as they were written: through JSON, as in a sweep."""

import enum
import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import AfterValidator, AliasChoices, Field, computed_field, field_serializer, model_validator

import tcup
from tcup.spec import space
from tcup.spec.spec import Spec

Percent = Annotated[float, AfterValidator(lambda value: value / 100)]


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


def arrived(spec, configuration=None):
    """The settings on a worker. The stored spec, and the trial's settings as a spec, give them too."""
    stored = through_json((configuration or spec.point({})).settings["fit"].stored())
    settings = spec.method.stages[0].load_settings(stored, spec.secrets)
    document = through_json(spec.document())
    assert Spec.from_document(document, "again").document() == document
    confirmed = Spec.from_document(document | {"fit": stored}, "again").point({}).settings["fit"]
    assert repr(confirmed) == repr(settings) and settings.stored() == stored
    return settings


class Optimiser(tcup.Settings):
    kind: Literal["sgd"] = "sgd"
    rate: float = 0.1
    decay: float = 0.0
    warmup: Percent = 0.0


class Adam(tcup.Settings):
    kind: Literal["adam"] = "adam"
    rate: float = 0.001


class Grouped(tcup.Settings):
    optimiser: Optimiser | Adam = Field(Optimiser(decay=0.5, warmup=10), discriminator="kind")
    more: dict[str, Any] = Field(default_factory=dict)


@pytest.mark.parametrize(
    "change",
    [{"fit": {"optimiser": {"rate": 0.01}}}, {"fit.optimiser": {"rate": 0.01}}, {"fit.optimiser.rate": 0.01}],
)
@pytest.mark.parametrize(("written", "decay"), [({}, 0.5), ({"decay": 0.7}, 0.7)])
def test_part_of_a_group_keeps_the_rest(spec_with, change, written, decay):
    section = {"optimiser": written | {"rate": {"uniform": [0, 1]}}}
    spec = spec_with(Grouped, fit=section, start=[change], variants={"slow": change}, seeds=1)
    start = spec.point(spec.start[0])
    assert start.params == {"fit.optimiser.rate": 0.01}
    for point in (start, next(spec.variant_trials()), spec_with(Grouped, change, fit=section).point({})):
        optimiser = arrived(spec, point).optimiser
        assert (optimiser.rate, optimiser.decay, optimiser.warmup) == (0.01, decay, 0.1)


def test_a_default_group_is_not_converted_again(spec_with):
    assert arrived(spec_with(Grouped)).optimiser.warmup == 0.1


def test_a_group_of_another_kind_starts_afresh_and_a_mapping_keeps_its_other_keys(spec_with):
    section = {"optimiser": {"kind": "sgd", "rate": 0.3}, "more": {"a": 1, "b.c": 2}}
    spec = spec_with(Grouped, fit=section)
    settings = arrived(spec, spec.point({"fit": {"optimiser": {"kind": "adam"}, "more": {"b.c": 3}}}))
    assert (settings.optimiser, settings.more) == (Adam(), {"a": 1, "b.c": 3})


class Mode(enum.Enum):
    FAST = "fast"


class Odd(tcup.Settings):
    lambda_: float = Field(0.95, alias="lambda")
    rate: float = Field(0.1, validation_alias=AliasChoices("lr", "step"), serialization_alias="other")
    warmup: Percent = 0.0
    tail: Percent = Field(50, validate_default=True)
    schedule: tuple[Optimiser, ...] = ()
    clip: float = math.inf
    either: float | str = "auto"
    anything: Any = None
    suffix: str = ""
    features: bool | int | float = 2
    betas: tuple[float, float] = (0.9, 0.99)
    weights: dict[int, float] = Field(default_factory=dict)
    file: Path = Path("a")
    mode: Mode = Mode.FAST
    hidden: int = Field(1, exclude=True)

    @computed_field
    def double(self) -> float:
        return 2 * self.rate


@pytest.mark.parametrize(
    ("key", "written", "name", "expected"),
    [
        ("lambda", 0.8, "lambda_", 0.8),
        ("step", 0.8, "rate", 0.8),
        ("warmup", 10, "warmup", 0.1),
        ("warmup", 10, "tail", 0.5),
        ("schedule", [{"warmup": 10}], "schedule", (Optimiser(warmup=10),)),
        ("lr", 1, "clip", math.inf),
        ("clip", -math.inf, "clip", -math.inf),
        ("clip", "nan", "clip", math.nan),
        ("either", math.inf, "either", math.inf),
        ("either", "inf", "either", "inf"),
        ("anything", {"a": [np.float32("inf"), np.int8(1)]}, "anything", {"a": [math.inf, 1]}),
        ("suffix", ".inf", "suffix", ".inf"),
        ("features", np.bool_(True), "features", True),
        ("features", np.float64(1), "features", 1.0),
        ("betas", np.array([0.5, 0.25]), "betas", (0.5, 0.25)),
        ("weights", {1: 2}, "weights", {1: 2.0}),
        ("file", Path("b"), "file", Path("b")),
        ("mode", Mode.FAST, "mode", Mode.FAST),
        ("hidden", 2, "hidden", 2),
    ],
)
def test_a_value_arrives_as_it_was_written(spec_with, key, written, name, expected):
    assert repr(getattr(arrived(spec_with(Odd, fit={key: written})), name)) == repr(expected)


@pytest.mark.parametrize(
    ("key", "choices", "expected"),
    [
        ("features", (1, 1.0, True), [1, 1.0, True]),
        ("features", 2 ** np.arange(3), [1, 2, 4]),
        ("anything", [1, "1", math.inf, -math.inf, None], [1, "1", math.inf, -math.inf, None]),
        ("hidden", range(2), [0, 1]),
    ],
)
def test_each_choice_is_a_stage_of_its_own(spec_with, key, choices, expected):
    spec = spec_with(Odd, fit={key: {"choice": choices}}, sampler="grid", seeds=1)
    points = list(spec.variant_trials())
    assert repr([getattr(arrived(spec, point), key) for point in points]) == repr(expected)
    assert len({json.dumps(point.settings["fit"].active()) for point in points}) == len(expected)
    assert through_json([point.params for point in points]) == list(space.grid(spec.space))


def test_yaml_has_infinities(spec_with):
    assert arrived(spec_with(Odd, ["fit.clip=-.Inf"])).clip == -math.inf


def test_a_validator_of_the_whole_runs_once_and_a_serializer_may_undo_one(spec_with):
    class Scaled(tcup.Settings):
        rate: float = 0.0
        share: Percent = 0.25

        @model_validator(mode="before")
        @classmethod
        def _doubled(cls, given):
            return given | {"rate": 2 * given["rate"]}

        @field_serializer("share")
        def _as_percent(self, value):
            return value * 100

    settings = arrived(spec_with(Scaled, fit={"rate": 1}))
    assert (settings.rate, settings.share) == (2, 0.25)


class Converted(tcup.Settings):
    warmup: Percent = 0.05


@pytest.mark.parametrize(
    ("settings", "section", "name"),
    [
        (Converted, {}, "warmup"),
        (Odd, {"anything": {1: 2}}, "anything"),
        (Odd, {"anything": len}, "anything"),
    ],
)
def test_what_cannot_arrive_is_refused_by_name(spec_with, settings, section, name):
    with pytest.raises(tcup.InputError, match=rf"fit\.{name}: "):
        spec_with(settings, fit=section)


def test_ordinary_settings_are_stored_and_shared_by_their_plain_dump():
    settings = Grouped(optimiser=Adam(rate=1))
    assert settings.stored() == settings.active() == {"optimiser": {"kind": "adam", "rate": 1.0}, "more": {}}
    assert settings == Grouped(optimiser={"kind": "adam", "rate": "1"})
