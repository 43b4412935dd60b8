"""Runs UMAP in a process of its own, where Numba compiles only what the projection calls.

A plain `import umap` compiles every kernel of UMAP and PyNNDescent that declares its types, which
takes minutes. Preventing that changes both libraries, so it is kept out of the caller's process.
"""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tcup.errors import TcupError

MOST_POINTS = 2000
"""Below 4,096 points UMAP finds neighbours exactly, and never calls PyNNDescent."""


def umap_planes(spaces: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[turns, 2] for each [turns, dimensions]."""
    with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
        files = [Path(scratch, f"{index}.npy") for index in range(len(spaces))]
        for file, points in zip(files, spaces, strict=True):
            np.save(file, points)
        command = [sys.executable, "-P", "-m", __name__, *map(str, files)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise TcupError(f"UMAP failed with exit code {done.returncode}: {cause}")
        return [np.load(file) for file in files]


def _project_in_place(files: Sequence[str]) -> None:
    numba: Any = importlib.import_module("numba")
    numba.config.DISABLE_JIT = True
    import pynndescent  # noqa: F401

    numba.config.DISABLE_JIT = False
    eager = numba.njit

    def lazy(function_or_types: Any = None, **options: Any) -> Any:
        is_function = hasattr(function_or_types, "__code__")
        return eager(function_or_types if is_function else None, **options | {"cache": False})

    numba.njit = lazy
    from umap import UMAP

    for file in files:
        points = np.load(file)
        np.save(file, UMAP(min(15, len(points) - 1), random_state=0).fit_transform(points))


if __name__ == "__main__":
    _project_in_place(sys.argv[1:])
