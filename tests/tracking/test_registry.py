import os
import shutil
from pathlib import Path

import pytest

from tcup.errors import InputError
from tcup.files import cache_folder
from tcup.storage.schema import Provenance
from tcup.tracking.location import destination
from tcup.tracking.registry import parse_model_name, register
from tcup.tracking.sync import sync, sync_to


@pytest.fixture(autouse=True)
def parrot(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.fixture
def answer(monkeypatch):
    import mlflow

    def first_word(uri, model):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        word = mlflow.pyfunc.load_model(model).predict("hello")[0].split()[0]
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        return word

    return first_word


def checkpoint(sweep, folder, word, step):
    folder.mkdir()
    (folder / "word.txt").write_text(word)
    provenance = Provenance(
        trainable="parrot:Parrot",
        stage="rl",
        key="b0",
        step=step,
        seed=0,
        settings={},
        data_settings={},
        data=sweep.storage.config.data,
        validation={"success": len(word)},
    )
    (folder / "provenance.json").write_text(provenance.model_dump_json())
    return folder


def test_the_alias_names_the_latest_version_which_answers_after_a_move(sweep, tmp_path, monkeypatch):
    import mlflow
    import pandas

    sweep.trial(0, "complete", [(49, 8), (89, 6)])
    for step, word in enumerate(("old", "new"), 1):
        made = register(
            sweep.storage, checkpoint(sweep, tmp_path / word, word, step), "bot", 0, "parrot:Parrot"
        )
    assert (made["version"], made["model_uri"]) == (2, "models:/bot@champion")

    moved = sweep.storage.store.folder.rename(tmp_path / "moved")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sync(moved)["tracking_uri"])
    model = mlflow.pyfunc.load_model(made["model_uri"])
    assert model.metadata.signature.outputs.input_types() == [mlflow.types.DataType.string]
    assert model.predict("hello") == ["new hello {}"]
    turns = [{"user": "a", "state": {"area": "north"}}, {"user": "b"}]
    expected = ["new a {'state': {'area': 'north'}}", "new b {}"]
    assert model.predict(turns) == model.predict(pandas.DataFrame(turns)) == expected
    with pytest.raises(InputError, match="'user'"):
        model.predict([{"text": "hello"}])
    assert not list(moved.rglob("*.pkl"))


def test_the_model_goes_to_the_registry_that_the_environment_names(sweep, folder, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
    for name in ("pyproject.toml", "uv.lock"):
        Path(name).touch()
    made = register(sweep.storage, checkpoint(sweep, tmp_path / "best", "new", 2), "bot", 0, "parrot:Parrot")

    assert made["registry_uri"] == f"sqlite:///{tmp_path}/registry.db"
    assert not list(folder.rglob("uv.lock"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", made["tracking_uri"])
    assert mlflow.pyfunc.load_model(made["model_uri"]).predict("hello") == ["new hello {}"]


@pytest.mark.parametrize("text", ["", "a/b", "bot@latest", "bot@v2", "bot@two words"])
def test_a_name_that_mlflow_would_refuse_is_refused_first(text):
    with pytest.raises(InputError, match="--register"):
        parse_model_name(text)


def test_versions_keep_their_numbers_and_aliases_whatever_becomes_of_the_database(
    sweep, folder, tmp_path, mirrored, answer
):
    # One step of one stage, trained three times.
    for word in ("a", "bb", "ccc"):
        made = register(sweep.storage, checkpoint(sweep, tmp_path / word, word, 2), "bot", 0, "parrot:Parrot")
    client = mirrored(made["tracking_uri"])[0]
    client.delete_model_version("bot", "1")
    client.set_registered_model_alias("bot", "staging", "2")
    client.set_model_version_tag("bot", "2", "verdict", "good")
    for file in (folder / "mlflow-artifacts").rglob("models/**/*"):
        assert not file.is_file() or str(tmp_path).encode() not in file.read_bytes()

    moved = folder.rename(tmp_path / "moved")
    for harm in (os.stat, os.remove):
        harm(moved / "mlflow.db")
        uri = sync(moved)["tracking_uri"]
        assert [answer(uri, f"models:/bot{which}") for which in ("/3", "@staging")] == ["ccc", "bb"]
        client, _, runs = mirrored(uri)
        assert sorted(int(each.version) for each in client.search_model_versions()) == [2, 3]
        assert client.get_model_version("bot", "2").tags["verdict"] == "good"
        assert len(runs) == 2


def test_a_run_that_holds_a_model_is_not_deleted_when_it_is_replaced(sweep, folder, tmp_path, mirrored):
    made = register(sweep.storage, checkpoint(sweep, tmp_path / "best", "a", 2), "bot", 0, "parrot:Parrot")
    sweep.trial(0, "complete", [(50, 8), (60, 6)])
    client, _, runs = mirrored(sync(folder)["tracking_uri"])
    old = client.get_run(client.get_model_version("bot", made["version"]).run_id)
    assert (old.info.lifecycle_stage, old.data.tags["state"], old.data.tags["pareto"]) == (
        "active",
        "replaced",
        "false",
    )
    assert [run.data.metrics.get("success") for run in runs] == [60, None]


def test_the_models_of_a_sweep_in_an_object_store_leave_the_cache(
    sweep, folder, tmp_path, monkeypatch, answer
):
    register(sweep.storage, checkpoint(sweep, tmp_path / "old", "old", 1), "bot", 0, "parrot:Parrot")
    cached = cache_folder() / "mlflow" / sweep.storage.config.id  # as a release left it
    cached.mkdir()
    for name in ("mlflow.db", "mlflow-artifacts"):
        shutil.move(folder / name, cached)

    class Remote:
        folder = None

        def __getattr__(self, name):
            return getattr(store, name)

    store, sweep.storage.store = sweep.storage.store, Remote()
    sync_to(sweep.storage, destination(sweep.storage))
    made = register(sweep.storage, checkpoint(sweep, tmp_path / "new", "new", 2), "bot", 0, "parrot:Parrot")
    assert not cached.exists() and os.environ["XDG_DATA_HOME"] in made["tracking_uri"]
    assert [answer(made["tracking_uri"], f"models:/bot/{number}") for number in (1, 2)] == ["old", "new"]
