"""One point of a space, checked against the stages' settings types."""

from dataclasses import dataclass
from typing import Any

from tcup.protocol.settings import Settings


@dataclass(frozen=True)
class Configuration:
    params: dict[str, Any]
    settings: dict[str, Settings]
    """By stage, in the chain's order."""
    seed: int
    variant: str | None = None
