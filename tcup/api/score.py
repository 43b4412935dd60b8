"""Scores any system's MultiWOZ responses."""

from pathlib import Path
from typing import Any


def score(
    predictions: Path | str,
    data: Path | str,
    split: str = "test",
    references: Path | str | None = None,
    *,
    allow_short: bool = False,
) -> dict[str, Any]:
    """Score a predictions file against the corpus at `data`, and return what `tcup score --json` prints.

    Without `references`, BLEU is against the corpus's own responses. With `allow_short`, a dialogue may lack
    its last turns.
    """
    from tcup.data.multiwoz import prepare_corpus
    from tcup.scoring.multiwoz.assessment import Assessment
    from tcup.scoring.multiwoz.predictions import align, read_dialogues
    from tcup.scoring.multiwoz.scorer import Scorer

    dialogues = read_dialogues(Path(predictions).expanduser())
    corpus = prepare_corpus(Path(data))
    system = align(dialogues, str(predictions), corpus, split, allow_short)
    scorer = Scorer(corpus, split, Path(references).expanduser() if references else None, only=system.lengths)
    assessment = Assessment(scorer, system.responses, system.states, system.active_domains)
    return {
        **assessment.metrics,
        "split": split,
        **assessment.details(),
        "missing_dialogues": corpus.sizes[split]["dialogues"] - len(system.lengths),
        "audit": assessment.audit(),
        "warnings": system.warnings,
    }
