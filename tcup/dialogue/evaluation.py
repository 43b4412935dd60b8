"""Runs the system through a split's dialogues, and scores what it says as the leaderboard does."""

from functools import cached_property
from pathlib import Path

import numpy as np

from tcup.data.multiwoz import Corpus
from tcup.data.multiwoz.dialogues import Dialogue, read_dialogues
from tcup.dialogue.conversation import UserTurn
from tcup.dialogue.ontology import Ontology
from tcup.dialogue.simulator import simulate
from tcup.dialogue.system import System, Turn
from tcup.dialogue.tracker import accuracy_of, joint_goal_breakdown
from tcup.protocol.trainable import Breakdown
from tcup.scoring.assessment import Assessment
from tcup.scoring.scorer import Scorer

_SIMULATED = 200


class RecordedSplit:
    """A split's dialogues and scorer. They are read once, however many systems are scored."""

    def __init__(self, corpus: Corpus, split: str, references: Path | None = None) -> None:
        self.scorer = Scorer(corpus, split, references)
        self.dialogues = list(read_dialogues(corpus, split))

    def simulate(self, system: System) -> dict[str, float]:
        """With simulated users who have the split's first goals. The system holds one trial."""
        return simulate(system, self.scorer.labels[:_SIMULATED])

    def evaluate(self, system: System, inputs: str = "own") -> list["CorpusEvaluation"]:
        """One evaluation for each of the system's trials."""
        pairs = zip(self.dialogues, self.scorer.labels, strict=True)
        users = [_user_turns(dialogue, labels.booked, inputs) for dialogue, labels in pairs]
        return [CorpusEvaluation(self, turns, system.tracker.ontology, inputs) for turns in system.run(users)]


def _user_turns(dialogue: Dialogue, booked: list[list[str]], inputs: str) -> list[UserTurn]:
    """All that the system gets from the corpus. With the inputs `own`, that is only the user's words."""
    return [
        UserTurn(
            user,
            dialogue.states[turn] if inputs in ("gold", "gold-state") else None,
            booked[turn] if inputs == "gold" else None,
            dialogue.responses[turn - 1] if inputs == "gold-responses" and turn else None,
        )
        for turn, user in enumerate(dialogue.users)
    ]


class CorpusEvaluation:
    """What one system said in each dialogue of a split, and its scores."""

    def __init__(
        self, split: RecordedSplit, turns: list[list[Turn]], ontology: Ontology, inputs: str
    ) -> None:
        self.scorer, self.dialogues, self.turns = split.scorer, split.dialogues, turns
        self._ontology = ontology
        self.tracks = inputs in ("own", "gold-responses")
        """Whether the states are the system's own."""
        said = [turn for dialogue in turns for turn in dialogue]
        states = [turn.context.scored_state for turn in said] if self.tracks else None
        self.assessment = Assessment(self.scorer, [turn.response.delexicalised for turn in said], states)

    @cached_property
    def _joint_goals(self) -> np.ndarray:
        states = [[turn.context.state for turn in dialogue] for dialogue in self.turns]
        return joint_goal_breakdown(self.dialogues, states, self._ontology).statistics

    def metrics(self) -> dict[str, float]:
        return self.assessment.metrics | (accuracy_of(self._joint_goals.sum(0)) if self.tracks else {})

    def breakdown(self) -> Breakdown:
        counts = self.scorer.counts(self.assessment.responses, self.assessment.results)
        if not self.tracks:
            return Breakdown(counts, self.scorer.scores)
        return Breakdown(
            np.column_stack([counts, self._joint_goals]),
            lambda totals: self.scorer.scores(totals[:-2]) | accuracy_of(totals[-2:]),
        )
