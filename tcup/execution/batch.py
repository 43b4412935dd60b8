"""What the trials that a worker runs together have in common: a clock, and news from the driver."""

import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

from tcup.storage.pareto import Point
from tcup.storage.sweep import SweepStorage

T = TypeVar("T")


class Batch:
    """Its members may call it from several threads."""

    def __init__(self, storage: SweepStorage, size: int, world_size: int) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.is_pack = size > 1
        self._storage = storage
        self._world_size = world_size
        self._lock = threading.RLock()
        self._members = size
        self._read_at = self._clocks()
        self._share = (0.0, 0.0)
        self._news: dict[tuple[str, int], Any] = {}

    def share(self) -> tuple[float, float]:
        """Seconds and CPU seconds so far, with each moment split evenly among the members that were there."""
        with self._lock:
            (wall, cpu), (wall_before, cpu_before) = (now := self._clocks()), self._read_at
            members, self._read_at = max(self._members, 1), now
            self._share = (
                self._share[0] + (wall - wall_before) / members,
                self._share[1] + (cpu - cpu_before) / members,
            )
            return self._share

    def leave(self) -> None:
        with self._lock:
            self.share()
            self._members -= 1

    def _clocks(self) -> tuple[float, float]:
        # The ranks do equal work, so rank 0's CPU time stands for each.
        return time.monotonic(), time.process_time() * self._world_size

    def must_stop(self, step: int) -> bool:
        """All get the same answer at one step, so that they can resume together."""
        return self._once("stop", step, self._storage.has_stop_mark)

    def front(self, step: int) -> list[Point]:
        return self._once("front", step, lambda: list(self._storage.read_front()))

    def join_rung(self, rung: int, step: int, key: str, point: Point) -> list[Point]:
        """The points of those that reached the rung earlier, the batch's own members included."""
        with self._lock:
            reached = self._once(f"rung {rung}", step, lambda: dict(self._storage.read_rungs()[rung]))
            reached[key] = point
            return [peer for other, peer in reached.items() if other != key]

    def _once(self, what: str, step: int, read: Callable[[], T]) -> T:
        with self._lock:
            if (what, step) not in self._news:
                self._news = {old: news for old, news in self._news.items() if old[1] >= step}
                self._news[what, step] = read()
            news: T = self._news[what, step]
            return news
