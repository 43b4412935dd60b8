"""The stages that are ready to run, in lanes whose members may share a pack."""

import heapq
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple


class Shape(NamedTuple):
    """What is equal among the members of a pack."""

    position: int
    """The stage's place in the chain."""
    parent: str | None
    seeds: tuple[int, int]
    is_last: bool
    resume_step: int | None
    pack_key: Hashable
    at_most: int | None
    """Set for those that run alone, or in halves of a pack that broke."""


@dataclass
class Lane:
    shape: Shape
    waiting: list[tuple[int, str]] = field(default_factory=list)
    """A heap of each stage's first trial and its key."""
    unfilled_since: float | None = None


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[Shape, Lane] = {}
        self._keys: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def add(self, shape: Shape, trial: int, key: str) -> None:
        self._keys.add(key)
        heapq.heappush(self._lanes.setdefault(shape, Lane(shape)).waiting, (trial, key))

    def in_turn(self) -> list[Lane]:
        """The nearest to a result first, then the one with the oldest trial."""
        return sorted(self._lanes.values(), key=lambda lane: (-lane.shape.position, lane.waiting[0]))

    def take(self, lane: Lane, count: int) -> list[tuple[int, str]]:
        taken = [heapq.heappop(lane.waiting) for _ in range(min(count, len(lane.waiting)))]
        self._keys.difference_update(key for _, key in taken)
        lane.unfilled_since = None
        if not lane.waiting:
            del self._lanes[lane.shape]
        return taken
