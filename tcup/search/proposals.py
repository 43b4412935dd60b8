"""Where a sweep's trials come from."""

from collections.abc import Callable, Iterable
from typing import Protocol

from tcup.spec.spec import Configuration
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

IsNew = Callable[[Configuration], bool]


class Proposer(Protocol):
    def propose(self, number: int, is_new: IsNew) -> Configuration | None:
        """The configuration of the trial `number`, or None if there are no more."""

    def tell(self, trial: Trial, state: SweepState) -> None:
        """Learn from a finished trial, which an earlier driver may have proposed."""


class FixedTrials:
    """A list that is known beforehand."""

    def __init__(self, configurations: Iterable[Configuration]) -> None:
        self._configurations = iter(configurations)

    def propose(self, number: int, is_new: IsNew) -> Configuration | None:
        return next(filter(is_new, self._configurations), None)

    def tell(self, trial: Trial, state: SweepState) -> None:
        pass
