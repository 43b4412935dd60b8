"""GDP's action decoder (equations 7, 8 and 10), and the paper's two baselines.

Unlike the paper's, it has a tanh layer before the softmax, and the cues also enter its first state.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical

from tcup.data.acts.corpus import Action, Item, ordered
from tcup.gdp.inputs import action_span, is_act, padded, parse_action, trimmed
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.tracker import Reading, recur, shifted
from tcup.nets.vocabulary import END, PAD, SPECIALS, START, UNKNOWN, Vocabulary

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


class GenerativePolicy(Policy):
    never: Tensor
    acts: Tensor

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
        return -self._follow(reading, trimmed(targets))[0].sum() / len(targets)

    def reinforce(
        self, reading: Reading, targets: Tensor, settings: ReinforceSettings
    ) -> tuple[Tensor, Tensor]:
        sample = self._from_the_start(reading, draw=True)
        final = self.rewards(sample, targets)
        sample = trimmed(sample)
        log_probs, hidden = self._follow(reading, sample)
        values = self._values(reading, hidden, sample, final, targets, settings)
        credit = values[:, 1:] - values[:, :-1] / settings.discount if settings.baseline else values[:, 1:]
        return -((credit * log_probs).sum(1) / (sample != PAD).sum(1)).mean(), final.mean()

    def decide(self, reading: Reading) -> list[Action]:
        spans = self._from_the_start(reading, draw=False).tolist()
        return [parse_action(self.tokens.decode(span)) for span in spans]

    def rewards(self, spans: Tensor, targets: Tensor) -> Tensor:
        """[rows] rewards of [rows, longest] spans."""
        named = [
            rows.new_zeros(len(rows), len(self.tokens)).scatter_(1, rows, 1) for rows in (spans, targets)
        ]
        return reward((spans == targets).all(1), (named[0] == named[1])[:, self.acts].all(1))

    def _first_state(self, reading: Reading) -> Tensor:
        return self.start(self.dropout(torch.cat([reading.summary, reading.cues], -1))).tanh()

    def _logits(self, reading: Reading, turn: Tensor, states: Tensor) -> Tensor:
        """[rows, width] -> [rows, tokens]. `turn` says, in rising order, whose each row is.

        A turn's rows attend as the queries of one product, so its memories are never copied.
        """
        rank = torch.arange(len(turn), device=turn.device) - torch.searchsorted(turn, turn)
        own = self.query(states)
        queries = own.new_zeros(len(reading.cues), int(rank.max()) + 1, self.query.out_features)
        to_context, to_belief = queries.index_put_((turn, rank), own).chunk(2, -1)
        context, belief = reading.context.attend(to_context), reading.belief.attend(to_belief)
        joined = torch.cat([states, reading.cues[turn], context[turn, rank], belief[turn, rank]], -1)
        return self.output(self.dropout(self.mix(joined).tanh())) + self.never

    def _follow(self, reading: Reading, span: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's log-probability (zero at padding), and the state before the step that chose it."""
        first, present = self._first_state(reading), span != PAD
        states = recur(self.decoder, self.embedding, shifted(span), present, first)
        logits = self._logits(reading, present.nonzero()[:, 0].contiguous(), states[present])
        chosen = -nn.functional.cross_entropy(logits, span[present], reduction="none")
        before = torch.cat([first[:, None], states[:, :-1]], 1)
        return chosen.new_zeros(span.shape).masked_scatter(present, chosen), before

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
        turn, kept = (sample != PAD).nonzero().T.repeat_interleave(settings.rollouts, 1)
        spans = nn.functional.pad(sample, (0, self.longest - sample.shape[1]))[turn]
        spans *= torch.arange(self.longest, device=spans.device) < kept[:, None]
        self._complete(reading, turn, hidden[turn, kept], spans, draw=True)
        returns = self.rewards(spans, targets[turn]) * settings.discount ** ((spans != PAD).sum(1) - kept)
        values = final[:, None].repeat(1, sample.shape[1] + 1)
        values[:, :-1][sample != PAD] = returns.view(-1, settings.rollouts).mean(1)
        return values

    @torch.no_grad()
    def _from_the_start(self, reading: Reading, draw: bool) -> Tensor:
        turn = torch.arange(len(reading.cues), device=reading.cues.device)
        spans = turn.new_zeros(len(turn), self.longest)
        self._complete(reading, turn, self._first_state(reading), spans, draw)
        return spans

    def _complete(self, reading: Reading, turn: Tensor, hidden: Tensor, spans: Tensor, draw: bool) -> None:
        """Write the rest of each of the [rows, longest] spans. A row costs nothing once it has ended."""
        rows = torch.arange(len(spans), device=spans.device)
        place = (spans != PAD).sum(1)
        token = shifted(spans)[rows, place]
        while len(rows):
            hidden = self.decoder(self.embedding(token)[:, None], hidden[None])[1][0]
            logits = self._logits(reading, turn, hidden)
            # The Gumbel trick, which unlike `multinomial` lets a diverged run end with its loss.
            token = (logits - torch.empty_like(logits).exponential_().log() if draw else logits).argmax(-1)
            spans[rows, place] = token
            going = (token != END) & (place + 1 < self.longest)
            rows, turn, hidden, token, place = (x[going] for x in (rows, turn, hidden, token, place + 1))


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
