"""Reads and checks the commands that a spec has in place of a trainable's name."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.files import read_text
from tcup.protocol.process import search_path
from tcup.protocol.script import PLACEHOLDER, Commands, Script, remembered_folders
from tcup.spec import yaml_text
from tcup.spec.messages import explain, is_a_loss


def _commands(given: Mapping[str, Any]) -> Commands:
    try:
        return Commands.model_validate(given)
    except ValidationError as error:
        raise explain(error, Commands, given, "trainable") from None


def find_script(given: Mapping[str, Any], folders: Sequence[str] | None) -> Script:
    commands = _commands(given)
    *_, last = commands.stages.values()
    return Script(commands, folders, "min" if is_a_loss(last.select) else "max")


def stored_script(stored: Mapping[str, Any], sweep: str | None, spec: str | None) -> Script:
    """Its commands may run if the user has swept them on this machine, or names a spec that has them."""
    if spec is None:
        return find_script(stored, remembered_folders(sweep, _commands(stored)))
    path = Path(spec).expanduser().absolute()
    document = yaml_text.parse_yaml(read_text(path, yaml_text.MAX_BYTES), spec)
    given = document.get("trainable") if isinstance(document, dict) else None
    if not isinstance(given, dict) or list(given.get("stages", ())) != list(stored["stages"]):
        raise InputError(f"--trainable {spec}: should be a spec with commands for the same stages")
    return find_script(given, [str(path.parent), os.getcwd()])


def check_script(script: Script) -> None:
    keys = [*(f"stages.{name}.command" for name in script.commands.stages), "evaluate"]
    for position, (key, words) in enumerate(zip(keys, script.all_words(), strict=False)):
        offered = ["out", "data", "seed", *(["parent"] if position else [])]
        if key == "evaluate":
            offered = ["checkpoint", "parent", "data", "split", "seed"]
        used = {name for word in words for name in PLACEHOLDER.findall(word)}
        if wrong := used - set(offered):
            listed = ", ".join(f"{{{name}}}" for name in offered)
            raise InputError(f"trainable.{key}: {{{min(wrong)}}} means nothing here; it can have {listed}")
        if key != "evaluate" and "out" not in used:
            raise InputError(f"trainable.{key}: needs {{out}}, the folder in which to save its checkpoint")
        [program] = script.arguments(words[:1], **dict.fromkeys(offered, "."))
        if not PLACEHOLDER.search(words[0]) and shutil.which(program, path=search_path()) is None:
            cause = "is not executable" if os.path.isfile(program) else "is not a program that can be found"
            raise InputError(f"trainable.{key}: {words[0]!r} {cause}; each word is an item of the list")
