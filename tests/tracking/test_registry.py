from pathlib import Path

import pytest

from tcup.errors import InputError
from tcup.storage.schema import Provenance
from tcup.tracking.registry import parse_model_name, register
from tcup.tracking.sync import sync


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
        validation={"success": 89},
    )
    (folder / "provenance.json").write_text(provenance.model_dump_json())
    return folder


def test_the_alias_names_the_latest_version_which_answers_after_a_move(sweep, tmp_path, monkeypatch):
    import mlflow
    import pandas

    monkeypatch.syspath_prepend(Path(__file__).parent)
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

    monkeypatch.syspath_prepend(Path(__file__).parent)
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
