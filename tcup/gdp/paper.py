"""Table 2 of "Generative Dialogue Policy for Task-oriented Dialogue Systems"."""

# (BPRA, APRA, BLEU)
_TABLE: dict[str, dict[str, tuple[float, float | None, float]]] = {
    "dstc2": {
        "E2ECM": (96.89, None, 17.82),
        "CDM": (97.04, 27.91, 20.39),
        "GDP": (97.19, 57.32, 28.47),
        "E2ECM+RL": (96.89, None, 18.23),
        "CDM+RL": (97.04, 28.73, 20.88),
        "GDP+RL": (97.19, 57.66, 28.79),
    },
    "frames": {
        "E2ECM": (74.58, None, 7.97),
        "CDM": (67.71, 15.42, 7.04),
        "GDP": (75.00, 45.12, 11.56),
        "E2ECM+RL": (74.58, None, 7.99),
        "CDM+RL": (67.71, 16.25, 7.34),
        "GDP+RL": (75.00, 45.21, 12.26),
    },
}
# Neither is the split that is called test here, so the names say so.
_MEASURED_ON = {"dstc2": "paper, on the validation split", "frames": "paper, on its own split"}


def published_scores(corpus: str) -> dict[str, dict[str, float]]:
    return {
        f"{system} ({_MEASURED_ON[corpus]})": {
            name: score
            for name, score in zip(("bpra", "apra", "bleu"), row, strict=True)
            if score is not None
        }
        for system, row in _TABLE[corpus].items()
    }
