"""Looks for signs that a system's Success comes from the metric's blind spots.

Success counts only whether six placeholders occur, so a stream of them scores as well as any system.
"""

from collections.abc import Mapping

from tcup.data.store import cached
from tcup.scoring.multiwoz.scorer import Scorer

EVERY_PLACEHOLDER = "[name] [trainid] [phone] [address] [postcode] [ref]"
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
        systems = {"human": scorer.human, "every_placeholder": [EVERY_PLACEHOLDER] * len(scorer.human)}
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


# The rows up to TCUP-Cat are table 1 of the TCUP paper, whose systems name their own active domains. GALAXY
# and DiactTOD are from the MultiWOZ leaderboard.
_COLUMNS = ("bleu", "inform", "success", "avg_length", "cond_entropy", "unigrams", "trigrams")
_ROWS: dict[str, tuple[float, ...]] = {
    "MarCo": (17.3, 94.5, 87.2, 16.01, 1.94, 319, 3002),
    "HDSA": (20.7, 87.9, 79.4, 14.42, 1.64, 259, 2019),
    "HDNO": (17.8, 93.3, 83.4, 14.96, 0.84, 103, 315),
    "SFN": (14.1, 93.4, 82.3, 14.93, 1.63, 188, 1218),
    "UniConv": (18.1, 66.7, 58.7, 14.17, 1.79, 338, 2932),
    "LAVA": (16.2, 89.7, 77.6, 14.41, 1.96, 272, 2365),
    "LAVA-Cat": (10.8, 95.9, 93.5, 13.28, 1.27, 176, 708),
    "TCUP": (10.3, 96.3, 95.9, 15.14, 1.44, 210, 1838),
    "TCUP-Cat": (14.3, 96.1, 92.1, 14.33, 1.61, 230, 1490),
    "GALAXY": (19.92, 92.8, 83.5, 13.68, 1.75, 281, 2344),
    "DiactTOD": (17.8, 94.8, 90.2),
}

PUBLISHED: dict[str, dict[str, float]] = {
    name: dict(zip(_COLUMNS, row, strict=False), combined=round(row[0] + (row[1] + row[2]) / 2, 2))
    for name, row in _ROWS.items()
}

PUBLISHED_END_TO_END: dict[str, dict[str, float]] = {
    name: dict(zip((*_COLUMNS, "combined"), row, strict=True))
    for name, row in {
        "MTTOD": (19.0, 85.9, 76.5, 13.94, 1.93, 514, 4066, 100.2),
        "GALAXY": (19.64, 85.4, 75.7, 13.39, 1.75, 295, 2275, 100.2),
        "Mars": (19.9, 88.9, 78.0, 13.93, 1.65, 288, 2264, 103.4),
        "KRLS": (19.0, 89.2, 80.3, 13.79, 1.90, 494, 3884, 103.8),
        "DiactTOD": (17.5, 89.5, 84.2, 15.16, 2.00, 418, 4477, 104.4),
    }.items()
}
"""The top of the leaderboard's table of systems that track their own state."""
