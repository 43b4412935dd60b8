import json
from typing import Any, Literal

import pytest
from pydantic import Field, SecretBytes, SecretStr

import tcup
from tcup import credentials
from tcup.credentials import MASK, is_secret_name, without_credentials
from tcup.protocol import secrets
from tcup.spec.spec import Spec


@pytest.fixture(autouse=True)
def as_a_new_process(monkeypatch):
    def forget():
        monkeypatch.setattr(credentials, "_loaded", set())
        monkeypatch.setattr(secrets, "_last_seen", {})

    forget()
    return forget


class Service(tcup.Settings):
    kind: Literal["service"] = "service"
    api_key: str = ""


class Private(tcup.Settings):
    login: SecretStr | None = None
    salt: SecretBytes | None = None
    pool: dict[str, SecretStr] = Field(default_factory=dict)
    hf_token: str | None = Field(None, pattern="^hf_")
    service: Service = Service()
    headers: dict[str, Any] = Field(default_factory=dict)
    database: str = ""
    token: Literal["word", "letter"] = "word"
    turn_token: str = "<turn>"

    def active(self):
        return self.model_dump(mode="json")


def section(word="hunter"):
    return {
        "login": f"{word}1",
        "salt": f"{word}2".encode(),
        "pool": {"a": SecretStr(f"{word}3")},
        "hf_token": f"hf_{word}4",
        "service": {"one_of": {"service": {"api_key": f"{word}5"}}},
        "headers": {"Authorization": f"{word}6"},
        "database": f"postgresql://ann:{word}7@host/db",
    }


@pytest.mark.parametrize(
    "name", ["token", "hf_token", "HF_TOKEN", "db_password", "apiKey", "X-Api-Key", "aws_secret_access_key"]
)
def test_a_name_can_make_a_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "max_tokens",
        "token_dropout",
        "pad_token",
        "eos_token",
        "key_placeholders",
        "sort_key",
        "password_file",
    ],
)
def test_other_names_make_none(name):
    assert not is_secret_name(name)


def test_a_secret_reaches_the_stage_and_nothing_that_is_stored(spec_with, as_a_new_process):
    spec = spec_with(Private, fit=section(), variants={"same": {"fit.login": "hunter1"}}, seeds=1)
    point = next(spec.changed({"trials": 2}).variant_trials())
    settings = point.settings["fit"]
    shown = [spec.document(), point.params, settings.stored(), settings.active(), repr(settings), repr(spec)]
    assert "hunter" not in json.dumps(shown)
    assert settings.stored()["database"] == f"postgresql://ann:{MASK}@host/db"
    assert (settings.stored()["token"], settings.stored()["turn_token"]) == ("word", "<turn>")

    as_a_new_process()
    loaded = spec.method.stages[0].load_settings(settings.stored(), spec.secrets)
    assert loaded == settings and loaded.salt.get_secret_value() == b"hunter2"
    assert without_credentials("hunter1 hunter2 hunter3 hf_hunter4 hunter5 hunter6 hunter7") == " ".join(
        ["***"] * 7
    )


def test_a_changed_secret_changes_nothing_that_is_stored_but_a_changed_host_does(spec_with):
    first = spec_with(Private, fit=section())
    stored, active = first.point({}).settings["fit"].stored(), first.point({}).settings["fit"].active()
    second = spec_with(Private, fit=section("other"))
    assert first.document() == second.document()
    assert second.point({}).settings["fit"].active() == active
    moved = second.changed({"fit.database": "postgresql://ann:other7@elsewhere/db"})
    assert moved.point({}).settings["fit"].active() != active
    assert moved.method.stages[0].load_settings(stored).active() == active


@pytest.mark.parametrize(
    "document",
    [
        {"fit": {"login": {"choice": ["hunter1", "hunter2"]}}},
        {"fit": {"service": {"choice": [{"api_key": "hunter1"}, {}]}}},
        {"fit": {"database": {"choice": ["https://hunter1@a", "https://b?token=hunter2"]}}},
        {"fit": {"login": "hunter1"}, "variants": {"other": {"fit.login": "hunter2"}}},
        {"fit": {"login": "hunter1"}, "start": [{"fit": {"login": "hunter2"}}]},
    ],
)
def test_a_secret_cannot_be_searched_or_varied(spec_with, document):
    with pytest.raises(tcup.InputError, match=r"fit\.\w+: \w+ a secret") as refusal:
        spec_with(Private, **document)
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize(
    "overrides",
    [
        ["fit.hf_token=hunter1"],
        ["fit.login=12345678"],
        ["fit.login hunter1"],
        ["fit.login=hunter1", "fit.login.a=1"],
        ["fit.service=[{api_key: hunter1}]"],
        ["fit.hf_tokn=hunter1"],
    ],
)
def test_a_refusal_does_not_show_the_secret(spec_with, overrides):
    with pytest.raises(tcup.InputError, match=r"fit\.") as refusal:
        spec_with(Private, overrides)
    assert "hunter" not in str(refusal.value) and "1234" not in str(refusal.value)


def test_a_stored_mask_is_filled_from_the_environment_or_refused(spec_with, monkeypatch, as_a_new_process):
    spec = spec_with(Private, data_type=Service, fit={"login": "hunter1"}, data={"api_key": "hunter2"})
    document, stage = spec.document(), spec.method.stages[0]
    stored = spec.point({}).settings["fit"].stored()
    as_a_new_process()
    with pytest.raises(tcup.InputError, match=r"fit\.login: is a secret"):
        stage.run_pack([stage.load_settings(stored, {})], None, [None])
    with pytest.raises(tcup.InputError, match="TCUP_SECRET_DATA_API_KEY"):
        spec.method.load_data_settings(document["data"])
    monkeypatch.setenv("TCUP_SECRET_DATA_API_KEY", "other2")
    assert spec.method.load_data_settings(document["data"]).api_key == "other2"
    with pytest.raises(tcup.InputError, match="TCUP_SECRET_FIT_LOGIN"):
        Spec.from_document(document, "again")
    monkeypatch.setenv("TCUP_SECRET_FIT_LOGIN", "other1")
    again = Spec.from_document(document, "again")
    assert (again.secrets["fit.login"], again.data_settings().api_key) == ("other1", "other2")


def test_a_number_is_a_secret_only_as_a_password(spec_with):
    spec = spec_with(
        Private, fit={"headers": {"password": 1234, "n_token": 5}, "database": "a://b?sort_key=c"}
    )
    assert spec.secrets == {"fit.headers.password": 1234}
    stored = spec.point({}).settings["fit"].stored()
    assert stored["headers"] == {"password": MASK, "n_token": 5}
    assert spec.method.stages[0].load_settings(stored, spec.secrets).headers["password"] == 1234


def test_a_short_secret_is_taken_out_only_as_a_word():
    credentials.remember_secret("an")
    assert without_credentials("cannot log in with 'an'") == "cannot log in with '***'"


def test_a_sweep_stores_no_secret_and_resumes_with_another(spec_with, tmp_path):
    options = {"tracking": False, "resources": {"launcher": "local"}, "sampler": "random"}
    for trials, word in ((1, "hunter"), (2, "hunted")):
        fit = section(word) | {"token": {"choice": ["word", "letter"]}}
        spec = spec_with(
            Private, data_type=Service, fit=fit, data={"api_key": word}, trials=trials, **options
        )
        status = tcup.run_sweep(spec, out=tmp_path / "sweep")
    assert [trial["state"] for trial in status["trials"]] == ["complete"] * 2
    assert [settings.hf_token for settings in spec_with.trained] == ["hf_hunter4", "hf_hunted4"]
    assert {settings.api_key for settings in spec_with.prepared} == {"hunter", "hunted"}
    files = [file for file in (tmp_path / "sweep").rglob("*") if file.is_file()]
    assert files and not [file for file in files if b"hunte" in file.read_bytes()]
