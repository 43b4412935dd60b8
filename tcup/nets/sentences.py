"""A frozen pretrained encoder, which gives each text one vector."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tcup.data.store import build_among, digest
from tcup.files import cache_folder, link
from tcup.nets.checkpoint import load_tensors, save_tensors
from tcup.nets.runtime import repeatable

ENCODER = "encoder"
"""A checkpoint's folder for its files."""
LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_TOKENS, _BATCH = 96, 64
_WORTH_STORING = 256


def quiet_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


class SentenceEncoder:
    """A split's vectors are computed once on a machine, and then read from the cache by every trial."""

    def __init__(self, folder: Path, revision: str, width: int | None = None) -> None:
        """Given its `width`, it imports transformers only if it meets a text that the cache lacks."""
        self.folder, self._revision = folder, revision
        self.width: int = width or self.loaded[1].config.hidden_size

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModel, AutoTokenizer

        quiet_transformers()
        with torch.random.fork_rng(
            []
        ):  # Whether the cache spares the loading must not change a trial's draws.
            model = AutoModel.from_pretrained(self.folder, dtype=torch.float32, use_safetensors=True, **LOCAL)
        tokenizer = AutoTokenizer.from_pretrained(self.folder, padding_side="right", **LOCAL)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, model.get_encoder() if model.config.is_encoder_decoder else model

    def __call__(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """[texts, width] the mean of each text's last states, scaled to a variance of 1."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        if len(distinct) < _WORTH_STORING:
            vectors = self._encode(distinct, device)
        else:
            folder = cache_folder() / "vectors" / digest(self._revision, device.type, distinct)
            build_among(
                folder, lambda draft: save_tensors(draft / "all", {"": self._encode(distinct, device)}), 24
            )
            vectors = load_tensors(folder / "all")[""]
        places = {text: place for place, text in enumerate(distinct)}
        return vectors[[places[text] for text in texts]].float().to(device)

    @torch.no_grad()
    def _encode(self, texts: Sequence[str], device: torch.device) -> Tensor:
        tokenizer, model = self.loaded
        parts = [torch.empty(0, self.width)]
        model.to(device)
        for start in range(0, len(texts), _BATCH):
            batch = [text or "." for text in texts[start : start + _BATCH]]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt")
            ids, mask = tokens["input_ids"].to(device), tokens["attention_mask"].to(device)
            with torch.autocast(device.type, enabled=False), repeatable():
                total = (model(input_ids=ids, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)
            parts.append(functional.layer_norm(total, [self.width]).cpu())
        return torch.cat(parts).half()


def copy_encoder(source: Path, checkpoint: Path) -> None:
    """So that the checkpoint works without the network."""
    if source.is_dir():
        shutil.copytree(source, checkpoint / ENCODER, copy_function=link)
