import json
import shutil
from pathlib import Path

import pytest

import tcup
from tcup.files import cache_folder
from tcup.storage.checkpoint import read_provenance
from tcup.storage.sweep import SweepStorage


@pytest.fixture
def given(toy, tmp_path):
    """A checkpoint from the end of a run, in a folder of its own."""
    return shutil.copytree(tcup.train(toy, out=tmp_path / "first")["checkpoint"], tmp_path / "given")


def edit(checkpoint, weights=None, **provenance):
    """As a user would on purpose, taking out the checksums."""
    file = checkpoint / "provenance.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | provenance | {"files": None, "checksum": None}))
    if weights:
        (checkpoint / "weights.json").write_text(json.dumps(weights))


def test_the_last_stage_starts_from_the_checkpoint(toy, given, tmp_path, invoke):
    edit(given, [1000, 500])
    result = json.loads(invoke("train", toy, "--from", given, "--out", tmp_path / "more", "--json").stdout)
    assert [(stage["name"], stage["reused"]) for stage in result["stages"]] == [("sl", True), ("rl", False)]
    assert result["validation"]["success"] > 1000
    assert {point["stage"] for point in tcup.status(tmp_path / "more")["front"]} == {"rl"}

    # It is no supervised stage, so a run that needs one trains its own.
    plain = tcup.train(toy, out=tmp_path / "plain", reuse=[tmp_path / "more"])
    assert not any(stage["reused"] for stage in plain["stages"]) and plain["validation"]["success"] < 200


def test_a_sweep_searches_only_the_last_stage_and_outlives_the_checkpoint(given, sweep_here):
    sweep_here("trials=2", f"start_from={given}")
    moved = given.rename(given.with_name("moved"))
    sweep_here("trials=3", f"start_from={given}")
    state = sweep_here("trials=4", f"start_from={moved}")
    assert [state.status(trial) for trial in state.trials.values()] == ["complete"] * 4
    assert len({trial.stages[0] for trial in state.trials.values()}) == 1
    assert all(name.startswith("rl.") for trial in state.trials.values() for name in trial.params)

    edit(moved, [1, 2])
    with pytest.raises(tcup.InputError, match="checkpoint to start from"):
        sweep_here("trials=5", f"start_from={moved}")


def test_a_damaged_copy_is_taken_again_and_never_trained_in_its_place(given, sweep_here, tmp_path):
    first = sweep_here("trials=1", f"start_from={given}")
    [copy] = (tmp_path / "sweep/stages" / first.trials[0].stages[0]).glob("checkpoints/*/weights.json")
    copy.unlink()
    sweep_here("trials=2", f"start_from={given}")
    assert copy.read_bytes() == (given / "weights.json").read_bytes()

    copy.unlink()
    shutil.rmtree(given)
    with pytest.raises(tcup.InputError, match="the original is gone"):
        sweep_here("trials=3", f"start_from={given}")


@pytest.mark.parametrize(
    ("provenance", "options", "cause"),
    [
        ({"trainable": "gdp"}, {}, "was made by the trainable 'gdp'"),
        ({"data": {"name": "frames", "fingerprint": ""}}, {}, "was trained on frames"),
        ({"settings": {}}, {}, "has not been through sl"),
        ({}, {"overrides": ["sl.epochs=9"]}, "sl.epochs: only the last stage is trained"),
        ({}, {"until": "sl"}, "until: only the last stage is trained"),
    ],
)
def test_a_checkpoint_that_does_not_fit_the_spec_is_refused(toy, given, tmp_path, provenance, options, cause):
    edit(given, **provenance)
    with pytest.raises(tcup.InputError, match=cause):
        tcup.train(toy, out=tmp_path / "more", start_from=given, **options)
    assert not (tmp_path / "more").exists()


def test_the_sweeps_own_copy_starts_another_sweep_and_the_cache_holds_none(given, sweep_here, tmp_path):
    cached = set(cache_folder().rglob("*"))
    first = sweep_here("trials=1", f"start_from={given}")
    shutil.rmtree(given)
    [copy] = (tmp_path / "sweep/stages" / first.trials[0].stages[0]).glob("checkpoints/*")
    second = sweep_here("trials=1", f"start_from={copy}", out="second")
    assert [each.metrics for each in second.front()] == [each.metrics for each in first.front()]
    assert sweep_here("trials=2", f"start_from={copy}").config.origin == first.config.origin
    assert set(cache_folder().rglob("*")) == cached


def test_provenance_tells_what_every_earlier_stage_saw(toy, given, tmp_path):
    edit(given, data={"name": "toy corpus", "fingerprint": "whole", "source": "/home/ann/corpus", "share": 1})
    for out, dialogues in (("second", 20), ("third", 30)):
        overrides = {"data.dialogues": dialogues}
        given = tcup.train(toy, out=tmp_path / out, start_from=given, overrides=overrides)["checkpoint"]
    made = read_provenance(given)
    assert [each.fingerprint for each in made.all_data()] == ["whole", "generated-20", "generated-30"]
    assert made.sweep == SweepStorage.open(tmp_path / "third").config.id
    assert "/home/ann" not in made.model_dump_json() and str(tmp_path) not in made.model_dump_json()


def test_a_warm_start_that_was_stored_without_its_data_gets_it_from_the_copy(toy, given, tmp_path):
    edit(given, data={"name": "toy corpus", "fingerprint": "tenth"}, data_settings={"train_fraction": 0.1})
    checkpoint = Path(tcup.train(toy, out=tmp_path / "more", start_from=given)["checkpoint"])
    config = json.loads((tmp_path / "more/sweep.json").read_text())
    del config["checksum"], config["origin"]["data"]
    (tmp_path / "more/sweep.json").write_text(json.dumps(config))
    edit(checkpoint, sweep=None, earlier_data=[])
    assert [(each.fingerprint, each.share) for each in read_provenance(checkpoint).earlier_data] == [
        ("tenth", 0.1)
    ]
