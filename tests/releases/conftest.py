import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.stem for path in HERE.glob("*.json")))
def release(request, tmp_path, monkeypatch):
    """A fresh copy of what a release stored, as the working folder, and the facts that it recorded."""
    folder = tmp_path / "release"
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return SimpleNamespace(folder=folder, **json.loads((HERE / f"{request.param}.json").read_text()))
