import os
import subprocess
import sys

import pytest

import tcup
from tcup.protocol.digests import source_files
from tcup.protocol.source import modules_digest, trainable_digest
from tcup.spec.loading import load_spec
from tcup.spec.plugins import find_trainable, stored_trainable

EDITS = [
    ("    rate: float = 0.1\n", '    rate: float = 0.1\n    verbose: bool = False\n    """New."""\n', False),
    (
        "def fit(settings, parent, context):\n",
        'def fit(settings,\n parent, context):  # A\n    """B."""\n',
        False,
    ),
    ("What the stage takes.", "Other words.", False),
    ('report(1, {"fit": 1})', 'report(1, {"fit": 2})', True),
    ('Evaluation({"fit": 1})', 'Evaluation({"fit": 2})', True),
    ('select="fit"', 'select="other"', True),
    ("    rate: float = 0.1\n", "    rate: float = 0.1\n\n    def twice(self):\n        return 2\n", True),
]


def score(trainable):
    return trainable.evaluate(None, None, "test").metrics["fit"]


@pytest.mark.parametrize(("old", "new", "counts"), EDITS)
def test_only_an_edit_that_can_change_a_result_counts(project, plugin_text, old, new, counts):
    before = trainable_digest(load_spec(project(plugin=plugin_text)).method)
    after = trainable_digest(load_spec(project(plugin=plugin_text.replace(old, new))).method)
    assert (before != after) == counts


def notebook(text):
    cells = {"__name__": "__main__"}
    exec(text, cells)
    return cells["Plugin"]()


@pytest.mark.parametrize(("old", "new", "counts"), EDITS)
def test_so_it_is_in_a_notebook(plugin_text, old, new, counts):
    before, after = (
        trainable_digest(notebook(text)) for text in (plugin_text, plugin_text.replace(old, new))
    )
    assert (before != after) == counts


def test_a_notebooks_globals_count_only_where_they_are_used(plugin_text):
    text = plugin_text.replace('{"fit": 1}', "scores()") + "def scores(): return [BONUS for _ in 'a']\n"
    endings = ("BONUS, trials = 1, 1", "BONUS, trials = 1, 2", "BONUS, trials = 2, 1")
    first, same, other = (trainable_digest(notebook(text + ending)) for ending in endings)
    assert first == same != other


def test_a_lazy_import_counts_and_so_do_the_fields_of_other_classes(project, plugin_text):
    plugin = plugin_text + "def later():\n    import helper\n"
    helpers = [f"class Sizes(dict):\n    width: int = {width}\n" for width in (1, 2)]
    assert (
        len({trainable_digest(load_spec(project(plugin=plugin, helper=each)).method) for each in helpers})
        == 2
    )


def test_so_does_a_module_in_the_working_folder(project, plugin_text, monkeypatch):
    file, digests = project(plugin=plugin_text + "def later():\n    import helper\n"), set()
    for score in (1, 2):
        monkeypatch.chdir(project("work", helper=f"SCORE = {score}").parent)
        digests.add(trainable_digest(load_spec(file).method))
    assert len(digests) == 2


def test_a_built_in_trainable_covers_the_models_and_not_the_sweep_side():
    files = source_files([type(find_trainable("tcup")).__module__], widely=True)
    assert {"tcup.latent.reinforce", "tcup.nets.training", "tcup.scoring.bleu"} <= files.keys()
    assert not [name for name in files if name.startswith(("tcup.spec", "tcup.storage", "tcup.gdp"))]


def test_the_digest_is_the_same_in_another_process_and_folder(project, plugin_text):
    here = [load_spec(project("a", plugin=plugin_text)).method, notebook(plugin_text), find_trainable("gdp")]
    script = plugin_text + (
        "from tcup.protocol.source import trainable_digest\n"
        "from tcup.spec.plugins import find_trainable as find\n"
        "print(*map(trainable_digest, [find('plugin:Plugin'), Plugin(), find('gdp')]))"
    )
    folder = project("b", plugin=plugin_text).parent
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    assert printed.split() == list(map(trainable_digest, here))


def test_the_digest_of_modules_is_the_one_that_releases_stored(project, plugin_text):
    load_spec(project(plugin=plugin_text + "import helper\n", helper='"""Words."""\nA = 1\n'))
    assert modules_digest(["plugin"]) == "7b47e2d6019f75de"


def test_two_projects_may_have_modules_of_one_name(project, plugin_text, monkeypatch):
    text = "import helper\n" + plugin_text.replace('{"fit": 1}', '{"fit": helper.SCORE}')
    files = [project(f"p{n}", plugin=text, helper=f"SCORE = {n}") for n in (1, 2)]
    files.append(project("p3", other=text, helper="SCORE = 3"))
    specs = [load_spec(file) for file in files]
    assert [score(spec.method) for spec in specs * 2] == [1, 2, 3, 1, 2, 3]
    with pytest.raises(tcup.InputError, match="two modules called 'plugin'"):
        stored_trainable("plugin:Plugin", None, "a sweep", "plugin:Plugin")
    monkeypatch.chdir(files[0].parent)
    assert score(stored_trainable("plugin:Plugin", None, "a sweep", "plugin:Plugin")) == 1


def test_a_plugin_that_still_has_evaluate_with_is_told_how_to_upgrade(project, plugin_text):
    with pytest.raises(tcup.InputError, match="move its code to evaluate"):
        load_spec(project(plugin=plugin_text + "    def evaluate_with(self, inputs): ...\n"))


def test_a_namesake_on_pythons_own_path_is_refused(project, plugin_text):
    sys.path.insert(0, str(project("first", plugin=plugin_text).parent))
    with pytest.raises(tcup.InputError, match=r"finds the module 'plugin' at .*first"):
        load_spec(project("second", plugin=plugin_text + "A = 1"))


@pytest.mark.parametrize("imported_by_the_user", [False, True])
def test_an_edit_takes_effect_with_the_next_spec(project, plugin_text, monkeypatch, imported_by_the_user):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    text = "import helper\n" + plugin_text.replace('{"fit": 1}', '{"fit": helper.SCORE}')
    file = project(plugin=text, helper="SCORE = 1")
    helper = file.with_name("helper.py")
    if imported_by_the_user:
        sys.path.insert(0, str(file.parent))
        __import__("plugin")
    running = None if imported_by_the_user else load_spec(file)
    written = helper.stat().st_mtime
    helper.write_text("SCORE = 2")
    os.utime(helper, (written, written))
    assert running is None or score(running.method) == 1
    assert score(load_spec(file).method) == 2
