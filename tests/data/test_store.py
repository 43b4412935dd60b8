import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tcup.data.store import build_once, cached, prepared_folder, read_lines, write_lines
from tcup.errors import InputError, TcupError


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "data").write_text("one")
    return tmp_path / "source"


def prepare(source, calls):
    def select(archive):
        calls.append("read")
        return ["data"]

    def build(archive, folder, fingerprint):
        calls.append("build")
        (folder / "copy").write_bytes(archive.read("data"))

    return prepared_folder(source, "toy-1", select, build)


def test_the_cache_follows_the_content(source):
    calls = []
    first = prepare(source, calls)
    assert prepare(source, calls) == first
    assert calls == ["read", "build"]

    (source / "README").write_text("not selected")
    assert prepare(Path(shutil.make_archive(str(source), "zip", source)), calls) == first
    assert calls.count("build") == 1

    (source / "data").write_text("other")
    assert (prepare(source, calls) / "copy").read_text() == "other"


def test_a_deleted_entry_is_built_again(source):
    shutil.rmtree(prepare(source, []))
    assert (prepare(source, []) / "copy").read_text() == "one"


def test_a_failed_build_leaves_nothing(tmp_path):
    def fail(draft):
        (draft / "half").touch()
        raise InputError("bad")

    with pytest.raises(InputError):
        build_once(tmp_path / "entry", fail)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_racing_processes_build_once(tmp_path):
    code = """
import sys, time
from pathlib import Path
from tcup.data.store import build_once

def build(draft):
    print("built")
    time.sleep(1)
    (draft / "done").touch()

assert (build_once(Path(sys.argv[1]), build) / "done").exists()
"""
    command = [sys.executable, "-c", code, tmp_path / "entry"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert "".join(racer.communicate(timeout=300)[0] for racer in racers) == "built\n"
    assert [racer.returncode for racer in racers] == [0, 0, 0]


def test_cached_computes_once_for_each_key(source):
    assert list(cached(["a"], lambda: [1, {"b": 2}])) == [1, {"b": 2}]
    assert list(cached(["a"], lambda: [3])) == [1, {"b": 2}]
    assert list(cached(["b"], lambda: [3])) == [3]


def test_a_cache_that_cannot_be_written_is_explained(source, monkeypatch):
    monkeypatch.setenv("TCUP_CACHE", str(source / "data"))
    with pytest.raises(TcupError, match="set TCUP_CACHE"):
        prepare(source, [])


def test_damaged_lines_are_explained(tmp_path):
    write_lines(tmp_path / "f", range(1000))
    (tmp_path / "f").write_bytes((tmp_path / "f").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        list(read_lines(tmp_path / "f"))
