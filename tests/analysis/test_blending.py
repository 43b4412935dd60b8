import json
from pathlib import Path

import pytest

import tcup
from tcup.storage.lease import hold_lease
from tcup.storage.sweep import SweepStorage

BLENDS = {"trainable": "quiz:Blends"}
LOCAL = BLENDS | {"resources": {"launcher": "local"}, "tracking": False, "sl": {"resamples": False}}


def scores(entries):
    return [(each["metrics"]["success"], each["metrics"]["bleu"]) for each in entries]


def test_blends_that_extend_the_front_are_kept_once(front, invoke, tmp_path):
    folder = front([(90, 10), (70, 14), (62, 15)], resamples=False, **BLENDS)
    before = tcup.status(folder)
    result = json.loads(invoke("blend", folder, "--trainable", "quiz:Blends", "--json").stdout)
    # The middle of a gap gains 1 BLEU. So 14.5 + 1 beats what lies beyond it, and (64, 15.25) is let go.
    assert scores(result["blends"]) == [(85, 11.5), (80, 13), (75, 13.5), (68, 14.75), (66, 15.5)]
    assert result["scored"] == 6 and (62, 15) not in scores(result["front"])
    first = result["blends"][0]
    assert (first["of"], first["weights"]) == (
        [each["checkpoint"] for each in before["front"][:2]],
        [0.75, 0.25],
    )
    assert len(list(folder.glob("stages/*"))) == 2 + 5

    after = tcup.status(folder)
    assert (after["trials"], after["blends"], after["front"]) == (
        before["trials"],
        result["blends"],
        result["front"],
    )
    assert tcup.blend(folder, **BLENDS) == result | {"scored": 0}
    (folder / "evaluations" / "blends.json").write_text("{")
    assert tcup.blend(folder, **BLENDS) == result | {"scored": 1}

    picked = tcup.pick(folder, tmp_path / "best", at_least={"bleu": 12.5}, best="success", **BLENDS)
    assert (picked["stage"], picked["test"]["success"]) == ("blend", 79)
    assert picked["params"] == {"blend": "0.5 of trial 0 step 1 + 0.5 of trial 0 step 2"}
    assert tcup.latents(result["blends"][1]["checkpoint"], **BLENDS)["before"]["stage"] == "sl"
    assert "front" in tcup.report(folder, tmp_path / "report.html", **BLENDS)["figures"]


def test_only_checkpoints_with_one_parent_are_blended_widest_gap_first(trained):
    variants = {
        "a": {"rl.script": [(90, 10), (86, 11), (60, 17)]},
        "b": {"rl.script": [(75, 14)], "sl.script": [(40, 20)]},
    }
    folder = trained(LOCAL | {"seeds": 1, "rl": {"resamples": False}, "variants": variants})
    assert scores(tcup.blend(folder, pairs=1, between=1, **BLENDS)["blends"]) == [(73, 15)]
    assert scores(tcup.blend(folder, between=1, **BLENDS)["blends"]) == [(73, 15), (88, 11.5)]


@pytest.mark.parametrize("keep", ["stage", "front"])
def test_a_sweep_goes_on_as_if_there_were_no_blends(tmp_path, keep):
    rl = {"script": [(70, 10), (60, 15)], "resamples": False, "replay_fraction": {"uniform": [0, 1]}}
    spec, found = LOCAL | {"rl": rl, "keep": keep}, []
    for name in ("plain", "blended"):
        tcup.run_sweep(spec, out=tmp_path / name, trials=2)
        blends = tcup.blend(tmp_path / name, **BLENDS)["blends"] if name == "blended" else []
        assert tcup.status(tmp_path / name)["stopped_by"] == "trials"
        found.append(tcup.run_sweep(spec, out=tmp_path / name, trials=4))
    assert found[0]["trials"] == found[1]["trials"] and len(found[1]["trials"]) == 4
    assert blends and found[1]["blends"] == blends
    assert all(Path(each["checkpoint"], "pair.json").exists() for each in found[1]["front"])


def test_a_blend_has_a_run_in_mlflow_and_can_be_confirmed_and_registered(tmp_path):
    import mlflow

    rl = {"script": [(80, 10), (60, 14)], "resamples": False, "luck": 8}
    folder = tcup.run_sweep(LOCAL | {"seeds": 1, "rl": rl, "tracking": True}, out=tmp_path / "sweep")[
        "folder"
    ]
    [blend] = tcup.blend(folder, between=1, **BLENDS)["blends"]
    client = mlflow.MlflowClient(tcup.status(folder)["tracking_uri"])
    [run] = client.search_runs([client.get_experiment_by_name("sweep").experiment_id], "tags.trial = '-1'")
    assert (run.info.run_name, run.data.tags["pareto"]) == ("blend 1", "true")
    assert (run.data.metrics["validation/bleu"], run.data.params["blend.weights"]) == (13, "[0.5, 0.5]")

    options = {"at_least": {"bleu": 12}, "best": "success", "confirm": 2, **BLENDS}
    picked = tcup.pick(folder, tmp_path / "best", register="blended", **options)
    assert picked["metrics"] == blend["metrics"]
    assert client.get_model_version("blended", 1).run_id == run.info.run_id
    fresh = picked["confirmation"]
    assert (fresh["seeds"], fresh["test"]["bleu"]["mean"]) == ([1, 2], 13)
    assert 70 < fresh["metrics"]["success"]["mean"] < 79 and fresh["metrics"]["success"]["std"] > 0
    assert tcup.pick(folder, tmp_path / "best", **options)["confirmation"] == fresh


def test_bad_input_leaves_the_sweep_as_it_was(front, tmp_path):
    folder = front([(90, 10), (70, 14)], resamples=False, **BLENDS)
    before, stages = tcup.status(folder), set(folder.glob("stages/*"))
    (tmp_path / "corpus").write_text("other")
    for options, message in [
        ({"trainable": "quiz:QUIZ"}, "cannot blend"),
        ({"data": tmp_path / "corpus", **BLENDS}, "not the corpus that the sweep used"),
        ({"between": 0, **BLENDS}, "--between"),
        ({"trainable": "quiz:Careless"}, "a blend has no 'bleu'"),
    ]:
        with pytest.raises(tcup.InputError, match=message):
            tcup.blend(folder, **options)
    assert tcup.status(folder) == before
    with hold_lease(SweepStorage.open(folder).store), pytest.raises(tcup.InputError, match="process"):
        tcup.blend(folder, **BLENDS)
    assert set(folder.glob("stages/*")) == stages


def test_a_damaged_blend_is_named(front):
    folder = front([(90, 10), (70, 18)], resamples=False, **BLENDS)
    Path(tcup.blend(folder, **BLENDS)["blends"][0]["checkpoint"], "pair.json").write_text("[0, 0]")
    with pytest.raises(tcup.InputError, match=r"pair\.json is damaged"):
        tcup.blend(folder, **BLENDS)


def test_only_checkpoints_that_meet_the_floors_are_blended(front):
    # Only the last two meet the floor, so they are the only pair.
    folder = front([(90, 10), (84, 12), (76, 14)], resamples=False, floors={"bleu": 12}, **BLENDS)
    assert scores(tcup.blend(folder, between=1, **BLENDS)["blends"]) == [(80, 14)]
