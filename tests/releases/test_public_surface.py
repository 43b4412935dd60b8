"""A program written against a release keeps working."""

import importlib
import re

import probes
import pytest

# CHANGELOG.md has the upgrade step for each of these.
REMOVED = {"Trainable.evaluate_with"}
NEW_DEFAULTS = {
    ("ablate", "split"): "'validation'",
    ("ablate", "spec"): "None",
}  # None still means `ablation`.
REMOVED_KEYS = re.compile(r"\.pdfs|\.variants\[]\.std.*")
# No page showed these, or they are paths.
NOT_PROMISED = {"dry run": r"\.tracking_uri|\.estimate\.packs|\.stages\[]\.pack", "pareto": r"\.folders\..*"}


def test_every_released_call_still_binds_and_has_its_defaults(release):
    current = probes.signatures()
    for name in release.signatures.keys() - REMOVED:
        released, now = release.signatures[name], current[name]
        by_position = [each[:2] for each in released if each[1] != "KEYWORD_ONLY"]
        assert [each[:2] for each in now[: len(by_position)]] == by_position, name
        defaults = {(parameter, kind): default for parameter, kind, default in now}
        for parameter, kind, default in released:
            found = defaults.pop((parameter, kind))
            if default not in ("required", "optional"):
                assert found == NEW_DEFAULTS.get((name, parameter), default), (name, parameter)
            assert found != "required" or default == "required", (name, parameter)
        assert "required" not in defaults.values(), name


def test_every_released_command_keeps_its_flags(release):
    current = probes.commands()
    for command, flags in release.commands.items():
        assert set(flags) <= set(current[command]), command


def test_every_released_setting_keeps_its_default(release):
    current = probes.default_settings()
    for stage, defaults in release.default_settings.items():
        assert defaults.items() <= current[stage].items(), stage


def test_every_released_json_key_is_still_given(release, tmp_path):
    current = probes.json_keys(release.folder, tmp_path)
    lost = [
        (command, key)
        for command, keys in release.json_keys.items()
        for key in set(keys) - set(current[command])
        if not REMOVED_KEYS.fullmatch(key) and not re.fullmatch(NOT_PROMISED.get(command, ""), key)
    ]
    assert not lost


@pytest.mark.parametrize(
    "path",
    [
        "tcup.tracking.pyfunc:_load_pyfunc",
        "tcup.data.multiwoz:FEATURE_NAMES",
        "tcup.cli:main",
        "tcup_trainables.latent_action:TRAINABLE",
        "tcup_trainables.generative_policy:TRAINABLE",
    ],
)
def test_paths_that_users_have_stored_still_import(path):
    module, _, name = path.partition(":")
    assert hasattr(importlib.import_module(module), name)
