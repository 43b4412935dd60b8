"""What a response earns for the task, on the device: Inform, Success and a venue's details.

A task is one domain of one dialogue's goal. It earns 1 point if the last venue offered matches the goal,
and 2 if the requests were answered too. One domain is active in a turn, so a turn has at most one task.
`bits` are [..., turns]: the key placeholders of the response to each turn of a batch.

Details have a reward of their own because goals often hold a request that the user never voices, or voices
once another domain is active. Such dialogues succeed too seldom for the task reward to teach them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import Batch
from tcup.scoring.rules import Rules
from tcup.scoring.success import SuccessTables


class Tasks:
    """A split's `SuccessTables` as tensors, with a row for each turn."""

    def __init__(self, tables: SuccessTables, device: torch.device) -> None:
        turns = sum(tables.lengths)
        longest = max((len(task.turns) for tasks in tables.tasks for task in tasks), default=0)
        # A row describes the task of one turn. A turn without a task gets one that is always met.
        self._steps = np.zeros(turns, np.int64)
        distance = np.zeros((turns, longest), np.int64)  # to each turn of the same task
        counted = np.zeros((turns, longest), np.int64)  # the key bits that count in those turns
        offering, requested = np.zeros((2, turns), np.int64)
        matching = np.ones((turns, longest + 1), bool)  # for each offer that may stand at the end
        next_offer = np.zeros((turns, longest + 1), np.int64)  # after this turn offers, for each one before
        siblings = np.ones(turns, np.int64)
        idle_points = np.full(len(tables.tasks), 2)  # the worst of the tasks that have no turn
        start = 0
        for dialogue, (length, tasks) in enumerate(zip(tables.lengths, tables.tasks, strict=True)):
            for task in tasks:
                if not task.turns:
                    matched, answered = task.matching & 1, not task.requested
                    idle_points[dialogue] = min(idle_points[dialogue], matched * (1 + answered))
                    continue
                places, bits, keeps = zip(*task.turns, strict=True)
                rows, steps = start + np.array(places), len(places)
                self._steps[rows], siblings[rows] = steps, len(tasks)
                offering[rows], requested[rows] = task.offering, task.requested
                distance[rows, :steps], counted[rows, :steps] = rows - rows[:, None], bits
                offers = range(steps + 1)
                matching[rows, : steps + 1] = [task.matching >> offer & 1 for offer in offers]
                next_offer[rows, : steps + 1] = [
                    [offer if kept >> offer & 1 else own for offer in offers]
                    for own, kept in enumerate(keeps, 1)
                ]
            start += length
        arrays = (distance, counted, offering, requested, matching, next_offer, siblings, idle_points)
        (
            self.distance,
            self.counted,
            self.offering,
            self.requested,
            self.matching,
            self.next_offer,
            self.siblings,
            self.idle_points,
        ) = (torch.from_numpy(array).to(device) for array in arrays)

    def points(self, batch: Batch, bits: Tensor, others: Tensor) -> Tensor:
        """[..., turns] the points of each turn's task, if that turn says `bits` and the rest say `others`."""
        turns, steps = batch.turns, int(self._steps[batch.host_turns].max(initial=0))
        distance = self.distance[turns, :steps].T
        rows = distance + torch.arange(len(turns), device=turns.device)
        said = (
            torch.where(distance == 0, bits[..., None, :], others[..., rows]) & self.counted[turns, :steps].T
        )
        offers = (said & self.offering[turns]).bool()
        offer, provided = torch.zeros_like(bits, dtype=torch.int64), torch.zeros_like(bits)
        for turn, own, offers_one in zip(turns + distance, said.unbind(-2), offers.unbind(-2), strict=True):
            offer = torch.where(offers_one, self.next_offer[turn, offer], offer)
            provided |= own
        answered = (self.requested[turns] & ~provided) == 0
        return self.matching[turns, offer] * (1 + answered)

    def worst(self, batch: Batch, bits: Tensor) -> Tensor:
        """[..., dialogues] the points of each dialogue's worst task: 1 or 2 is Inform, and 2 is Success."""
        points = self.points(batch, bits, bits)
        idle = self.idle_points[batch.dialogues].expand(*bits.shape[:-1], -1)
        return idle.scatter_reduce(-1, batch.dialogue_of_turn.expand_as(points), points, "amin")

    def score(self, batch: Batch, bits: Tensor, others: Tensor, dtype: torch.dtype) -> Tensor:
        """[..., turns] `points` as a share of the most that the turn's dialogue can earn."""
        return self.points(batch, bits, others).to(dtype) / (2 * self.siblings[batch.turns])


class CompiledTasks(Tasks):
    """For training on a CPU, where one loop is much faster than many small operators."""

    def points(self, batch: Batch, bits: Tensor, others: Tensor) -> Tensor:
        from tcup.latent.kernels import count_points  # Here, so that other stages do not load Numba.

        tables = self.distance, self.counted, self.offering, self.requested, self.matching, self.next_offer
        arrays = self._steps, *(each.numpy() for each in tables)
        said, rest = (each.expand_as(bits).flatten(0, -2).contiguous().numpy() for each in (bits, others))
        points = np.empty(said.shape, np.int64)
        count_points(arrays, batch.host_turns, said, rest, points)
        return torch.from_numpy(points).view(bits.shape)


class Details:
    """Counts the details, such as addresses and phone numbers, that a dialogue gives in each domain."""

    def __init__(self, domains: Sequence[str], rules: Rules, device: torch.device) -> None:
        """`domains` has the active domain of every turn of the split."""
        numbers = {domain: number for number, domain in enumerate(rules.detail_domains, 1)}
        self.topics = len(numbers) + 1
        self.domains = torch.tensor([numbers.get(domain, 0) for domain in domains], device=device)
        self.details = torch.tensor(rules.details, dtype=torch.int64, device=device)

    def given(self, batch: Batch, bits: Tensor, others: Tensor) -> Tensor:
        """[..., turns] how many details a turn's domain gets, if it says `bits` and the rest say `others`."""
        domains, per_dialogue = self.domains[batch.turns], self.topics
        topics = batch.dialogue_of_turn * per_dialogue + domains
        in_turn = (others[..., None] & self.details).bool().int()
        in_topic = in_turn.new_zeros(
            *others.shape[:-1], len(batch.dialogues) * per_dialogue, len(self.details)
        )
        by_others = in_topic.index_add_(-2, topics, in_turn).index_select(-2, topics) > in_turn
        return (by_others | (bits[..., None] & self.details).bool()).sum(-1) * (domains > 0)
