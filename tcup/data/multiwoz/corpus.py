"""A prepared MultiWOZ corpus, as the models and the scorer see it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Turns:
    """The system turns of one split, in columns, dialogue after dialogue."""

    dialogue_ids: list[str]
    """Lower-case, without `.json`."""
    offsets: np.ndarray
    """[dialogues + 1] int64: dialogue d is the turns offsets[d]:offsets[d + 1]."""
    users: list[str]
    """Delexicalised, lower-case tokens joined by single spaces; a placeholder is one token."""
    responses: list[str]
    """The training targets, in the same form. A value marked as several spans is one placeholder."""
    features: np.ndarray
    """[turns, FEATURES] uint8, each 0 or 1: state, database and bookings."""
    domains: list[str]
    """The estimated active domain, or an empty string."""
    acts: list[str]
    """The system's act types, sorted and joined by `+`. For analysis only."""

    def __len__(self) -> int:
        return len(self.users)
