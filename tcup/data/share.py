"""Chooses a share of the training dialogues, for quick trials and low-resource experiments."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, NonNegativeInt

from tcup.data.store import digest
from tcup.protocol.settings import Settings


class ShareSettings(Settings):
    train_fraction: float = Field(1.0, gt=0, le=1)
    """The share of the training dialogues to train on."""
    train_seed: NonNegativeInt = 0
    """Which ones. With one seed, a smaller share is part of every larger one."""

    def active(self) -> dict[str, Any]:
        unused = {"train_fraction", "train_seed"} if self.train_fraction == 1 else set()
        return self.model_dump(mode="json", exclude=unused)

    def chosen(self, ids: Sequence[str]) -> set[str]:
        """At least two, if there are so many. The choice depends on the ids, and not on their order."""
        order = sorted(ids, key=lambda name: digest(self.train_seed, name))
        return set(order[: max(2, round(self.train_fraction * len(ids)))])
