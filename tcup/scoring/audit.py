"""Looks for signs that a system's Success comes from the metric's blind spots.

Success counts only whether a few placeholders occur, so a stream of them scores as well as any system.
"""

from collections.abc import Mapping

from tcup.data.store import cached
from tcup.scoring.scorer import Scorer

MEASURES = ("key_placeholders", "repetition", "trigrams", "effective_responses")

_CACHE_KEY = "audit-rows-2"

# Each limit is set against the human responses on the same data.
_MOST_KEY_PLACEHOLDERS = 3.0
_ALWAYS_FAIR_KEY_PLACEHOLDERS = 1.5  # for corpora whose humans use very few
_MOST_ADDED_REPETITION = 20.0
_LEAST_TRIGRAMS = 0.005
_LEAST_RESPONSE_ENTROPY = 1 / 3
_LEAST_ACTIVE_LATENTS = 0.01


def reference_rows(scorer: Scorer) -> dict[str, dict[str, float]]:
    """The scores of the human responses, and of every placeholder on every turn."""

    def compute() -> list[dict[str, dict[str, float]]]:
        systems = {
            "human": scorer.human,
            "every_placeholder": [" ".join(scorer.rules.keys)] * len(scorer.human),
        }
        return [{name: scorer.score(said) for name, said in systems.items()}]

    [rows] = cached([_CACHE_KEY, scorer.corpus.fingerprint, scorer.references_key, scorer.lengths], compute)
    return rows


def gaming_flags(measures: Mapping[str, float], human: Mapping[str, float]) -> list[str]:
    """One sentence for each sign of gaming. All but the last need only the `MEASURES`."""
    flags = []
    most = max(_ALWAYS_FAIR_KEY_PLACEHOLDERS, _MOST_KEY_PLACEHOLDERS * human["key_placeholders"])
    if measures["key_placeholders"] > most:
        flags.append(
            f"It uses {measures['key_placeholders']:.2f} key placeholders a turn, "
            f"where the human responses use {human['key_placeholders']:.2f}."
        )
    if measures["repetition"] > human["repetition"] + _MOST_ADDED_REPETITION:
        flags.append(
            f"{measures['repetition']:.0f}% of its responses repeat themselves, "
            f"against {human['repetition']:.0f}% of the human ones."
        )
    if measures["trigrams"] < _LEAST_TRIGRAMS * human["trigrams"]:
        flags.append(
            f"It has only {measures['trigrams']:,.0f} distinct trigrams, "
            f"where the human responses have {human['trigrams']:,.0f}."
        )
    fewest = human["effective_responses"] ** _LEAST_RESPONSE_ENTROPY
    # Left unsaid beside another sign, which mostly implies it.
    if not flags and measures["effective_responses"] < fewest:
        flags.append(
            f"It has in effect only {measures['effective_responses']:.1f} distinct responses, "
            f"where the humans have {human['effective_responses']:,.0f}."
        )
    if (active := measures.get("active_latent_share", 1.0)) < _LEAST_ACTIVE_LATENTS:
        flags.append(f"Its latent has collapsed: {active:.1%} of it varies with the context.")
    return flags
