"""Cluster scores and pictures of a checkpoint's latent actions."""

from collections.abc import Callable, Sequence
from typing import Any

from tcup.analysis.checkpoint_latents import compare_latents
from tcup.analysis.evaluations import check_split
from tcup.analysis.extras import require
from tcup.analysis.figures.figure import scores_on
from tcup.analysis.files import checked_folder, save_figures
from tcup.analysis.latent_space import latent_figures
from tcup.protocol.trainable import Split
from tcup.record.locations import Location


def latents(
    checkpoint: Location,
    *,
    data: Location | None = None,
    split: Split = "validation",
    to: Location | None = None,
    beside: Sequence[Location] = (),
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Caliński-Harabasz scores of the latent actions by each label, and UMAP plots in the folder `to`.

    A checkpoint inside a sweep's folder is shown after the one that its stage started from.
    `beside` names more to compare it with.
    """
    check_split(split)
    folder = None if to is None else checked_folder(to)
    if folder:
        require("umap", "--to")
    result, spaces, corpus = compare_latents(checkpoint, beside, data, split, trainable)
    plots, pdfs = [], []
    if folder:
        say("Running UMAP, which first takes a while to compile")
        figures = latent_figures(spaces, "UMAP", scores_on(split, corpus.demo))
        plots, pdfs = save_figures(figures, folder), save_figures(figures, folder, ["pdf"])
    return result | {"split": split, "data": corpus.name, "demo": corpus.demo, "plots": plots, "pdfs": pdfs}
