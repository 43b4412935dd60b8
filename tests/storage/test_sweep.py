import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcup.errors import InputError
from tcup.storage import sweep
from tcup.storage.checksums import Damaged
from tcup.storage.schema import DataInfo, Report, StageInfo, StageRun, SweepConfig, Trial
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import SweepStorage


class Metered(FolderStore):
    """Counts the bytes that it reads and writes."""

    moved = 0

    def read(self, name):
        content = super().read(name)
        self.moved += len(content or b"")
        return content

    def write(self, name, content):
        self.moved += len(content)
        super().write(name, content)


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)


def new_sweep(folder):
    config = SweepConfig(
        name="long",
        spec={"trainable": "toy"},
        objectives={"fit": "max"},
        stages=[StageInfo(name="fit", select="fit", version=1)],
        data=DataInfo(name="toy", fingerprint="toy"),
    )
    storage = SweepStorage(Metered(folder), config)
    storage.write_config()
    storage.write_trial(Trial(id=0, params={}, settings={"fit": {}}, stages=["a"], seed=0))
    return storage


def reports(steps, fit=0.5):
    return [Report(step=step, metrics={"fit": fit}, time=1, seconds=1) for step in steps]


def stage(reports):
    return StageRun(key="a", name="fit", reports=reports)


def test_a_report_moves_about_as_many_bytes_however_many_came_before(tmp_path):
    def cost(earlier):
        storage, so_far = new_sweep(tmp_path / str(earlier)), reports(range(earlier))
        storage.write_stage(stage(so_far))
        storage.store.moved = 0
        for report in reports(range(earlier, earlier + 100)):
            assert storage.read_stage("a").reports == so_far
            so_far = [*so_far, report]
            storage.write_stage(stage(so_far))
        return storage.store.moved

    assert cost(2000) < 1.2 * cost(0)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12), st.booleans()), max_size=6))
def test_reports_come_back_as_written_when_a_stage_starts_over_or_changes_hands(tmp_path_factory, changes):
    folder, so_far = tmp_path_factory.mktemp("sweep"), []
    writers = [new_sweep(folder), SweepStorage.open(folder)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "_PAGE_SIZE", 4)
        for attempt, (keep, more, writer) in enumerate(changes):
            so_far = so_far[:keep]
            so_far += reports(range(len(so_far), len(so_far) + more), fit=attempt)
            writers[writer].write_stage(stage(so_far))
            assert writers[not writer].read_stage("a") == stage(so_far)
            assert SweepStorage.open(folder).read().stages["a"] == stage(so_far)


def test_a_lost_page_of_reports_is_named(tmp_path):
    new_sweep(tmp_path).write_stage(stage(reports(range(150))))
    [page] = tmp_path.glob("stages/a/reports/*")
    page.unlink()
    with pytest.raises(Damaged, match=f"{page.name} is missing"):
        SweepStorage.open(tmp_path).read()


def test_a_folder_of_format_1_opens_and_is_marked_as_2_once_it_is_written_to(tmp_path):
    def set_format(number):
        (tmp_path / "sweep.json").write_text(json.dumps(config | {"format": number}))

    config, long = new_sweep(tmp_path).config.model_dump(), stage(reports(range(250)))
    set_format(1)
    (tmp_path / "stages/a").mkdir(parents=True)
    (tmp_path / "stages/a/stage.json").write_text(long.model_dump_json(exclude={"pages"}))
    storage = SweepStorage.open(tmp_path)
    assert storage.read().stages["a"] == long
    storage.write_config()
    assert json.loads((tmp_path / "sweep.json").read_text())["format"] == 2
    set_format(3)
    with pytest.raises(InputError, match="format version 3 by a newer tcup"):
        SweepStorage.open(tmp_path)


def test_sweeps_on_one_corpus_share_its_copy_in_the_cache(tmp_path, monkeypatch):
    def fetched(name, text):
        (tmp_path / "corpus/turns").write_text(text)
        storage = new_sweep(tmp_path / name)
        storage.put_data(tmp_path / "corpus")
        folder = storage.fetch_data()
        assert (folder / "turns").read_text() == text
        return folder

    monkeypatch.setenv("TCUP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "corpus").mkdir()
    first = fetched("first", "hello")
    (first / "turns").write_text("jello")
    assert fetched("second", "hello") == first != fetched("third", "other")
    assert len(os.listdir(tmp_path / "cache/fetched")) == 2


def test_an_infinite_parameter_comes_back_as_it_was(tmp_path):
    storage = new_sweep(tmp_path)
    storage.write_trial(storage.read().trials[0].model_copy(update={"params": {"fit.clip": float("inf")}}))
    assert storage.read().trials[0].params == {"fit.clip": float("inf")}
