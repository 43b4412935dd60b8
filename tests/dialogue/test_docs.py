"""The models' pages say what the code does."""

import re
from importlib.resources import files
from pathlib import Path

import pytest
import typer
import yaml

import tcup
from tcup.cli import build_app
from tcup.dialogue.policy_training import SystemReinforceTrainer, SystemSupervisedTrainer
from tcup.dialogue.tracker import TrackerTrainer
from tcup.gdp.training import ReinforceTrainer, SupervisedTrainer
from tcup.scoring.multiwoz.published import PUBLISHED, PUBLISHED_END_TO_END
from tcup_trainables import end_to_end, generative_policy, latent_action

DOCS = Path(__file__).parents[2] / "docs"
TRAINABLES = [module.TRAINABLE for module in (latent_action, end_to_end, generative_policy)]
HEADINGS = {
    ("tcup", "sl"): "TCUP's supervised settings",
    ("tcup", "rl"): "TCUP's RL settings",
    ("end-to-end", "tracker"): "The tracker's settings",
    ("end-to-end", "sl"): "TCUP's supervised settings",
    ("end-to-end", "rl"): "TCUP's RL settings",
    ("gdp", "sl"): "GDP's supervised settings",
    ("gdp", "rl"): "GDP's RL settings",
}


def rows_under(page, heading):
    """The cells of the rows of the tables between a heading and the next, without their header rows."""
    section = (DOCS / page).read_text("utf-8").split(f"# {heading}\n")[1].split("\n#")[0]
    tables = re.findall(r"^\|---.*\n((?:\|.*\n)+)", section, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in "".join(tables).splitlines()]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def defaults_under(heading):
    defaults = {}
    for names, values, _ in rows_under("models.md", heading):
        for name, value in zip(quoted(names), quoted(values), strict=True):
            defaults[name] = float(value) if value[0].isdigit() else yaml.safe_load(value)
    return defaults


@pytest.mark.parametrize("trainable", TRAINABLES, ids=lambda each: each.name)
def test_the_tables_list_exactly_each_stage_s_settings_and_defaults(trainable):
    for stage in trainable.stages:
        listed = defaults_under("Settings of every stage") | defaults_under(
            HEADINGS[trainable.name, stage.name]
        )
        listed |= defaults_under("Pretrained encoders and decoders") if "coin_flip" in listed else {}
        assert listed == stage.settings().model_dump(mode="json")


def test_the_data_settings_are_listed_with_their_defaults():
    defaults = {}
    for trainable in TRAINABLES:
        defaults |= trainable.data_settings().model_dump(mode="json")
    assert defaults_under("Data settings") == defaults


def test_every_built_in_spec_is_listed():
    listed = {name for row in rows_under("models.md", "The built-in models") for name in quoted(row[0])}
    specs = (file.name for file in files("tcup_search_spaces").iterdir())
    assert listed == {name.removesuffix(".yaml") for name in specs if name.endswith(".yaml")}


def test_the_glossary_defines_every_metric_that_training_logs(trained):
    def defined(heading):
        return {name for row in rows_under("glossary.md", heading) for name in quoted(row[0])}

    trainers = (
        TrackerTrainer,
        SystemSupervisedTrainer,
        SystemReinforceTrainer,
        SupervisedTrainer,
        ReinforceTrainer,
    )
    terms = {name for trainer in trainers for name in trainer.logged}
    assert defined("Training") == terms | {"turns_per_second", "cpu_seconds", "policy_cpu_seconds"}
    assert defined("GDP's scores") == set(generative_policy.TRAINABLE.bounds)
    assert defined("MultiWOZ scores") == {*end_to_end.TRAINABLE.bounds, "audit_flags"}
    [trial] = tcup.status(trained["folder"])["trials"]
    assert set(trial["metrics"]) <= defined("MultiWOZ scores") | defined("Training")


@pytest.mark.parametrize(
    ("heading", "published"), [("With the gold state", PUBLISHED), ("End to end", PUBLISHED_END_TO_END)]
)
def test_the_published_scores_are_those_that_the_plots_show(heading, published):
    columns = ("bleu", "inform", "success", "combined", "avg_length", "cond_entropy", "unigrams", "trigrams")
    rows = {name: cells for name, *cells in rows_under("results.md", heading)}
    assert rows.keys() == published.keys()
    for name, cells in rows.items():
        shown = {key: float(cell.replace(",", "")) for key, cell in zip(columns, cells, strict=True) if cell}
        assert shown == pytest.approx(published[name], abs=0.051)


@pytest.mark.parametrize("page", ["models.md", "results.md"])
def test_the_commands_on_a_page_have_the_flags_that_it_gives_them(page):
    commands = typer.main.get_command(build_app()).commands
    shown = re.findall(
        r"(?:^|`)tcup (\w+) ([^`#\n]*--[^`#\n]*)", (DOCS / page).read_text("utf-8"), re.MULTILINE
    )
    assert shown
    for name, arguments in shown:
        known = {flag for option in commands[name].params for flag in option.opts}
        assert set(re.findall(r"--[a-z-]+", arguments)) <= known
