"""The replay buffer: for each turn, its latest latent from a successful dialogue."""

import numpy as np
import torch
from torch import Tensor


class Replay:
    def __init__(self, turns: int, width: int, fraction: float, device: torch.device) -> None:
        self.fraction, self.device = fraction, device
        self.filled = np.zeros(turns, bool)
        self.rewards = np.zeros(turns, np.float32)
        # Rows are touched only when filled, so an unused buffer takes no memory.
        self.latents = np.zeros((turns, width), np.float16)

    def swap(self, turns: np.ndarray, latent: Tensor, replay_draw: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Put the stored latent in place of each one whose `replay_draw` is below λ. Also says which."""
        swapped = self.filled[turns] & (replay_draw < self.fraction)
        if not swapped.any():
            return latent, swapped
        rows = torch.from_numpy(np.flatnonzero(swapped)).to(self.device)
        stored = torch.from_numpy(self.latents[turns[swapped]]).to(self.device, latent.dtype)
        return latent.index_copy(0, rows, stored), swapped

    def keep(self, turns: np.ndarray, latent: Tensor, rewards: np.ndarray, successful: np.ndarray) -> None:
        if self.fraction:
            kept = turns[successful]
            self.latents[kept] = latent.cpu().numpy()[successful]
            self.rewards[kept] = rewards[successful]
            self.filled[kept] = True

    def state(self) -> dict[str, Tensor]:
        turns = np.flatnonzero(self.filled)
        arrays = {"turns": turns, "latents": self.latents[turns], "rewards": self.rewards[turns]}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        turns = state["turns"].numpy()
        self.filled[turns] = True
        self.latents[turns] = state["latents"].numpy()
        self.rewards[turns] = state["rewards"].numpy()
