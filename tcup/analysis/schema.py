"""The shapes of what the commands return, and print with `--json`."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from tcup.protocol.trainable import Direction, Split

Metrics = Mapping[str, float | None]


class Range(TypedDict):
    """A 95% interval from a bootstrap over dialogues."""

    low: float
    high: float


class Interval(TypedDict):
    """A mean and its 95% interval. A mean over seeds also has their standard deviation."""

    mean: float | None
    low: float | None
    high: float | None
    std: NotRequired[float | None]


class Heading(TypedDict):
    """What every result about a sweep starts with."""

    folder: str
    name: str
    data: str
    demo: bool
    data_share: float
    inputs: str | None
    objectives: dict[str, Direction]
    reports_on: str


class Point(TypedDict):
    """A checkpoint of a sweep. `checkpoint` is None once its weights are gone."""

    folder: str
    trial: int
    stage: str
    step: int
    checkpoint: str | None
    params: dict[str, Any]
    metrics: dict[str, float]
    data_share: float


class Blend(Point):
    of: list[str]
    weights: list[float]


class FlaggedPoint(Point):
    flags: list[str] | None


class FrontPoint(FlaggedPoint):
    intervals: dict[str, Range] | None
    tied_with: list[int] | None
    knee: bool


class TrialStatus(TypedDict):
    id: int
    state: str
    params: dict[str, Any]
    variant: str | None
    seed: int
    chosen_by: str | None
    changed_code: NotRequired[bool]
    stages: list[str]
    metrics: Metrics | None
    error: str | None


class Status(Heading):
    running: bool
    revisions: list[dict[str, Any]]
    stopped_by: str | None
    damage: list[str]
    trials: list[TrialStatus]
    stages: list[dict[str, Any]]
    """Fields of `StageRun`, and the `step` that it has reached."""
    blends: list[Blend]
    front: list[Point]
    feasible: bool


class Trained(Heading):
    checkpoint: str
    validation: Metrics
    stages: list[dict[str, Any]]


class Front(Heading):
    folders: dict[str, str]
    front: list[FrontPoint]
    feasible: bool
    flagged: list[FlaggedPoint]
    dropped: list[Point]
    hypervolume: float
    reference: dict[str, float]
    damage: list[str]


class Blended(Heading):
    blends: list[Blend]
    front: list[Point]
    feasible: bool
    hypervolume: float
    scored: int


class Run(TypedDict):
    """One seed that was scored."""

    seed: int
    trial: int
    checkpoint: str
    metrics: Metrics
    flags: list[str]


class MissingRun(TypedDict):
    seed: int
    trial: int
    reason: str


class Seeds(TypedDict):
    """One configuration across seeds."""

    seeds: list[int]
    runs: list[Run]
    missing: list[MissingRun]
    metrics: dict[str, Interval]


class Variant(Seeds):
    name: str
    params: dict[str, Any]
    difference: dict[str, Interval] | None
    cost: dict[str, float | None]
    flagged: int


class Ablation(Heading):
    split: Split
    references: str | None
    baseline: str
    grid: bool
    variants: list[Variant]
    warnings: list[str]
    problems: list[str]
    tracking_uri: NotRequired[str | None]


class Confirmation(Seeds):
    folder: str
    reports_on: str
    test: dict[str, Interval] | None
    warnings: list[str]
    problems: list[str]


class OverSeeds(TypedDict):
    """The mean validation scores of a trial and its repeats."""

    seeds: int
    metrics: dict[str, float]


class Pick(Point):
    over_seeds: OverSeeds | None
    reports_on: str
    demo: bool
    inputs: str | None
    validation: Metrics
    test: Metrics
    intervals: dict[str, Range] | None
    audit: dict[str, Any] | None
    passed_over: list[FlaggedPoint]
    dropped: list[Point]
    damage: list[str]
    confirmation: Confirmation | None
    registered: Mapping[str, Any] | None


class System(TypedDict):
    name: str
    checkpoint: str
    data_share: float
    settings: dict[str, Any]
    metrics: Metrics
    intervals: dict[str, Range] | None
    difference: dict[str, Interval]
    solves: list[dict[str, Any]] | None
    fails: list[dict[str, Any]] | None
    flags: list[str] | None


class Comparison(TypedDict):
    data: str
    demo: bool
    inputs: str | None
    split: Split
    references: str | None
    objectives: dict[str, Direction]
    baseline: str
    systems: list[System]
