"""The two baselines, as the GDP paper describes them."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical

from tcup.data.acts.corpus import Action, Item, ordered
from tcup.gdp.policy import Policy, reward
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.tracker import Reading


class _Classifiers(Policy):
    """Independent classifiers on one hidden layer. A choice is a row: each class index, then each flag."""

    act_columns: int
    """How many columns of a choice name its acts."""

    def _build(self, sizes: Architecture, cues: int, classes: Sequence[int], flags: int) -> None:
        self.heads = [*classes, flags]
        self.layers = nn.Sequential(
            nn.Dropout(sizes.dropout),
            nn.Linear(2 * sizes.hidden + cues, sizes.policy_hidden),
            nn.Tanh(),
            nn.Dropout(sizes.dropout),
            nn.Linear(sizes.policy_hidden, sum(self.heads)),
        )

    @abstractmethod
    def _action(self, choice: Sequence[int]) -> Action: ...

    def _distributions(self, reading: Reading) -> tuple[list[Categorical], Bernoulli]:
        *classes, flags = self.layers(torch.cat([reading.summary, reading.cues], -1)).split(self.heads, -1)
        # Unchecked, so that a diverged run ends with its loss and not with an error from here.
        return (
            [Categorical(logits=logits, validate_args=False) for logits in classes],
            Bernoulli(logits=flags, validate_args=False),
        )

    @staticmethod
    def _log_prob(classes: Sequence[Categorical], flags: Bernoulli, choices: Tensor) -> Tensor:
        picked = sum(head.log_prob(choices[..., column]) for column, head in enumerate(classes))
        return picked + flags.log_prob(choices[..., len(classes) :].float()).sum(-1)

    def loss(self, reading: Reading, targets: Tensor) -> Tensor:
        return -self._log_prob(*self._distributions(reading), targets).mean()

    def reinforce(
        self, reading: Reading, targets: Tensor, settings: ReinforceSettings
    ) -> tuple[Tensor, Tensor]:
        classes, flags = self._distributions(reading)
        draws = (settings.rollouts,)
        choices = torch.cat(
            [*(head.sample(draws)[..., None] for head in classes), flags.sample(draws).long()], -1
        )
        right = choices == targets
        credit = rewards = reward(right.all(-1), right[..., : self.act_columns].all(-1))
        if settings.baseline and settings.rollouts > 1:
            credit = rewards - (rewards.sum(0) - rewards) / (settings.rollouts - 1)
        return -(credit * self._log_prob(classes, flags, choices)).mean(), rewards.mean()

    def decide(self, reading: Reading) -> list[Action]:
        classes, flags = self._distributions(reading)
        choices = torch.cat([*(head.mode[:, None] for head in classes), self._raised(flags).long()], -1)
        return [self._action(choice) for choice in choices.tolist()]

    def _raised(self, flags: Bernoulli) -> Tensor:
        return flags.logits > 0


class ActSetPolicy(_Classifiers):
    """E2ECM: a yes or no for each act, and no parameters."""

    has_parameters = False

    def __init__(self, actions: Sequence[Action], sizes: Architecture, cues: int) -> None:
        super().__init__(actions, sizes, cues)
        self.acts = sorted({item for action in actions for item in action})
        self.act_columns = len(self.acts)
        self._build(sizes, cues, [], len(self.acts))

    @staticmethod
    def view(action: Action) -> Action:
        return ordered(Item(item.act) for item in action)

    def targets(self, actions: Sequence[Action]) -> Tensor:
        return torch.tensor([[act in action for act in self.acts] for action in actions]).long()

    def _action(self, choice: Sequence[int]) -> Action:
        return tuple(act for act, chosen in zip(self.acts, choice, strict=True) if chosen)

    def _raised(self, flags: Bernoulli) -> Tensor:
        """The likeliest act also counts when none passes one half: the system has to say something."""
        return (flags.logits > 0) | (flags.logits == flags.logits.amax(-1, keepdim=True))


class SingleActPolicy(_Classifiers):
    """CDM: one class for the act, one for its first parameter, and a yes or no for each further parameter."""

    act_columns = 1

    def __init__(self, actions: Sequence[Action], sizes: Architecture, cues: int) -> None:
        super().__init__(actions, sizes, cues)
        self.acts = sorted({action[0].act for action in actions})
        self.slots = sorted({item[1:] for action in actions for item in action})
        self._build(sizes, cues, [len(self.acts), len(self.slots)], len(self.slots))

    @staticmethod
    def view(action: Action) -> Action:
        """The first act that has parameters, in the corpus's order, or else the first act."""
        main = next((item for item in action if item.slot), action[0])
        return ordered([main, *(item for item in action if item.act == main.act)])

    def targets(self, actions: Sequence[Action]) -> Tensor:
        rows = []
        for first, *further in actions:
            flags = [Item(first.act, *slot) in further for slot in self.slots]
            rows.append([self.acts.index(first.act), self.slots.index(first[1:]), *flags])
        return torch.tensor(rows)

    def _action(self, choice: Sequence[int]) -> Action:
        act, first, *flags = choice
        slots = [self.slots[first], *(slot for slot, flag in zip(self.slots, flags, strict=True) if flag)]
        return ordered(Item(self.acts[act], *slot) for slot in slots)
