"""Calls a reward that the user wrote. Importing this does not import torch."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tcup.data.corpus import Turns
from tcup.errors import InputError
from tcup.protocol.source import Function

_EXAMPLE = {
    "user": "i need a hotel .",
    "reference": "which area ?",
    "domain": "hotel",
    "dialogue": "example",
    "turn": 0,
}


class UserReward:
    def __init__(self, function: Function, turns: Turns) -> None:
        self.name, self.function = function.name, function.load()
        places = [(name, turn) for name, length in turns.lengths().items() for turn in range(length)]
        columns = zip(turns.users, turns.responses, turns.domains, places, strict=True)
        self.turns = [dict(zip(_EXAMPLE, (*texts, *place), strict=True)) for *texts, place in columns]

    def __call__(self, responses: Sequence[str], turns: Sequence[int]) -> np.ndarray:
        """The function sees each distinct response to a turn once."""
        pairs = list(zip(responses, turns, strict=True))
        numbers = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
        texts, described = [text for text, _ in numbers], [self.turns[turn] for _, turn in numbers]
        rewards = _checked(self.name, self.function(texts, described), texts) if pairs else np.zeros(0)
        return rewards[[numbers[pair] for pair in pairs]]


@cache
def check_reward(reward: Function) -> None:
    """Call it on made-up turns, so that a wrong signature or result is refused before any training."""
    function, responses = reward.load(), ["which area ?", "[name] is in the [area] .", "goodbye ."]
    turns: list[Mapping[str, Any]] = [_EXAMPLE] * len(responses)
    try:
        inspect.signature(function).bind(responses, turns)
    except TypeError:
        raise InputError(f"{reward.name} should take two arguments: responses and turns") from None
    given: Any = [0] * len(responses)
    with suppress(Exception):  # It may look a turn up, and this one is made up.
        given = function(responses, turns)
    _checked(reward.name, given, responses)


def _checked(name: str, given: Any, responses: Sequence[str]) -> np.ndarray:
    wanted = f"{name} should return one number for each response"
    try:
        rewards = np.array(given.tolist() if hasattr(given, "tolist") else given, float)
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {given!r:.80}") from None
    if rewards.shape != (len(responses),):
        raise InputError(f"{wanted}, but for {len(responses)} it returned the shape {rewards.shape}")
    if not np.isfinite(rewards).all():
        index = int(np.isfinite(rewards).argmin())
        raise InputError(f"{wanted}, but it returned {rewards[index]} for {responses[index]!r}")
    return rewards
