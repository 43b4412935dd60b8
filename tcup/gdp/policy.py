"""What the three policies have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tcup.data.acts.corpus import Action
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.tracker import Reading

EXACT, ACTS_ONLY, WRONG = 2.0, 1.0, -5.0


def reward(exact: Tensor, same_acts: Tensor) -> Tensor:
    """The paper's rewards: for the whole action, for its acts with wrong parameters, and for the rest."""
    return torch.where(exact, EXACT, torch.where(same_acts, ACTS_ONLY, WRONG))


class Policy(nn.Module, ABC):
    """Chooses the system's action. `actions` are the distinct ones of the training turns."""

    has_parameters = True
    """Whether its actions have slots, without which APRA means nothing."""

    def __init__(self, actions: Sequence[Action], sizes: Architecture, cues: int) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def view(action: Action) -> Action:
        """The part of a labelled action that this policy can express, in the fixed order."""

    @abstractmethod
    def targets(self, actions: Sequence[Action]) -> Tensor:
        """A row for each view, in the form that the two losses take."""

    @abstractmethod
    def loss(self, reading: Reading, targets: Tensor) -> Tensor:
        """The negative log-likelihood per turn."""

    @abstractmethod
    def reinforce(
        self, reading: Reading, targets: Tensor, settings: ReinforceSettings
    ) -> tuple[Tensor, Tensor]:
        """The REINFORCE loss of fresh samples, and their mean reward."""

    @abstractmethod
    def decide(self, reading: Reading) -> list[Action]:
        """The greedy action of each turn."""
