"""How a display or a mirror follows a sweep."""

from collections.abc import Set
from typing import Protocol

from tcup.record.snapshot import Snapshot


class Listener(Protocol):
    def update(self, snapshot: Snapshot, changed: Set[int]) -> None:
        """Called on the driver's loop, so it must return at once. The first call names every trial."""

    def close(self, snapshot: Snapshot) -> None:
        """Called once, however the sweep ends. No stage is running by then."""
