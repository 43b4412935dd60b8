"""Published systems' scores on MultiWOZ's test set."""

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
