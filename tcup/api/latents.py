"""Cluster scores and pictures of a checkpoint's latent actions."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

from tcup.analysis.extras import require
from tcup.analysis.figures.figure import scores_on
from tcup.analysis.files import checked_folder, save_figures
from tcup.analysis.latent_space import cluster_scores, latent_figures, origin
from tcup.errors import InputError
from tcup.protocol.trainable import Latents, Split
from tcup.record.checkpoint import open_checkpoint
from tcup.record.locations import open_store
from tcup.record.record import Record
from tcup.spec.messages import suggestion


def latents(
    checkpoint: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    split: Split = "validation",
    to: str | os.PathLike[str] | None = None,
    beside: Sequence[str | os.PathLike[str]] = (),
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Caliński-Harabasz scores of the latent actions by each label, and UMAP plots in the folder `to`.

    A checkpoint inside a sweep's folder is shown after the one that its stage started from.
    `beside` names more to compare it with.
    """
    if split not in get_args(Split):
        raise InputError(f"no split {split!r}{suggestion(split, get_args(Split))}")
    folder = None if to is None else checked_folder(to)
    if folder:
        require("umap", "--to")
    with open_checkpoint(checkpoint, trainable) as opened:
        corpus, method = opened.data(data), opened.trainable
    spaces: dict[str, Latents] = {}

    def measured(location: str | os.PathLike[str]) -> dict[str, Any]:
        with open_checkpoint(location, trainable) as each:
            if each.trainable.name != method.name:
                raise InputError(
                    f"--beside {location}: was made by {each.trainable.name!r}, not {method.name!r}"
                )
            found, made = method.latents(each.folder, corpus.folder, split), each.provenance
        if found is None:
            raise InputError(f"{location}: the trainable {method.name!r} has no latent actions")
        spaces[f"{len(spaces) + 1}: {made.stage} step {made.step}"] = found
        where = {"checkpoint": open_store(location).location, "stage": made.stage, "step": made.step}
        return where | {"calinski_harabasz": cluster_scores(found)}

    earlier = _started_from(checkpoint)
    before = measured(earlier) if earlier else None
    result = measured(checkpoint) | {"before": before, "beside": [measured(each) for each in beside]}
    plots = []
    if folder:
        say("Running UMAP, which first takes a while to compile")
        plots = save_figures(latent_figures(spaces, "UMAP", scores_on(split, corpus.demo)), folder)
    return result | {"split": split, "data": corpus.name, "demo": corpus.demo, "plots": plots}


def _started_from(checkpoint: str | os.PathLike[str]) -> str | None:
    inside = re.fullmatch(r"(.+)/stages/(\w+)/checkpoints/\d+/?(\?.*)?", open_store(checkpoint).location)
    record = Record.find(open_store(inside[1] + (inside[3] or ""))) if inside else None
    earlier = origin(record.snapshot(), inside[2]) if inside and record else None
    return record.store.uri(earlier.path) if record and earlier else None
