import sys
import textwrap
import types

import pytest

import tcup
from tcup.protocol import source
from tcup.spec.loading import load_spec

PLUGIN = '''
import tcup


class Fit(tcup.Settings):
    """What the stage takes."""

    rate: float = 0.1


def fit(settings, parent, context):
    context.report(1, {"fit": 1})


class Plugin(tcup.Trainable):
    name = "plugin"
    stages = [tcup.Stage("fit", Fit, fit, select="fit")]
    objectives = {"fit": "max"}

    def prepare(self, source, settings):
        raise NotImplementedError

    def evaluate(self, checkpoint, data, split, references=None):
        return tcup.Evaluation({"fit": 1})
'''


@pytest.fixture
def plugin_text():
    return PLUGIN


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes modules and a spec to a folder, and gives the spec's file. Their imports end with the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(folder="project", **modules):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, text in modules.items():
            (tmp_path / folder / f"{name}.py").write_text(textwrap.dedent(text))
        (tmp_path / folder / "spec.yaml").write_text(f"trainable: {next(iter(modules))}:Plugin")
        return tmp_path / folder / "spec.yaml"

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
            source.shared_names.discard(name)


@pytest.fixture
def spec_with(monkeypatch):
    """Loads a spec whose one stage, `fit`, has these settings. What it trains with goes to `trained`."""

    def load(settings, overrides=(), data_type=tcup.Settings, stage=None, **document):
        def fit(settings, parent, context):
            load.trained.append(settings)
            context.report(1, {"fit": 1}, lambda folder: (folder / "weights").write_text("1"))

        class Plugin(tcup.Trainable):
            name = "plugin"
            stages = (stage or tcup.Stage("fit", settings, fit, "fit"),)
            objectives = types.MappingProxyType({"fit": "max"})
            data_settings = data_type

            def prepare(self, source, settings):
                load.prepared.append(settings)
                (tcup.cache_folder() / "plugin").mkdir(exist_ok=True)
                return tcup.Data(tcup.cache_folder() / "plugin", "plugin", "plugin")

            def evaluate(self, checkpoint, data, split, references=None):
                return tcup.Evaluation({"fit": 1})

        monkeypatch.setitem(source.received, "__main__:Plugin", Plugin)
        return load_spec({"trainable": "__main__:Plugin"} | document, overrides)

    load.trained, load.prepared = [], []
    return load
