"""The stages that are ready to run, grouped by which of them may share a pack, and how large packs get."""

import heapq
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tcup.spec.options import Resources

ROUNDS = 4
"""A sampler that learns sees results before it has spent this part of its trials."""
_LOOKAHEAD = 2
"""Open trials for each slot. With more, the sampler would spend its budget before it saw a result."""
_PACKS_AHEAD = 8
"""Open trials are spread over parents and shapes, so it takes several packs' worth to fill one."""


class PackKey(NamedTuple):
    """What is equal among the members of a pack."""

    position: int
    """The stage's place in the chain."""
    parent: str | None
    settings: Hashable
    """The stage's own `pack_key`."""
    seed: int
    stage_seed: int
    is_last: bool
    resume_step: int | None
    at_most: int | None
    """Set for stages that run alone, or in halves of a pack that broke."""

    @property
    def kind(self) -> Hashable:
        """Packs of one kind need the same memory for a trial."""
        return self.position, self.parent, self.settings


@dataclass
class Group:
    key: PackKey
    waiting: list[tuple[int, str]] = field(default_factory=list)
    """A heap of each stage's first trial and its key."""
    unfilled_since: float | None = None

    @property
    def is_open(self) -> bool:
        """A new trial cannot join stages that resume, or the half of a broken pack."""
        return self.key.at_most is None and self.key.resume_step is None


class ReadyQueue:
    def __init__(self) -> None:
        self._groups: dict[PackKey, Group] = {}
        self._stages: set[str] = set()

    def __contains__(self, stage: str) -> bool:
        return stage in self._stages

    def add(self, key: PackKey, trial: int, stage: str) -> None:
        self._stages.add(stage)
        heapq.heappush(self._groups.setdefault(key, Group(key)).waiting, (trial, stage))

    def in_turn(self) -> list[Group]:
        """The nearest to a result first, then the one with the oldest trial."""
        return sorted(self._groups.values(), key=lambda group: (-group.key.position, group.waiting[0]))

    def take(self, group: Group, count: int) -> list[tuple[int, str]]:
        taken = [heapq.heappop(group.waiting) for _ in range(min(count, len(group.waiting)))]
        self._stages.difference_update(stage for _, stage in taken)
        group.unfilled_since = None
        if not group.waiting:
            del self._groups[group.key]
        return taken


def open_trials(
    request: Resources, slots: int, room: int, total: int | None, finished: int, learns: bool
) -> int:
    """How many trials may be unfinished at once, for a stage of which `room` jobs fit."""
    least, pack = _LOOKAHEAD * slots, request.largest_pack
    if pack == 1:
        return least
    # On a CPU, a full pack saves too little to be worth asking for trials before their time.
    ahead = _PACKS_AHEAD if request.gpus or request.pack else 1
    most = min(ahead * pack * room, total or math.inf)
    if learns:
        # Without a total, a round is as large as all those before it.
        a_round = math.ceil(total / ROUNDS) if total else max(pack, finished)
        most = min(most, max(a_round, (request.pack or 0) * room))
    return max(least, int(most))


def pack_size(request: Resources, open_trials: int, room: int) -> int:
    """`auto` makes smaller packs rather than leave a worker idle."""
    return request.pack or min(request.largest_pack, math.ceil(open_trials / room))
