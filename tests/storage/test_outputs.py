"""No command writes over a part of a sweep or of a checkpoint, and all that is written follows the umask."""

import os
import tempfile
from pathlib import Path

import pytest

import tcup
from tcup.storage.outputs import check_output
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import SweepStorage

TOY = {"trainable": "toy:TRAINABLE"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def picked(sweep_here, tmp_path, monkeypatch):
    """The working folder has `sweep` and its export `policy`. Gives two checkpoints of the sweep."""
    state = sweep_here("trials=2", "keep=front")
    monkeypatch.chdir(tmp_path)
    tcup.pick("sweep", "policy", **TOY)
    SweepStorage.open("sweep").set_flagged(state.checkpoints()[0], True)
    return [f"sweep/{each.path}" for each in state.front()[:2]]


def test_every_file_of_a_sweep_and_an_export_is_guarded(picked, tmp_path):
    for file in contents(tmp_path):
        with pytest.raises(tcup.InputError, match=r"--to .* is a part of"):
            check_output(file, "--to")


def test_each_command_asks_the_guard_also_through_links(picked, toy, tmp_path):
    Path("link.json").symlink_to("sweep/trials/00000.json")
    Path("page.html").symlink_to("policy/weights.json")
    Path("inside").symlink_to("sweep/stages")
    before = contents(tmp_path)
    for command in (
        lambda: tcup.pareto("sweep", to="link.json"),
        lambda: tcup.pareto("sweep", to="sweep/trials/00007.json"),
        lambda: tcup.compare(picked, to="policy/provenance.json", **TOY),
        lambda: tcup.evaluate("policy", predictions="inside/../sweep.json", **TOY),
        lambda: tcup.report("sweep", "page.html"),
        lambda: tcup.report("sweep", "report.html", figures=picked[0]),
        lambda: tcup.latents("policy", to="inside", **TOY),
        lambda: tcup.pick("sweep", "inside/new", **TOY),
        lambda: tcup.train(toy, out="sweep/blends"),
        lambda: tcup.sync("sweep", optuna="sweep/trials/00007.json"),
        lambda: tcup.sync("sweep", to="sqlite:///sweep/trials/00007.json"),
    ):
        with pytest.raises(tcup.InputError, match="is a part of"):
            command()
    assert contents(tmp_path) == before


def test_a_file_of_the_users_own_is_replaced_wherever_it_lies(picked):
    Path("sweep.json").write_text('{"trainable": "my own spec"}')
    os.link("sweep/sweep.json", "hard.json")
    for name in ("sweep/front.json", "policy/responses.json", "data/out.json", "sweep.json", "hard.json") * 2:
        tcup.evaluate("policy", predictions=name, **TOY)
        assert '"split": "test"' in Path(name).read_text()
    assert tcup.pareto("sweep")["damage"] == []


def test_pick_keeps_hidden_files_and_refuses_others_at_any_depth(picked):
    for name in (".DS_Store", "Thumbs.db", ".gitignore"):
        Path("policy", name).write_text("mine")
    Path("policy/weights.json").write_text("damaged")
    result = tcup.pick("sweep", "policy", best="bleu", **TOY)
    assert tcup.evaluate("policy", **TOY)["bleu"] == result["test"]["bleu"]
    assert Path("policy/.gitignore").read_text() == "mine"

    Path(picked[0], "part").mkdir()
    Path(picked[0], "part/more").write_text("weights")
    tcup.pick("sweep", "policy", best="success", **TOY)
    Path("policy/part/notes.txt").write_text("mine")
    Path("corpus").mkdir()
    Path("corpus/provenance.json").write_text('{"licence": "CC BY 4.0"}')
    for target, name in (("policy", "part/notes.txt"), ("corpus", "provenance.json")):
        with pytest.raises(tcup.InputError, match=f"more than a checkpoint .{name}"):
            tcup.pick("sweep", target, **TOY)


@pytest.mark.parametrize("umask", [0o022, 0o007, 0o077])
def test_a_stored_folder_follows_the_umask_whatever_its_writer_does(tmp_path, umask):
    earlier = os.umask(umask)
    try:
        FolderStore(tmp_path).put_folder(
            "checkpoint", lambda folder: os.close(tempfile.mkstemp(dir=tempfile.mkdtemp(dir=folder))[0])
        )
    finally:
        os.umask(earlier)
    modes = [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))]
    assert modes == [0o777 & ~umask, 0o777 & ~umask, 0o666 & ~umask]
