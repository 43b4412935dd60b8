"""Models and optimisers on disk, as safetensors and JSON. Reading them runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from tcup.errors import InputError
from tcup.files import link, read_json

WHOLE, LAYERED = 1, 2
"""The formats. A layered checkpoint has what its stage trained in WEIGHTS, over its parent's in FROZEN."""
FROZEN = "frozen.safetensors"
DESCRIPTION, WEIGHTS, OPTIMISER = "model.json", "weights.safetensors", "optimiser.safetensors"


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    # The copies matter: cuDNN keeps a recurrent layer's weights in one buffer, which safetensors refuses.
    save_file(
        {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}, path
    )


def load_tensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: missing or damaged ({error})") from error


def save_model(folder: Path, kind: str, model: torch.nn.Module, description: Mapping[str, Any]) -> None:
    """`description` is the JSON from which a model of this `kind` can be built again."""
    document = {"format": WHOLE, "kind": kind, **description}
    (folder / DESCRIPTION).write_text(json.dumps(document), encoding="utf-8")
    save_tensors(folder / WEIGHTS, model.state_dict())


def save_layered(folder: Path, parent: Path, trained: Mapping[str, torch.Tensor]) -> None:
    """Save a model that differs from `parent` only in `trained`, which covers a layered parent's layer."""
    description = json.loads((parent / DESCRIPTION).read_bytes())
    link(parent / (FROZEN if description["format"] == LAYERED else WEIGHTS), folder / FROZEN)
    (folder / DESCRIPTION).write_text(json.dumps(description | {"format": LAYERED}), encoding="utf-8")
    save_tensors(folder / WEIGHTS, trained)


def load_description(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(f"{folder}: not a checkpoint, as it has no {DESCRIPTION}")
    document = read_json(path)
    if not isinstance(document, dict) or document.get("kind") != kind:
        raise InputError(f"{path}: kind: not a {kind} checkpoint")
    if document.get("format") not in (WHOLE, LAYERED):
        raise InputError(f"{path}: format: version {document.get('format')} needs a newer tcup")
    return document


def load_weights(folder: Path, model: torch.nn.Module) -> None:
    layered = read_json(folder / DESCRIPTION).get("format") == LAYERED
    frozen = load_tensors(folder / FROZEN) if layered else {}
    try:
        model.load_state_dict(frozen | load_tensors(folder / WEIGHTS))
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS}: does not fit {DESCRIPTION} ({error})") from error


def save_optimiser(folder: Path, optimiser: torch.optim.Optimizer) -> None:
    """Saves the moments and step counts. The rates are the caller's to set again."""
    state = optimiser.state_dict()["state"]
    save_tensors(
        folder / OPTIMISER, {f"{i}.{name}": v for i, kept in state.items() for name, v in kept.items()}
    )


def load_optimiser(folder: Path, optimiser: torch.optim.Optimizer) -> None:
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in load_tensors(folder / OPTIMISER).items():
        index, name = key.split(".", 1)
        state.setdefault(int(index), {})[name] = value.clone()
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
