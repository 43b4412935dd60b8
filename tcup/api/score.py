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
    from tcup.scoring.multiwoz.assessment import assess_file

    return assess_file(predictions, data, split, references, allow_short)
