"""Finds out what is running a stage: which code, and on which device."""

import inspect
import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from tcup.protocol.source import modules_digest, text_digest
from tcup.protocol.trainable import Trainable
from tcup.storage.schema import Environment


def environment(device: str, precision: str | None, source: str | None) -> Environment:
    if device.startswith("cuda"):
        import torch

        device = torch.cuda.get_device_name(device)
    return Environment.model_validate(
        _releases() | {"device": device, "precision": precision, "source": source}
    )


def version_text() -> str:
    """For `tcup --version`. It has the commit, since the version of an editable install lags."""
    found = _releases()
    return f"tcup {found['tcup']}" + (f" (commit {found['commit']})" if "commit" in found else "")


@cache
def _releases() -> dict[str, str]:
    """The commit is known in a checkout, and after an install from a git URL."""
    found, checkout = {"tcup": "unknown"}, Path(__file__).parents[2]
    for name in ("tcup", "torch"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    with suppress(PackageNotFoundError, KeyError, OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--exclude=*"]
            found["commit"] = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        else:
            origin = json.loads(distribution("tcup").read_text("direct_url.json") or "{}")
            found["commit"] = origin["vcs_info"]["commit_id"]
    return found


def source_digest(trainable: Trainable) -> str | None:
    """A hash of a plug-in's code. The built-in trainables have none: their stages' versions stand for it."""
    defined_in = {type(trainable).__module__, *(getattr(s.run, "__module__", "") for s in trainable.stages)}
    digest = modules_digest(name for name in defined_in if not name.startswith("tcup_trainables"))
    if digest is None and "__main__" in defined_in:  # A notebook has no file, but keeps each function's text.
        with suppress(OSError, TypeError):
            return text_digest("".join(inspect.getsource(stage.run) for stage in trainable.stages))
    return digest
