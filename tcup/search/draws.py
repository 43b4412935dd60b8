"""Points of a space that need no model: random ones, and variations on a sampler's suggestion."""

import math
import random
from collections.abc import Sequence
from typing import Any

from tcup.spec import space
from tcup.spec.space import Choice, Interval, Range

_STEP = 0.5


def draw(options: Range, rng: random.Random) -> Any:
    if isinstance(options, Choice):
        return rng.choice(options.options)
    half = 0.5 * options.whole  # So that both ends are as likely as their neighbours.
    low, high = _scaled(options, options.low - half), _scaled(options, options.high + half)
    return _unscaled(options, rng.uniform(low, high))


def random_point(tree: space.Tree, rng: random.Random) -> space.Params:
    return space.resolve(tree, lambda _, options: draw(options, rng))[1]


def variation(
    tree: space.Tree, point: space.Params, good: Sequence[space.Params], rng: random.Random
) -> space.Params:
    """`point`, moved by half the difference between two good points, as in differential evolution.

    Such steps are long where the good points differ, which is along the front, and short where they agree.
    """
    one, other = rng.choice(good), rng.choice(good)

    def choose(name: str, options: Range) -> Any:
        if name not in point:
            return one[name] if name in one else draw(options, rng)
        if name not in one or name not in other:
            return point[name]
        if isinstance(options, Choice):
            return one[name] if one[name] != other[name] and rng.random() < _STEP else point[name]
        step = _STEP * (_scaled(options, one[name]) - _scaled(options, other[name]))
        return _unscaled(options, _scaled(options, point[name]) + step)

    return space.resolve(tree, choose)[1]


def nearest(options: Interval, value: float) -> float:
    value = min(max(value, options.low), options.high)
    return round(value) if options.whole else float(value)


def _scaled(options: Interval, value: float) -> float:
    return math.log(value) if options.log else value


def _unscaled(options: Interval, value: float) -> float:
    return nearest(options, math.exp(value) if options.log else value)
