"""The replay buffer: for each trial and turn, the latest latent from a successful dialogue."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Replay:
    """Latents are [trials, samples, turns, width], and what goes with them is [trials, samples, turns]."""

    def __init__(self, fractions: Tensor, turns: int, width: int) -> None:
        """`fractions` [trials, 1, 1] is each trial's λ. If all are zero, the buffer takes no memory."""
        self.fractions, self.used = fractions, bool(fractions.any())
        shape = len(fractions), turns if self.used else 0
        self.filled = fractions.new_zeros(shape, dtype=torch.bool)
        self.rewards = fractions.new_zeros(shape)
        self.latents = fractions.new_zeros(*shape, width, dtype=torch.float16)

    def swap(self, turns: Tensor, latent: Tensor, replay_draw: Tensor) -> tuple[Tensor, Tensor]:
        """Put the stored latent in place of each one whose `replay_draw` is below λ. Also says which."""
        if not self.used:
            return latent, latent.new_zeros(latent.shape[:-1], dtype=torch.bool)
        swapped = self.filled[:, None, turns] & (replay_draw < self.fractions)
        return torch.where(swapped[..., None], self.latents[:, None, turns], latent), swapped

    def stored_rewards(self, turns: Tensor, swapped: Tensor, fresh: Tensor) -> Tensor:
        """The rewards that go with `swap`'s latents."""
        return torch.where(swapped, self.rewards[:, None, turns], fresh) if self.used else fresh

    def store(self, turns: Tensor, latent: Tensor, rewards: Tensor, successful: Tensor) -> None:
        if not self.used:
            return
        latest = successful.cumsum(1).argmax(1, keepdim=True)
        won = successful.any(1) & (self.fractions[:, 0] > 0)
        chosen = latent.take_along_dim(latest[..., None], 1)[:, 0].half()
        self.latents[:, turns] = torch.where(won[..., None], chosen, self.latents[:, turns])
        self.rewards[:, turns] = torch.where(won, rewards.gather(1, latest)[:, 0], self.rewards[:, turns])
        self.filled[:, turns] |= won

    def keep(self, trials: Sequence[int]) -> None:
        self.fractions, self.filled, self.rewards, self.latents = (
            each[trials] for each in (self.fractions, self.filled, self.rewards, self.latents)
        )

    def state(self, trial: int) -> dict[str, Tensor]:
        turns = self.filled[trial].nonzero()[:, 0]
        return {"turns": turns, "latents": self.latents[trial, turns], "rewards": self.rewards[trial, turns]}

    def restore(self, trial: int, state: Mapping[str, Tensor]) -> None:
        turns = state["turns"].to(self.filled.device)
        self.filled[trial, turns] = True
        self.latents[trial, turns] = state["latents"].to(self.latents)
        self.rewards[trial, turns] = state["rewards"].to(self.rewards)
