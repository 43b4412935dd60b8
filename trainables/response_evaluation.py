"""A corpus's scores in the form that the sweep side takes, for any method that gives a response per turn."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcup.data.corpus import Corpus
from tcup.protocol.trainable import Audit, Breakdown, Evaluation, Transcript
from tcup.scoring.assessment import Assessment
from tcup.scoring.scorer import Scorer

if TYPE_CHECKING:
    from tcup.dialogue.evaluation import CorpusEvaluation

BOUNDS: Mapping[str, tuple[float, float]] = {
    **dict.fromkeys(("inform", "success", "bleu", "repetition", "joint_goal_accuracy"), (0.0, 100.0)),
    **dict.fromkeys(("unigrams", "bigrams", "trigrams", "key_placeholders"), (0.0, math.inf)),
    **dict.fromkeys(("avg_length", "entropy", "cond_entropy"), (0.0, math.inf)),
    "effective_responses": (1.0, math.inf),
    "combined": (0.0, 200.0),
    "msttr": (0.0, 1.0),
}


def evaluation_of(
    corpus: Corpus,
    split: str,
    responses: Sequence[str],
    references: Path | None = None,
    latent_measures: Callable[[], Mapping[str, float]] | None = None,
) -> Evaluation:
    """Score one response for each turn of the split, with gold states and estimated domains."""
    scorer = Scorer(corpus, split, references)
    assessment = Assessment(scorer, responses)
    return Evaluation(
        metrics=assessment.metrics,
        details=assessment.details(),
        predictions=lambda: _by_dialogue(scorer, [{"response": response} for response in responses]),
        transcripts=lambda: _transcripts(
            assessment, corpus.split(split).users, responses, corpus.split(split).responses
        ),
        breakdown=lambda: Breakdown(
            scorer.counts(responses, assessment.results), scorer.scores, scorer.many_scores
        ),
        audit=lambda: Audit(**assessment.audit(latent_measures() if latent_measures else None)),
    )


def evaluation_of_system(replay: "CorpusEvaluation") -> Evaluation:
    """Score a whole system, with its own states unless it was given the gold ones."""
    assessment = replay.assessment
    said = [turn.response for dialogue in replay.turns for turn in dialogue]
    users = [text for dialogue in replay.dialogues for text in dialogue.users]
    human = [text for dialogue in replay.dialogues for text in dialogue.responses]
    turns: list[dict[str, Any]] = [{"response": each.delexicalised, "text": each.text} for each in said]
    for turn, state in zip(turns, assessment.states or (), strict=False):
        turn["state"] = state
    return Evaluation(
        metrics=replay.metrics(),
        details=assessment.details(),
        predictions=lambda: _by_dialogue(replay.scorer, turns),
        transcripts=lambda: _transcripts(assessment, users, [each.text for each in said], human),
        breakdown=replay.breakdown,
        audit=lambda: Audit(**assessment.audit()),
    )


def _by_dialogue(scorer: Scorer, turns: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    return {name: turns[where] for name, where in zip(scorer.lengths, scorer.slices(), strict=True)}


def _transcripts(
    assessment: Assessment, users: Sequence[str], responses: Sequence[str], references: Sequence[str]
) -> list[Transcript]:
    turns = [
        {"user": user, "response": response, "reference": reference}
        for user, response, reference in zip(users, responses, references, strict=True)
    ]
    dialogues = zip(_by_dialogue(assessment.scorer, turns).items(), assessment.results, strict=True)
    return [
        Transcript(name, own, result.failures(assessment.scorer.rules)) for (name, own), result in dialogues
    ]
