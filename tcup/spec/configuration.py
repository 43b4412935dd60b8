"""One point of a space, checked against the stages' settings types, and its stages' keys."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from tcup.protocol.settings import Settings
from tcup.protocol.trainable import Trainable
from tcup.record.entries import Header, Trial


@dataclass(frozen=True)
class Configuration:
    params: dict[str, Any]
    settings: dict[str, Settings]
    """By stage, in the chain's order."""
    seed: int
    variant: str | None = None

    def stage_keys(self, trainable: Trainable, header: Header) -> list[str]:
        """Each is a hash of everything that the stage's result depends on."""
        keys: list[str] = []
        data_settings = trainable.data_settings.model_validate(header.spec["data"]).active()
        for stage, settings in zip(header.stages, self.settings.values(), strict=False):
            content = {
                "trainable": trainable.name,
                "stage": stage.name,
                "version": stage.version,
                "settings": settings.active(),
                "parent": keys[-1] if keys else None,
                "data": header.data.fingerprint,
                "data_settings": data_settings,
                "seed": self.seed,
                "workers": stage.workers,
            }
            keys.append(hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16])
        return keys

    def as_trial(self, number: int, keys: list[str]) -> Trial:
        settings = {name: each.model_dump(mode="json") for name, each in self.settings.items()}
        return Trial(
            id=number,
            params=self.params,
            settings=settings,
            stages=keys,
            seed=self.seed,
            variant=self.variant,
        )
