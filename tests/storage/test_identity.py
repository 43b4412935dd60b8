import importlib.metadata

from pydantic import create_model

import tcup
from tcup.spec.options import Options
from tcup.spec.plugins import find_trainable
from tcup.storage import opening
from tcup.storage.environment import source_digest
from tcup.storage.sweep import SweepStorage

QUICK = ("sl.epochs=1", "rl.epochs=1", "trials=1")


def test_variants_with_one_seed_meet_the_same_noise(sweep_here):
    state = sweep_here("variants={a: {}, b: {sl.epochs: 2, rl.kl_weight: 0}}", "seeds=2")
    a0, b0, a1, b1 = (trial.stage_seeds for trial in state.trials.values())
    assert (a0, a1) == (b0, b1)
    assert len({*a0, *a1}) == 4


def test_a_new_option_or_a_default_written_out_blocks_no_resume(sweep_here, monkeypatch):
    before = sweep_here(*QUICK)
    assert sweep_here(*QUICK, "sl.fault=none", "data.dialogues=10").stages == before.stages

    monkeypatch.setattr(opening, "Options", create_model("Later", __base__=Options, added=(int, 3)))
    stored = SweepStorage(None, before.config)
    continued = opening.continued(
        stored, before.config.model_copy(update={"spec": before.config.spec | {"added": 3}})
    )
    assert continued.revisions == []


def test_a_stage_records_what_made_it(sweep_here, tmp_path):
    sweep_here(*QUICK)
    [made_by] = tcup.status(tmp_path / "sweep")["stages"][0]["made_by"]
    assert (made_by["tcup"], made_by["device"]) == (importlib.metadata.version("tcup"), "cpu")
    assert made_by["torch"] == importlib.metadata.version("torch")
    assert made_by["source"] == source_digest(find_trainable("toy:TRAINABLE")) is not None
