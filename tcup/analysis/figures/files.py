"""Saves figures in a folder."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tcup.analysis.figures.figure import Figure
from tcup.analysis.outputs import write_file


def save_figures(figures: Iterable[Figure], folder: Path, kinds: Sequence[str] = ("png", "svg")) -> list[str]:
    from tcup.analysis.figures.pictures import picture

    return [
        write_file(folder / (re.sub(r"[^\w-]+", "_", figure.name) + f".{kind}"), picture(figure, kind))
        for figure in figures
        for kind in kinds
    ]
