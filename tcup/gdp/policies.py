"""GDP's action decoder (equations 7, 8 and 10), and the paper's two baselines.

Unlike the paper's, it has a tanh layer before the softmax, and the cues also enter its first state.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical

from tcup.data.acts.corpus import Action, Item, ordered
from tcup.gdp.inputs import action_span, is_act, padded, parse_action
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.tracker import Reading, lengths_of, recur, shifted
from tcup.nets.vocabulary import END, PAD, SPECIALS, START, UNKNOWN, Vocabulary

EXACT, ACTS_ONLY, WRONG = 2.0, 1.0, -5.0
TOKENS_PER_CHECK = {"cpu": 1, "cuda": 4}
"""How often the decoder drops the rows that have ended. Each check makes the host wait for a GPU."""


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
        """A row for each action, in the form that `loss` and `reinforce` take. `view` comes first."""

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


def _moved(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class _Owners(NamedTuple):
    """The turn that each of the decoder's rows belongs to."""

    turn: Tensor
    rank: Tensor
    """The row's place among those of its turn."""
    most: int
    """The most rows that one turn has."""

    @classmethod
    def of(cls, turn: np.ndarray, device: torch.device) -> "_Owners":
        """`turn` is sorted. The layout is worked out on the host, so nothing waits for a GPU."""
        rank = np.arange(len(turn)) - np.searchsorted(turn, turn)
        return cls(_moved(turn, device), _moved(rank, device), int(rank.max()) + 1)


def _places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the position of every token of rows with these lengths, one row after another."""
    rows, steps = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    return np.ascontiguousarray(rows), np.ascontiguousarray(steps)


class GenerativePolicy(Policy):
    """GDP: a GRU writes the action token by token, attending to the context and to the state."""

    never: Tensor
    """[tokens] a large negative bias for the tokens that no action holds."""
    acts: Tensor
    """[tokens] whether the token names an act."""

    def __init__(self, actions: Sequence[Action], sizes: Architecture, cues: int) -> None:
        super().__init__(actions, sizes, cues)
        spans = [action_span(action) for action in actions]
        self.tokens = Vocabulary([*SPECIALS, *sorted({token for span in spans for token in span})])
        self.longest = max(map(len, spans)) + 1
        width = sizes.policy_hidden
        self.embedding = nn.Embedding(len(self.tokens), sizes.embedding)
        self.dropout = nn.Dropout(sizes.dropout)
        self.start = nn.Linear(2 * sizes.hidden + cues, width)
        self.decoder = nn.GRU(sizes.embedding, width, batch_first=True)
        self.query = nn.Linear(width, 2 * sizes.hidden, bias=False)
        self.mix = nn.Linear(width + cues + 2 * sizes.hidden, width)
        self.output = nn.Linear(width, len(self.tokens))
        never = torch.zeros(len(self.tokens)).index_fill(0, torch.tensor([PAD, START, UNKNOWN]), -1e4)
        self.register_buffer("never", never, persistent=False)
        self.register_buffer(
            "acts", torch.tensor([is_act(token) for token in self.tokens.words]), persistent=False
        )

    @staticmethod
    def view(action: Action) -> Action:
        return ordered(action)

    def targets(self, actions: Sequence[Action]) -> Tensor:
        rows = padded([[*self.tokens.encode(action_span(action)), END] for action in actions])
        return nn.functional.pad(rows, (0, self.longest - rows.shape[1]))

    def loss(self, reading: Reading, targets: Tensor) -> Tensor:
        return -self._follow(reading, targets)[0].sum() / len(targets)

    def reinforce(
        self, reading: Reading, targets: Tensor, settings: ReinforceSettings
    ) -> tuple[Tensor, Tensor]:
        sample = self._from_the_start(reading, draw=True)
        final = self.rewards(sample, targets)
        log_probs, hidden = self._follow(reading, sample)
        values = self._values(reading, hidden, sample, final, targets, settings)
        credit = values[:, 1:] - values[:, :-1] / settings.discount if settings.baseline else values[:, 1:]
        return -((credit * log_probs).sum(1) / (sample != PAD).sum(1)).mean(), final.mean()

    def decide(self, reading: Reading) -> list[Action]:
        spans = self._from_the_start(reading, draw=False).tolist()
        return [parse_action(self.tokens.decode(span)) for span in spans]

    def rewards(self, spans: Tensor, targets: Tensor) -> Tensor:
        """[rows] rewards of [rows, longest] spans."""
        said, wanted = (
            rows.new_zeros(len(rows), len(self.tokens)).scatter_(1, rows, 1) for rows in (spans, targets)
        )
        return reward((spans == targets).all(1), ((said == wanted) | ~self.acts).all(1))

    def _first_state(self, reading: Reading) -> Tensor:
        return self.start(self.dropout(torch.cat([reading.summary, reading.cues], -1))).tanh()

    def _logits(self, reading: Reading, owners: _Owners, states: Tensor) -> Tensor:
        """[rows, width] -> [rows, tokens].

        A turn's rows attend as the queries of one product, so its memories are never copied.
        """
        turn, rank, most = owners
        own = self.query(states)
        queries = own.new_zeros(len(reading.cues), most, self.query.out_features)
        to_context, to_belief = queries.index_put_((turn, rank), own).chunk(2, -1)
        context, belief = reading.context.attend(to_context), reading.belief.attend(to_belief)
        joined = torch.cat([states, reading.cues[turn], context[turn, rank], belief[turn, rank]], -1)
        return self.output(self.dropout(self.mix(joined).tanh())) + self.never

    def _follow(self, reading: Reading, spans: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's log-probability (zero at padding), and the state before the step that chose it.

        Both have as many steps as the longest span.
        """
        first, lengths = self._first_state(reading), lengths_of(spans)
        states = recur(self.decoder, self.embedding, shifted(spans), lengths, first)
        owners = _Owners.of(_places(lengths)[0], spans.device)
        tokens = owners.turn, owners.rank
        logits = self._logits(reading, owners, states[tokens])
        chosen = -nn.functional.cross_entropy(logits, spans[tokens], reduction="none")
        before = torch.cat([first[:, None], states[:, :-1]], 1)
        return chosen.new_zeros(states.shape[:2]).index_put(tokens, chosen), before

    @torch.no_grad()
    def _values(
        self,
        reading: Reading,
        hidden: Tensor,
        sample: Tensor,
        final: Tensor,
        targets: Tensor,
        settings: ReinforceSettings,
    ) -> Tensor:
        """[batch, steps + 1]: the mean discounted reward of roll-outs from the first 0, 1, ... tokens."""
        rollouts, device = settings.rollouts, sample.device
        host_turn, host_kept = (each.repeat(rollouts) for each in _places(lengths_of(sample)))
        turn, kept = _moved(host_turn, device), _moved(host_kept, device)
        spans = sample[turn] * (torch.arange(self.longest, device=device) < kept[:, None])
        self._complete(reading, host_turn, hidden[turn, kept], spans, draw=True)
        returns = self.rewards(spans, targets[turn]) * settings.discount ** ((spans != PAD).sum(1) - kept)
        values = final[:, None].repeat(1, hidden.shape[1] + 1)
        values[turn[::rollouts], kept[::rollouts]] = returns.view(-1, rollouts).mean(1)
        return values

    @torch.no_grad()
    def _from_the_start(self, reading: Reading, draw: bool) -> Tensor:
        """[batch, longest] spans, sampled if `draw` and greedy otherwise."""
        turns = len(reading.cues)
        spans = reading.cues.new_zeros(turns, self.longest, dtype=torch.long)
        self._complete(reading, np.arange(turns), self._first_state(reading), spans, draw)
        return spans

    def _complete(
        self, reading: Reading, turn: np.ndarray, hidden: Tensor, spans: Tensor, draw: bool
    ) -> None:
        """Write the rest of each of the [rows, longest] spans, dropping rows from the batch as they end."""
        device = spans.device
        rows = torch.arange(len(spans), device=device)
        place = (spans != PAD).sum(1)
        token = shifted(spans)[rows, place]
        while len(turn):
            owners, going = _Owners.of(turn, device), torch.ones_like(rows, dtype=torch.bool)
            for _ in range(TOKENS_PER_CHECK[device.type]):
                hidden = self.decoder(self.embedding(token)[:, None], hidden[None])[1][0]
                token = _next_token(self._logits(reading, owners, hidden), draw)
                spans[rows, place] = torch.where(going, token, spans[rows, place])
                going &= (token != END) & (place < self.longest - 1)
                place += going
            remaining = np.flatnonzero(going.cpu().numpy())
            turn, kept = turn[remaining], _moved(remaining, device)
            rows, hidden, token, place = rows[kept], hidden[kept], token[kept], place[kept]


def _next_token(logits: Tensor, draw: bool) -> Tensor:
    """END or a later token, even if the logits are NaN, so that a diverged run goes on to report its loss."""
    if draw:  # The Gumbel trick, as `multinomial` would refuse NaN.
        logits = logits - torch.empty_like(logits).exponential_().log()
    return logits[:, END:].argmax(-1) + END


class _Classifiers(Policy):
    """The baselines: independent classifiers on one hidden layer.

    A *choice* is a row of numbers: the class that each classifier picks, then each yes-or-no flag.
    """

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
        # Unchecked, so that a diverged run goes on to report its loss.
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
        """Which flags a greedy choice sets."""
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
