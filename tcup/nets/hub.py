"""Names a pretrained model in a setting, and gets its files. Importing this does not import torch."""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Iterable
from fnmatch import fnmatch
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, model_validator

from tcup.data.store import build_once, digest, stamp
from tcup.errors import InputError
from tcup.files import cache_folder, link, read_json
from tcup.protocol.settings import Settings
from tcup.protocol.trainable import Data

_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
"""No code, and no weights in a format that can hold code."""
_MODELS = "pretrained"


class Pretrained(Settings):
    """A spec gives it as a folder, or as a Hugging Face name with an optional `@revision`."""

    name: str
    revision: str
    """The commit, or a hash of the folder's files."""

    @model_validator(mode="before")
    @classmethod
    def _from_its_name(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if not (find_spec("transformers") and find_spec("peft")):
            raise InputError("needs tcup's `pretrained` extra: pip install '.[pretrained]' in tcup's folder")
        folder = Path(given).expanduser()
        if folder.is_dir():
            return {
                "name": str(folder.absolute()),
                "revision": _from_folder(folder.absolute(), repr(stamp(folder))),
            }
        name, _, revision = given.strip().partition("@")
        return {"name": name, "revision": _from_hub(name, revision or None)}

    def cached(self) -> Path:
        """Its folder in tcup's cache, which it is fetched to if need be."""
        if not _folder(self.revision).is_dir():
            is_folder = os.path.isabs(self.name)
            found = Pretrained.model_validate(self.name if is_folder else f"{self.name}@{self.revision}")
            if found.revision != self.revision:
                raise InputError(f"{self.name}: has changed since the stage was planned")
        return _folder(self.revision)

    def within(self, data: Path) -> Path:
        """Its folder on a worker, which `with_models` has put beside the corpus."""
        return data / _MODELS / _folder(self.revision).name


def _is_causal(model: Pretrained) -> Pretrained:
    if _folder(model.revision).is_dir():
        kinds = read_json(_folder(model.revision) / "config.json").get("architectures") or ["CausalLM"]
        if not any("CausalLM" in kind or "LMHead" in kind for kind in kinds):
            raise InputError(
                f"{model.name} is a {kinds[0]}; a decoder must write from left to right, as GPT-2 does"
            )
    return model


PretrainedDecoder = Annotated[Pretrained, AfterValidator(_is_causal)]


def with_models(data: Data, models: Iterable[Pretrained | None]) -> Data:
    """The corpus with these models in its folder, so that they reach the workers as it does."""
    wanted = {each.revision: each for each in models if each}
    if not wanted:
        return data

    def build(draft: Path) -> None:
        shutil.copytree(data.folder, draft, copy_function=link, dirs_exist_ok=True)
        for each in wanted.values():
            shutil.copytree(each.cached(), each.within(draft), copy_function=link)

    name = f"with-models-{digest(data.folder.name, data.fingerprint, sorted(wanted))}"
    return dataclasses.replace(data, folder=build_once(cache_folder() / "corpora" / name, build))


def _folder(revision: str) -> Path:
    return cache_folder() / _MODELS / digest(revision)


def _files(folder: Path) -> list[Path]:
    return [
        each
        for each in sorted(folder.iterdir())
        if each.is_file() and any(fnmatch(each.name, kind) for kind in _FILES)
    ]


@cache
def _from_folder(folder: Path, stamps: str) -> str:
    """`stamps` only tells the cache when the files have changed."""
    hashes = []
    for path in _files(folder):
        with path.open("rb") as file:
            hashes.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return _kept(folder, str(folder), digest(hashes))


@cache
def _from_hub(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, snapshot_download

    try:
        found = snapshot_download(name, revision=revision, allow_patterns=list(_FILES), ignore_patterns="*/*")
    except errors.LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            raise InputError(
                f"{name!r} is no folder, and Hugging Face cannot be reached to download it. "
                "Save the model on a machine with a network, and give that folder"
            ) from None
        raise InputError(_unknown(name)) from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        raise InputError(_unknown(name)) from None
    return _kept(Path(found), name, Path(found).name)


def _unknown(name: str) -> str:
    return f"{name!r} is no folder, and Hugging Face has no such model; a private one needs HF_TOKEN"


def _kept(source: Path, name: str, revision: str) -> str:
    files = _files(source)
    if source / "config.json" not in files or not any(each.suffix == ".safetensors" for each in files):
        raise InputError(
            f"{name}: needs a config.json and weights as *.safetensors, which `save_pretrained` writes"
        )
    config = read_json(source / "config.json")
    if "auto_map" in config:
        from transformers import CONFIG_MAPPING

        if config.get("model_type") not in CONFIG_MAPPING:
            raise InputError(f"{name}: needs code of its own, which tcup never runs")

    def build(draft: Path) -> None:
        for each in files:
            shutil.copyfile(each, draft / each.name)

    build_once(_folder(revision), build)
    return revision
