"""The numeric settings in which the trials of a pack may differ, as tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tcup.latent.settings import ReinforceSettings
from tcup.nets.runtime import Runtime


class PerTrial:
    def __init__(self, settings: Sequence[ReinforceSettings], runtime: Runtime) -> None:
        rows = [each.model_dump() | {"kl_to_supervised": each.kl_to == "supervised"} for each in settings]
        numbers = {
            name: [row[name] for row in rows]
            for name, value in rows[0].items()
            if isinstance(value, int | float)
        }
        self._used = {name for name, values in numbers.items() if any(values)}
        self._columns = {
            name: torch.tensor(values, dtype=runtime.exact, device=runtime.device).view(-1, 1, 1)
            for name, values in numbers.items()
        }

    def __getitem__(self, name: str) -> Tensor:
        """[trials, 1, 1], to go with a tensor of [trials, samples, turns]."""
        return self._columns[name]

    def uses(self, name: str) -> bool:
        """Whether it is above zero for any trial. A reward that nobody wants is not computed."""
        return name in self._used

    def keep(self, trials: Sequence[int]) -> None:
        self._columns = {name: column[trials] for name, column in self._columns.items()}
