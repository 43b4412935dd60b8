"""A secret reaches the stage and `prepare`, and nothing that any command writes or prints."""

import hashlib
import os

import pytest

PLUGIN = """
import hashlib, json, tcup
from pydantic import SecretStr

def known(secret, word):
    assert hashlib.sha256(secret.encode()).hexdigest()[:8] == word, "it got another value"

class Source(tcup.Settings):
    password: str = ""

class Fit(tcup.Settings):
    hf_token: str = ""
    login: SecretStr = SecretStr("")
    x: float = 0.5

def fit(settings, parent, context):
    known(settings.hf_token, "{hf_token}")
    known(settings.login.get_secret_value(), "{login}")
    if settings.x == 0.25:
        raise ValueError(f"the service refuses {{settings.hf_token}}")
    context.report(1, {{"fit": settings.x}}, checkpoint=lambda to: (to / "x").write_text(str(settings.x)))

class Private(tcup.Trainable):
    name = "private"
    stages = (tcup.Stage("fit", Fit, fit, select="fit"),)
    objectives = {{"fit": "max"}}
    data_settings = Source

    def prepare(self, source, settings):
        known(settings.password, "{password}")
        folder = tcup.cache_folder() / "private"
        folder.mkdir(parents=True, exist_ok=True)
        return tcup.Data(folder, fingerprint="private", name="private")

    def evaluate(self, checkpoint, data, split, references=None):
        return tcup.Evaluation({{"fit": float((checkpoint / "x").read_text())}})
"""
SPEC = """
trainable: private:Private
sampler: grid
data: {{password: {password}}}
fit: {{hf_token: {hf_token}, login: {login}, x: {{choice: [0.5, 0.25]}}}}
"""
SECRETS = {"hf_token": "hunter-one", "login": "hunter-two", "password": "hunter-three"}


@pytest.mark.ray
def test_no_command_leaks_a_secret(tcup_cli, tmp_path):
    digests = {name: hashlib.sha256(value.encode()).hexdigest()[:8] for name, value in SECRETS.items()}
    (tmp_path / "private.py").write_text(PLUGIN.format(**digests))
    (tmp_path / "spec.yaml").write_text(SPEC.format(**SECRETS))
    env = os.environ | {"TCUP_CACHE": str(tmp_path / "cache")}

    def run(*arguments, code=0, **variables):
        done = tcup_cli(*arguments, cwd=tmp_path, env=env | variables)
        assert done.returncode == code, done.stderr
        assert "hunter" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    assert "the service refuses" in run("sweep", "spec.yaml", "--out", "sweep", "--json")
    run("sync", "sweep", "--optuna", "study.db")
    pick = "pick", "sweep", "--to", "model", "--trainable", "private:Private"
    assert "TCUP_SECRET_DATA_PASSWORD" in run(*pick, code=2)
    variables = {
        "TCUP_SECRET_DATA_PASSWORD": SECRETS["password"],
        "TCUP_SECRET_FIT_HF_TOKEN": SECRETS["hf_token"],
        "TCUP_SECRET_FIT_LOGIN": SECRETS["login"],
    }
    run(*pick, "--confirm", 1, **variables)

    written = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != "spec.yaml"]
    assert {"mlflow.db", "study.db", "provenance.json"} <= {file.name for file in written}
    assert [file for file in written if b"hunter" in file.read_bytes()] == []
