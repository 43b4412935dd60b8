"""An agent's answers on a set of dialogues, and their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from tcup.data.acts.corpus import Dialogue, DialogueState, turns_of
from tcup.gdp.agent import Agent
from tcup.gdp.inputs import contexts_of
from tcup.scoring.acts import per_response
from tcup.scoring.acts.per_response import Answer


@dataclass(frozen=True)
class Results:
    agent: Agent
    dialogues: Sequence[Dialogue]
    answers: Sequence[Sequence[Answer]]

    @classmethod
    def of(cls, agent: Agent, dialogues: Sequence[Dialogue]) -> "Results":
        """Each turn is answered from the gold previous state and the corpus's earlier system turns."""
        answers = iter(agent.answer(contexts_of(dialogues, agent.sizes.user_text)))
        return cls(agent, dialogues, [list(islice(answers, len(dialogue.turns))) for dialogue in dialogues])

    def __iter__(self) -> Iterator[tuple[Dialogue, Sequence[Answer]]]:
        return zip(self.dialogues, self.answers, strict=True)

    def statistics(self) -> np.ndarray:
        """A row for each dialogue."""
        rows = per_response.statistics(turns_of(self.dialogues), list(chain.from_iterable(self.answers)))
        ends = np.cumsum([len(answers) for answers in self.answers])
        return np.stack([part.sum(0) for part in np.split(rows, ends[:-1])])

    def metrics_of(self, counts: np.ndarray) -> dict[str, float]:
        return per_response.metrics(counts, self.agent.policy.has_parameters)

    def metrics(self) -> dict[str, float]:
        return self.metrics_of(self.statistics().sum(0))

    def own_state_bpra(self) -> float:
        """BPRA when the tracker reads its own previous state, so that a mistake carries over."""
        contexts = [contexts_of([dialogue], self.agent.sizes.user_text) for dialogue in self.dialogues]
        states = dict.fromkeys(range(len(contexts)), DialogueState())
        right = 0
        for turn in range(max(map(len, contexts))):
            going = {
                i: replace(contexts[i][turn], state=s) for i, s in states.items() if turn < len(contexts[i])
            }
            states = dict(zip(going, self.agent.track(list(going.values())), strict=True))
            right += sum(state == self.dialogues[i].turns[turn].state for i, state in states.items())
        return 100 * right / sum(map(len, contexts))

    def predictions(self) -> dict[str, list[dict[str, Any]]]:
        return {dialogue.id: [answer.as_json() for answer in answers] for dialogue, answers in self}
