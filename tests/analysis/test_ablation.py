import csv
import json

import pytest
from scipy import stats

import tcup
from tcup.analysis.plots import comparison_figures

SPEC = {
    "trainable": "quiz:QUIZ",
    "seeds": 3,
    "tracking": False,
    "baseline": "full",
    "sl": {"resamples": False, "luck": 8},
    "rl": {"resamples": False, "luck": 8, "script": [[80, 15], [70, 16]]},
    "variants": {
        "sl": {"until": "sl"},
        "full": {},
        "=gamed | [b]": {"rl.script": [[90, 1]]},
        "broken": {"rl.fails": True},
    },
}


@pytest.fixture
def folder(trained):
    return trained(SPEC)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of an ablation's time here, and two tests below do draw."""
    monkeypatch.setattr("tcup.ablation.picture", lambda figure, kind: b"")


def by_name(result):
    return {variant["name"]: variant for variant in result["variants"]}


def test_intervals_and_paired_differences_agree_with_scipy(folder, undrawn):
    variants = by_name(tcup.ablate(SPEC, out=folder))
    assert list(variants) == list(SPEC["variants"])
    sl, full = ([run["metrics"]["success"] for run in variants[name]["runs"]] for name in ("sl", "full"))
    assert variants["full"]["seeds"] == [0, 1, 2]
    assert variants["full"]["metrics"]["bleu"]["mean"] == 15  # The step with the best combined score.
    found = variants["full"]["metrics"]["success"]
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_1samp(full, 0).confidence_interval())
    found = variants["sl"]["difference"]["success"]
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_rel(sl, full).confidence_interval())
    assert variants["full"]["difference"] is None
    assert variants["full"]["metrics"]["success"]["std"] == pytest.approx(stats.tstd(full))
    text = (folder / "ablation.md").read_text()
    assert f"| full | 3 |  |  | {stats.tmean(full):.2f} ± {stats.tstd(full):.2f} |" in text
    assert (
        "| variant | seeds | failed seeds | flagged seeds | success (validation) | bleu (validation) |"
        in text
    )


def test_two_seeds_stay_within_the_bounds_and_say_how_little_they_tell(folder, undrawn, quiz, monkeypatch):
    assert tcup.ablate(SPEC, out=folder)["warnings"] == []
    monkeypatch.setattr(quiz.QUIZ, "bounds", {"success": (40, 90)})
    result = tcup.ablate(SPEC, out=folder, seeds=2)
    found = by_name(result)["full"]["metrics"]["success"]
    assert 40 <= found["low"] < found["mean"] < found["high"] == 90
    difference = by_name(result)["sl"]["difference"]["success"]
    assert -50 == difference["low"] < difference["high"] <= 50
    assert "Two seeds" in result["warnings"][0]
    for name in ("ablation.md", "ablation.tex"):
        text = (folder / name).read_text()
        assert text.count("Two seeds") == 2 and ", 90.00]" in text.replace("\\", "")
    assert all("Two seeds" in figure.caption for figure in comparison_figures(result))


def test_what_is_missing_or_flagged_is_said(folder, undrawn):
    variants = by_name(tcup.ablate(SPEC, out=folder))
    assert [variant["flagged"] for variant in variants.values()] == [0, 0, 3, 0]
    assert (
        variants["sl"]["metrics"]["style"]
        == variants["sl"]["difference"]["style"]
        == dict.fromkeys(["mean", "low", "high", "std"])
    )
    assert variants["broken"]["seeds"] == []
    assert [run["reason"][:16] for run in variants["broken"]["missing"]] == ["rl: RuntimeError"] * 3
    assert variants["sl"]["cost"] == {"parameters": 2}
    text = (folder / "ablation.md").read_text()
    assert "| broken | 0 | 0, 1, 2 |  |" in text and "| 3 |  | 0, 1, 2 |" in text


def test_a_run_stands_for_its_best_step_that_the_audit_does_not_flag(trained, undrawn, quiz):
    spec = SPEC | {"seeds": 1, "variants": {"full": {"rl.script": [[70, 15], [99, 1]]}}}
    folder = trained(spec)
    on_test = tcup.ablate(spec, out=folder, split="test")
    [run] = on_test["variants"][0]["runs"]
    assert (run["metrics"]["bleu"], run["flags"], on_test["problems"]) == (15, [], [])
    assert [split for _, split in quiz.QUIZ.evaluated] == ["validation", "validation", "test"]
    assert tcup.status(folder)["trials"][0]["metrics"]["success"] == run["metrics"]["success"] + 1
    assert tcup.ablate(spec, out=folder, split="test") == on_test


def test_each_run_is_scored_once_for_each_set_of_references(folder, undrawn, quiz, tmp_path):
    first = tcup.ablate(SPEC, out=folder)
    assert tcup.ablate(SPEC, out=folder) == first
    one = by_name(tcup.ablate(SPEC, out=folder, seeds=1, baseline="sl"))["full"]
    assert (one["seeds"], one["difference"]["bleu"]) == (
        [0],
        {"mean": -5, "low": None, "high": None, "std": None},
    )
    assert [split for _, split in quiz.QUIZ.evaluated] == ["validation"] * 9

    for bonus in (1, 2):
        (tmp_path / "references").write_text(str(bonus))
        result = tcup.ablate(SPEC, out=folder, seeds=1, references=tmp_path / "references")
        assert by_name(result)["full"]["metrics"]["bleu"]["mean"] == 15 + bonus


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "ful"}, "did you mean 'full'"),
        ({"references": "nowhere"}, "nowhere"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_bad_input_is_refused_before_training(tmp_path, options, message):
    with pytest.raises(tcup.InputError, match=message):
        tcup.ablate(SPEC, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_puts_tables_and_plots_on_the_parent_run(folder, invoke, tmp_path):
    import mlflow

    (tmp_path / "spec.yaml").write_text(json.dumps(SPEC | {"tracking": True}))
    done = invoke("ablate", tmp_path / "spec.yaml", "--out", folder)
    assert done.exit_code == 1  # One variant fails, and one is flagged.
    assert "=gamed | [b]" in done.stdout and "15.00 ± 0.00" in done.stdout and "…" not in done.stdout
    with (folder / "ablation.csv").open(newline="") as file:
        rows = [(row["variant"], row["bleu_difference"]) for row in csv.DictReader(file)]
    assert rows == [("sl", "5.0"), ("full", ""), ("'=gamed | [b]", "-14.0"), ("broken", "")]

    client = mlflow.MlflowClient(tcup.status(folder)["tracking_uri"])
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert len([run for run in runs if "tcup.point" not in run.data.tags]) == 1 + 4 + 12
    files = {each.path for each in client.list_artifacts(parent.info.run_id)}
    assert files == {"ablation.tex", "ablation.pdf", "differences.png", "differences.pdf"} | {
        f"{name}.{kind}" for name in ("ablation", "front") for kind in ("md", "csv", "png")
    }


def test_a_grid_becomes_heat_maps(trained):
    grid = {
        "replay_fraction": {"choice": [0.5, 0, 1]},
        "kl_weight": {"choice": [0, 0.1]},
        "note": {"choice": ["a", "b"]},
    }
    spec = SPEC | {
        "variants": {},
        "baseline": None,
        "sampler": "grid",
        "seeds": 1,
        "rl": grid | {"resamples": False},
    }
    folder = trained(spec)
    result = tcup.ablate(spec, out=folder)
    assert result["grid"] and (folder / "sensitivity.png").read_bytes().startswith(b"\x89PNG")
    for variant in result["variants"]:
        means, params = variant["metrics"], variant["params"]
        assert means["success"]["mean"] == 50 + 20 * params["rl.replay_fraction"]
        assert means["bleu"]["mean"] == pytest.approx(20 + 10 * params["rl.kl_weight"])
    assert len(result["variants"]) == 12
