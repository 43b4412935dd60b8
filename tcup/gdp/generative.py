"""GDP's action decoder (equations 7, 8 and 10).

Unlike the paper's, it has a tanh layer before the softmax, and the cues also enter its first state.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tcup.data.acts.corpus import Action, ordered
from tcup.gdp.inputs import padded, trimmed
from tcup.gdp.layers import recur, shifted
from tcup.gdp.policy import Policy, reward
from tcup.gdp.settings import Architecture, ReinforceSettings
from tcup.gdp.spans import action_span, is_act, parse_action
from tcup.gdp.tracker import Reading
from tcup.nets.vocabulary import END, PAD, SPECIALS, START, UNKNOWN, Vocabulary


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
