import codecs
import json
import subprocess
import sys

import pytest

from tcup.errors import InputError
from tcup.spec.loading import built_in_spaces, load_spec
from tcup.spec.spec import Spec


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trails=3", "trails: unknown key .did you mean 'trials'"),
        ("rl.kl_wieght=1", "rl.kl_wieght: unknown key .did you mean 'kl_weight'"),
        ("sl.latent.categorical.clases=3", "sl.latent.clases: unknown key .did you mean 'classes'"),
        ("sl.latent=gausian", "no branch 'gausian' .did you mean 'gaussian'"),
        ("resources.gpu=1", "resources.gpu: unknown key .did you mean 'gpus'"),
        ("resources.rl.cpus=0", "resources.rl.cpus: should be greater than 0"),
        ("resources.workers=2", "'sl' runs on one worker only"),
        ("data.dialogs=3", "data.dialogs: unknown key .did you mean 'dialogues'"),
        ("rl.kl_weight={loguniform: [1, 2]}", "did you mean 'log_uniform'"),
        ("rl.kl_weight={log_uniform: [0, 1]}", "rl.kl_weight: .* must lie above 0"),
        ("rl.kl_weight={uniform: [2, 1]}", "rl.kl_weight: the range is empty"),
        ("rl.kl_weight={uniform: [1]}", "needs two numbers"),
        ("rl.kl_weight={choice: []}", "at least one value"),
        ("rl.kl_weight.choice=[1]", "unknown key beside log_uniform"),
        pytest.param(f"rl.kl_weight={{choice: {list(range(257))}}}", "limit of 256", id="many choices"),
        ("rl.kl_weight.default=5", "the default 5 is outside"),
        ("rl.kl_weight.defualt=5", "did you mean 'default'"),
        ("rl.replay_fraction={uniform: [0, 1.5]}", "rl.replay_fraction: should be less than or equal to 1"),
        ("rl.epochs={uniform: [1, 5]}", "rl.epochs: should be a valid integer"),
        ("sl.latent.classes={choice: [3, 1]}", "sl.latent.classes: should be greater than or equal to 2"),
        ("rl.epochs.more=1", "no 'more' inside 4"),
        ("rl=3", "rl: should be a valid dictionary"),
        ("objectives={success: up}", "objectives.success: should be 'max' or 'min'"),
        ("floors={blue: 12}", "floors.blue: not an objective .did you mean 'bleu'"),
        ("sampler=grid", "rl.kl_weight: the grid sampler needs"),
        ("time_budget=soon", "time_budget: should be seconds, or a span"),
        ("early_stopping=perhaps", "early_stopping: should be a valid boolean"),
        ("start=[{rl.epochs: 0}]", r"start\[0\]: rl.epochs"),
        ("variants={a: {until: ls}}", "variants.a: until: no stage 'ls'"),
        ("variants={a: {trials: 3}}", "variants.a: trials: not in a stage"),
        ("baseline=a", "baseline: no variant 'a'"),
        ("trainable=", "trainable: is required"),
        ("trainable=tcpu", "did you mean 'tcup'"),
        ("trainable=toy:Gaussian", "not a tcup.Trainable"),
        ("trainable=toy:MISSING", "cannot load the trainable"),
    ],
)
def test_a_mistake_is_named_with_its_file_key_and_cause(toy, override, message):
    with pytest.raises(InputError, match=f"toy.yaml: .*{message}"):
        load_spec(toy, [override])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        lambda text: text.replace("rl:\n  epochs: 4", "rl.epochs: 4\nrl:").encode(),
        lambda text: f"---\n{text}floors:\n...\n".replace(": max", ": Maximize").encode(),
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(toy, tmp_path, save):
    expected = load_spec(toy).document()
    (tmp_path / "saved.yaml").write_bytes(save(toy.read_text()))
    assert load_spec(tmp_path / "saved.yaml").document() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("- a", "not a mapping"),
        ("#" * 300_000, "larger than the limit"),
        ("trainabel: tcup", "trainabel: unknown key .did you mean 'trainable'"),
    ],
    ids=len,
)
def test_a_file_that_is_no_spec_is_refused(tmp_path, content, cause):
    (tmp_path / "odd.yaml").write_text(content)
    with pytest.raises(InputError, match=f"odd.yaml: .*{cause}"):
        load_spec(tmp_path / "odd.yaml")


def test_spans_and_switches_may_be_written_in_short(toy):
    spec = load_spec(toy, ["time_budget=1h30m", "time_limit=90", "sampler=NSGA-II", "tracking=off"])
    assert (spec.time_budget, spec.time_limit, spec.sampler) == (5400, 90, "nsga2")
    assert not spec.tracking.enabled


def test_a_stage_can_have_resources_of_its_own(toy):
    found = load_spec(toy, ["resources={cpus: 2, rl: {gpus: 0.25}}"]).stage_resources()
    assert [(each.cpus, each.gpus, each.on_train) for each in found.values()] == [
        (2, 0, False),
        (2, 0.25, True),
    ]


def test_the_stored_form_reads_back_and_holds_no_credentials(toy):
    spec = load_spec(toy, ["tracking=https://ann:hunter2@example.org", "early_stopping=true"])
    stored = json.dumps(spec.document())
    assert "hunter2" not in stored
    assert Spec.from_document(json.loads(stored), "toy").document() == spec.document()
    assert "hunter2" in spec.changed({"trials": 2}).tracking.uri


def test_every_built_in_space_is_checked_without_a_heavy_import():
    script = (
        "import sys; from tcup.spec.loading import *; import tcup.sweeps, tcup.analysis.evaluate\n"
        "for name in built_in_spaces(): load_spec(name)\n"
        "print(*{'torch', 'ray', 'optuna', 'mlflow', 'pyarrow'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "demo" in built_in_spaces()
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr


def test_fixing_a_branch_is_refused_only_where_a_variant_of_another_would_run():
    assert load_spec("multiwoz-cpu", ["sl.latent=gaussian"]).changed({"trials": 3}).functions() == {}
    with pytest.raises(InputError, match=r"variants\.categorical: sl\.latent: no branch"):
        load_spec("multiwoz-cpu", ["sl.latent=gaussian", "seeds=2"])


@pytest.mark.parametrize(
    "written",
    ["{min: 2, max: 5}", "{values: [2, 3]}", "range(2, 6)", "tune.choice([2, 3])", "2,3", "[2, 3]", object()],
    ids=lambda written: written if isinstance(written, str) else "an object",
)
def test_another_tools_range_is_refused_with_tcups_kinds_of_range(toy, written):
    with pytest.raises(InputError, match=r"rl\.epochs: .*\{choice: .*\{log_uniform: .*\{int_uniform: "):
        load_spec(toy, [f"rl.epochs={written}"] if isinstance(written, str) else {"rl.epochs": written})


@pytest.mark.parametrize("override", ["trials=2,3", "rl.epochs=many"])
def test_no_range_is_offered_for_what_is_none(toy, override):
    with pytest.raises(InputError) as refusal:
        load_spec(toy, [override])
    assert "uniform" not in str(refusal.value)


GRID = {"sampler": "grid", "rl.kl_weight": 0, "rl.replay_fraction": 0, "sl.latent": {"kind": "gaussian"}}
WIDE = {"int_uniform": [1, 10_000]}
LOOP = {}
LOOP["a"] = LOOP


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (GRID | dict.fromkeys(("sl.epochs", "rl.epochs", "rl.fits"), WIDE), "1,000,000,000,000 points"),
        (GRID | {"rl.fits": WIDE, "seeds": 11}, "10,000 points of the grid over 11 seeds"),
        ({"variants": {str(n): {} for n in range(11)}, "seeds": 10_000}, "11 variants over 10,000 seeds"),
        ({"rl" + ".a" * 999: 1}, "a key of 1,000 parts"),
        ({"start": [{"rl" + ".a" * 999: 1}]}, "a key of 1,000 parts"),
        ({"variants.a": {"rl": {"a." * 999 + "a": 1}}}, "a key of 1,001 parts"),
        ({"rl": LOOP}, "32 levels"),
        ({"rl.fits": {"choice": range(10**12)}}, "limit of 50,000 values"),
        ({"rl.fits": {"int_uniform": [1, 10**20]}}, r"limit of 2\*\*53"),
        ({"rl.pause": {"uniform": [1, 10**400]}}, "needs two numbers"),
        ({f"rl.a{n}": {"choice": range(256)} for n in range(5)}, "limit of 1,024 in all"),
        ({f"rl.a{n}": {"choice": [1]} for n in range(257)}, "limit of 256 ranges"),
        ({"floors.bleu": float("nan")}, "floors.bleu: "),
        ({"time_limit": float("inf")}, "time_limit: "),
    ],
)
def test_past_a_limit_comes_a_refusal(toy, overrides, message):
    with pytest.raises(InputError, match=message):
        load_spec(toy, overrides)


def test_a_mapping_replaces_an_option_but_not_a_section(toy):
    spec = load_spec(toy, ["objectives={combined: max}", "rl={pause: 2}"])
    assert spec.objectives == {"combined": "max"}
    assert spec.space["rl"] == load_spec(toy).space["rl"] | {"pause": 2}
    assert load_spec(toy, ["rl={}"]).space["rl"] == {}
