"""Looks for signs that a file's responses or references are not what the corpus's scores need."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from tcup.scoring.bleu import bleu_counts, bleu_score
from tcup.scoring.rules import MOST_UNKNOWN_NAMES, Finding, Rules

_LEAST_KEY_PLACEHOLDERS = 0.2
_LEAST_REFERENCE_BLEU = 50
_NONSENSE_BLEU = 2
"""Above this, responses without any placeholder are real ones that were not delexicalised."""
_FEW_RESPONSES = 100
_ENOUGH = 5
"""With fewer cases than this, a share says little."""


def response_findings(responses: Sequence[str], human: Sequence[str], rules: Rules) -> Iterator[Finding]:
    """`human` has the corpus's own response for each turn."""
    yield from rules.findings(responses, "responses")
    if empty := sum(not text.strip() for text in responses):
        yield Finding(f"Empty responses: {empty:,} of {len(responses):,}.", misleads=False)
    # A model that has collapsed onto a few responses really does lack them, and earns its low score.
    collapsed = len(set(responses)) < min(_FEW_RESPONSES, len(set(human)) / 2)
    suspect = rules.needs_every_key or (
        not any(_key_counts(responses, rules)) and _bleu(responses, human, rules) > _NONSENSE_BLEU
    )
    yield from (
        Finding(text, suspect and not collapsed)
        for text in _rare_placeholders(responses, human, "responses", rules)
    )


def reference_faults(references: Sequence[str], human: Sequence[str], rules: Rules) -> list[str]:
    """The reasons not to score against these references."""
    faults = [each.text for each in rules.findings(references, "references") if each.misleads]
    faults += _rare_placeholders(references, human, "references", rules)
    pairs = zip(references, human, strict=True)
    empty = sum(bool(own.strip()) and not text.strip() for text, own in pairs)
    if empty > MOST_UNKNOWN_NAMES * len(references):
        faults.append(f"Empty references: {empty:,} of {len(references):,}.")
    bleu = _bleu(human, references, rules)
    if bleu < _LEAST_REFERENCE_BLEU and list(map(rules.tokens, references)) != list(map(rules.tokens, human)):
        faults.append(f"They are not the corpus's system turns in order: those get BLEU {bleu:.0f} on them.")
    return faults


def _bleu(texts: Sequence[str], references: Sequence[str], rules: Rules) -> float:
    given, wanted = (list(map(rules.tokens, each)) for each in (texts, references))
    return bleu_score(bleu_counts(given, wanted).sum(axis=0))


def _rare_placeholders(texts: Sequence[str], human: Sequence[str], what: str, rules: Rules) -> Iterator[str]:
    own, usual = _key_counts(texts, rules), _key_counts(human, rules)
    if rare := [
        f"{placeholder} {count:,} against {expected:,}"
        for placeholder, count, expected in zip(rules.keys, own, usual, strict=True)
        if count < _LEAST_KEY_PLACEHOLDERS * expected and (expected >= _ENOUGH or not any(own))
    ]:
        yield (
            f"Far fewer {what} have placeholders than in the corpus: {', '.join(rare)}. "
            "The scores need delexicalised text, such as '[name] is in the [area]'."
        )


def _key_counts(texts: Sequence[str], rules: Rules) -> list[int]:
    counts = Counter(map(cache(rules.key_bits), texts))
    return [sum(n for bits, n in counts.items() if bits >> bit & 1) for bit in range(len(rules.keys))]
