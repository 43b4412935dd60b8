import json
import os

import pytest

import tcup
from tcup.data.demo import write_demo_archive
from tcup.latent.settings import ReinforceSettings
from tcup.spec.loading import built_in_spaces, load_spec

SHORT = ["--set", "sl.epochs=3", "--set", "rl.epochs=2"]


def test_train_evaluate_and_score_agree_without_ray_optuna_or_mlflow(tcup_cli, tmp_path):
    absent = tmp_path / "absent"
    absent.mkdir()
    for name in ("ray", "optuna", "mlflow", "pyarrow"):
        (absent / f"{name}.py").write_text("raise ImportError('not installed')")

    def run(*arguments):
        done = tcup_cli(*arguments, "--json", env=os.environ | {"PYTHONPATH": str(absent)})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    archive, said = tmp_path / "demo.zip", tmp_path / "said.json"
    write_demo_archive(archive, 300)
    trained = run("train", "demo", "--data", archive, "--out", tmp_path / "run", *SHORT)
    evaluated = run("evaluate", trained["checkpoint"], "--split", "validation", "--predictions", said)
    scored = run("score", said, "--data", archive, "--split", "validation")
    [listed] = [trial["metrics"] for trial in tcup.status(tmp_path / "run")["trials"]]

    assert [stage["name"] for stage in trained["stages"]] == ["sl", "rl"]
    assert trained["demo"] and evaluated["demo"] and scored["demo"]
    assert listed["bleu"] > 20
    for metric in ("inform", "success", "bleu", "trigrams"):
        assert listed[metric] == trained["validation"][metric] == evaluated[metric] == scored[metric]


@pytest.mark.parametrize("name", [name for name in built_in_spaces() if not name.startswith(("demo", "gdp"))])
def test_a_real_space_without_data_names_the_download(name, tmp_path):
    with pytest.raises(tcup.InputError, match="tcup data download multiwoz"):
        tcup.train(name, out=tmp_path / "run")


def test_the_wider_space_starts_from_the_two_core_recipe():
    assert load_spec("multiwoz-variety").point({}).settings == load_spec("multiwoz-cpu").point({}).settings


def test_the_search_starts_from_the_settings_own_defaults_on_a_cpu_and_on_gpus():
    search = load_spec("multiwoz-search")
    assert search.point({}).settings["rl"] == ReinforceSettings(epochs=8)
    assert load_spec("multiwoz").space == search.space and not search.start
