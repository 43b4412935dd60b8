"""A space's ranges as Optuna takes them."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tcup.spec.space import Choice, Range


def label(option: Any) -> Any:
    """Optuna's choices are scalars."""
    return json.dumps(option) if isinstance(option, list | dict) else option


def distribution(options: Range) -> BaseDistribution:
    if isinstance(options, Choice):
        return CategoricalDistribution([label(option) for option in options.options])
    if options.whole:
        return IntDistribution(int(options.low), int(options.high), log=options.log)
    return FloatDistribution(options.low, options.high, log=options.log)
