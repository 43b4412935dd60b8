"""Estimates the time left from the pace so far."""

import time


class Pace:
    def __init__(self, end: float) -> None:
        self.end = end
        self._first: tuple[float, float] | None = None

    def seconds_left(self, position: float) -> float | None:
        """The clock starts at the first call, so that setting up does not count. None until it has moved."""
        now = time.monotonic()
        self._first = started, start = self._first or (now, position)
        return (
            max(0, self.end - position) * (now - started) / (position - start) if position > start else None
        )
