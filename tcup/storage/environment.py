"""Finds out what is running a stage: which code, and on which device."""

import inspect
import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.protocol.script import Script
from tcup.protocol.source import modules_digest, trainable_digest
from tcup.protocol.trainable import Trainable, named
from tcup.storage.schema import Environment
from tcup.storage.state import SweepState

_ROOT = Path(__file__).parents[2]


def environment(
    device: str, precision: str | None, source: str | None, changed_code: bool = False
) -> Environment:
    if device.startswith("cuda"):
        import torch

        device = torch.cuda.get_device_name(device) if torch.cuda.is_available() else device
    given = {"device": device, "precision": precision, "source": source, "changed_code": changed_code}
    return Environment.model_validate(_releases() | given)


def version_text() -> str:
    """For `tcup --version`. It has the commit, since the version of an editable install lags."""
    found = _releases()
    return f"tcup {found['tcup']}" + (f" (commit {found['commit']})" if "commit" in found else "")


@cache
def _releases() -> dict[str, str]:
    """The commit is known in a checkout, and after an install from a git URL."""
    found = {"tcup": "unknown"}
    for name in ("tcup", "torch"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    with suppress(PackageNotFoundError, KeyError, OSError, subprocess.CalledProcessError):
        if (_ROOT / ".git").exists():
            command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty", "--exclude=*"]
            found["commit"] = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        else:
            origin = json.loads(distribution("tcup").read_text("direct_url.json") or "{}")
            found["commit"] = origin["vcs_info"]["commit_id"]
    return found


def source_digest(trainable: Trainable) -> str | None:
    """The hash of the code that trains. In an installed tcup, a built-in stage's `version` stands for it."""
    if type(trainable).__module__.startswith("tcup_trainables") and not (_ROOT / ".git").exists():
        return None
    return trainable_digest(trainable)


def stages_of_other_code(state: SweepState, trainable: Trainable) -> list[str]:
    """The keys of the stages whose stored results came from other code than the trainable has now."""
    code = source_digest(trainable)
    if code is None:
        return []
    same = {None, code, released_digest(trainable)}
    trained = (run for run in state.stages.values() if run.kept)
    return [run.key for run in trained if any(each.source not in same for each in run.made_by)]


def released_digest(trainable: Trainable) -> str | None:
    """The hash that a plug-in's stages were stored with before `trainable_digest`."""
    if isinstance(trainable, Script):
        return None
    defined_in = {type(trainable).__module__, *(getattr(s.run, "__module__", "") for s in trainable.stages)}
    digest = modules_digest(name for name in defined_in if not name.startswith("tcup_trainables"))
    if digest is None and "__main__" in defined_in:  # A notebook has no file, but keeps each function's text.
        with suppress(OSError, TypeError):
            return short_hash(
                "".join(inspect.getsource(stage.run) for stage in trainable.stages if stage.run)
            )
    return digest


def check_code(state: SweepState, trainable: Trainable, where: str, allow_changed_code: bool) -> None:
    """Stop before results of two versions of the code are mixed."""
    if not allow_changed_code and (stale := stages_of_other_code(state, trainable)):
        raise InputError(
            f"the code of {named(state.config.spec['trainable'])} has changed since it trained "
            f"{len(stale)} of the stages in {where}. If that affects their results, start a new sweep in "
            "another --out. If it does not, pass --allow-changed-code."
        )
