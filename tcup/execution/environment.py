"""Finds out what is running a stage: which code, and on which device."""

import ast
import hashlib
import json
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from tcup.protocol.trainable import Trainable
from tcup.record.entries import Environment


def environment(device: str, precision: str | None, source: str | None) -> Environment:
    if device.startswith("cuda"):
        import torch

        device = torch.cuda.get_device_name(device)
    return Environment(**_releases(), device=device, precision=precision, source=source)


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
    """A hash of a plug-in's modules, and of those that they import from the same project.

    Comments and layout do not count. The built-in trainables have none: their stages' versions rise
    when their results change.
    """
    defined_in = {type(trainable).__module__, *(getattr(s.run, "__module__", "") for s in trainable.stages)}
    code: dict[str, str] = {}
    for name in defined_in:
        package = name.partition(".")[0]
        if package != "tcup_trainables" and (file := getattr(sys.modules.get(name), "__file__", None)):
            root = Path(file).parents[name.count(".") + (Path(file).stem == "__init__")]
            installed = root == Path(sysconfig.get_path("purelib"))
            _read_module(name, root, package if installed else None, code)
    return hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:16] if code else None


def _read_module(name: str, root: Path, only_package: str | None, code: dict[str, str]) -> None:
    parts = name.split(".")
    files = (root.joinpath(*parts[:-1], f"{parts[-1]}.py"), root.joinpath(*parts, "__init__.py"))
    file = next(filter(Path.is_file, files), None)
    if file is None or name in code or parts[0] == "tcup" or only_package not in (None, parts[0]):
        return
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return
    code[name] = ast.unparse(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                _read_module(alias.name, root, only_package, code)
        elif isinstance(node, ast.ImportFrom):
            base = [*file.relative_to(root).parts[: -node.level], *filter(None, [node.module])]
            for imported in (base, *([*base, alias.name] for alias in node.names)):
                _read_module(".".join(imported), root, only_package, code)
