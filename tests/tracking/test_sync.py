import shutil
import sqlite3
from contextlib import closing
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest

import tcup
from tcup.analysis.formats import number
from tcup.errors import InputError
from tcup.storage.lease import hold_lease
from tcup.storage.sweep import SweepStorage
from tcup.tracking.location import destination, tracking_uri
from tcup.tracking.sync import Writer, sync, update_mirror

VARIANTS = {"full": {}, "no KL": {"rl.kl_weight": 0}}
TEAM = "sqlite:///team.db"


def history(client, run, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))


def test_what_was_deleted_in_mlflow_comes_back(folder, mirrored, said):
    uri = sync(folder)["tracking_uri"]
    client, _, runs = mirrored(uri)
    client.delete_run(runs[0].info.run_id)
    sync(folder)
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]
    client.delete_experiment(runs[0].info.experiment_id)
    sync(folder)
    assert "'by hand' was deleted" in said()
    assert [run.data.metrics.get("success") for run in mirrored(uri)[2]] == [89, None]


def test_a_second_run_of_one_trial_is_removed(folder, mirrored):
    uri = sync(folder)["tracking_uri"]
    client, _, runs = mirrored(uri)
    tags = {name: value for name, value in runs[0].data.tags.items() if name != "tcup.digest"}
    client.create_run(runs[0].info.experiment_id, runs[0].info.start_time, tags)
    sync(folder)
    assert [run.info.run_id for run in mirrored(uri)[2]] == [run.info.run_id for run in runs]


def test_a_copy_elsewhere_leaves_the_mirror_where_it_is(sweep, folder, mirrored, tmp_path):
    own = sync(folder)["tracking_uri"]
    shutil.copyfile(folder / "mlflow.db", tmp_path / "other.db")
    other = f"sqlite:///{tmp_path}/other.db"
    sweep.trial(2, "complete", [(95, 2)])
    assert sync(folder, to=other)["runs"] == 3
    assert (len(mirrored(other)[2]), len(mirrored(own)[2])) == (3, 2)
    assert tracking_uri(sweep.storage) == own


def test_a_running_sweep_is_left_to_its_driver(sweep, folder):
    with hold_lease(sweep.storage.store), pytest.raises(InputError, match="is running"):
        sync(folder)


def test_a_deleted_database_is_rebuilt(folder):
    sync(folder)
    (folder / "mlflow.db").unlink()
    sync(folder)
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (5,), "two are points"


def test_a_moved_folder_keeps_its_files_and_what_the_user_added(sweep, folder, mirrored, tmp_path):
    client, _, before = mirrored(sync(folder)["tracking_uri"])
    update_mirror(sweep.storage, {"table.csv": b"variant,success\n"})
    client.set_tag(before[0].info.run_id, "verdict", "keep")
    moved = folder.rename(tmp_path / "moved")

    client, [parent], runs = mirrored(sync(moved)["tracking_uri"])
    assert [run.data.metrics for run in runs] == [run.data.metrics for run in before]
    assert runs[0].data.tags["verdict"] == "keep"
    assert client.get_experiment(parent.info.experiment_id).name == "by hand"
    assert Path(client.download_artifacts(parent.info.run_id, "table.csv")).read_text() == "variant,success\n"
    assert tracking_uri(SweepStorage.open(moved)) == f"sqlite:///{moved}/mlflow.db"
    assert not folder.exists()


def test_a_command_makes_no_mirror_for_a_sweep_that_has_none(sweep, folder):
    update_mirror(sweep.storage)
    assert tracking_uri(sweep.storage) is None and not (folder / "mlflow.db").exists()


def test_a_quick_trial_takes_three_calls_and_an_unchanged_one_none(sweep):
    class Counting:
        def __getattr__(self, name):
            calls.append(name)
            return getattr(client, name)

    state = sweep.trial(0, "complete", [(30, 8)])
    writer = Writer(sweep.storage, destination(sweep.storage), state)
    writer.write_front(state, True)
    client, writer.runs.client, calls = writer.runs.client, Counting(), []
    state = sweep.trial(1, "complete", [(5, 5), (6, 6)])
    for trial in (0, 1):
        writer.write_trial(state, trial, True)
    assert calls == ["create_run", "log_batch", "set_terminated"]


def test_only_scores_that_are_on_the_front_are_tagged_pareto(sweep, folder, mirrored):
    def shown():
        _, [parent], runs = mirrored(sync(folder)["tracking_uri"])
        tags = [(run.data.tags["pareto"], run.data.tags["front_points"]) for run in runs]
        scores = [
            (run.data.tags.get("checkpoint"), run.data.metrics.get("validation/success")) for run in runs
        ]
        return tags, scores[0], parent.data.metrics["hypervolume"]

    # Trial 0 chose (89, 6), which this one beats. Its (49, 8) and the shared (20, 9) stay on the front.
    state = sweep.trial(2, "complete", [(90, 7)])
    others = [("false", "0"), ("true", "1")]
    assert shown() == ([("false", "2"), *others], ("stages/b0/checkpoints/2", 89), 20 * 9 + 29 * 8 + 41 * 7)

    for trial in (0, 2):
        sweep.storage.set_flagged(state.chosen(state.trials[trial]), True)
    others = [("false", "0"), ("false", "0")]
    assert shown() == ([("true", "2"), *others], ("stages/b0/checkpoints/1", 49), 20 * 9 + 29 * 8)


def tagged(uri, name):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    return client.search_runs(experiments, f"tags.{name} = 'true'")


def test_after_a_sweep_a_revision_and_a_pick_the_tagged_runs_are_the_front(toy, tmp_path):
    out, local = tmp_path / "sweep", {"resources.launcher": "local"}

    def check(uri):
        shown = [
            (
                f"{out}/{run.data.tags['checkpoint']}",
                *(run.data.metrics[f"validation/{n}"] for n in ("success", "bleu")),
            )
            for run in tagged(uri, "pareto")
        ]
        front = tcup.pareto(out)["front"]
        assert sorted(shown) == sorted(
            (p["checkpoint"], p["metrics"]["success"], p["metrics"]["bleu"]) for p in front
        )
        return front

    uri = tcup.run_sweep(toy, out=out, overrides=local)["tracking_uri"]
    front = check(uri)
    assert len({point["trial"] for point in front}) < len(front)
    picked = tcup.pick(out, tmp_path / "best", point=len(front), trainable="toy:TRAINABLE")
    assert picked["metrics"] == check(uri)[-1]["metrics"]
    tcup.run_sweep(toy, out=out, trials=8, overrides=local | {"objectives": {"success": "max"}}, revise=True)
    assert len(check(uri)) == 1
    [run] = tagged(uri, "picked")
    assert (run.data.metrics["test/success"], run.data.tags["pareto"]) == (picked["test"]["success"], "false")
    assert run.data.params["sl.epochs"] == "3"


def test_a_large_sweep_with_nothing_new_is_not_compared_run_by_run(sweep, folder, mirrored, monkeypatch):
    monkeypatch.setattr("tcup.tracking.sync._LARGE", 1)
    first = sync(folder)
    with monkeypatch.context() as patch:
        patch.delattr("tcup.tracking.sync.Writer")
        assert sync(folder) == first
    client, _, runs = mirrored(first["tracking_uri"])
    client.delete_run(runs[1].info.run_id)
    assert len(mirrored(sync(folder)["tracking_uri"])[2]) == 2
    sweep.trial(2, "complete", [(95, 2)])
    assert sync(folder)["runs"] == 3


@pytest.mark.parametrize("first", ["failed", "complete"])
def test_a_stage_that_is_trained_again_shows_only_its_new_curve(first, sweep, mirrored):
    folder = sweep.storage.store.folder
    sweep.trial(0, first, [(70, 1), (80, 1), (90, 1)], error="diverged")
    client, _, [old] = mirrored(sync(folder)["tracking_uri"])
    client.set_tag(old.info.run_id, "mlflow.note.content", "try again")
    sweep.trial(0, "complete", [(31, 8), (32, 8)])

    client, [parent], [run] = mirrored(sync(folder)["tracking_uri"])
    assert history(client, run, "rl/success") == [(1, 31), (2, 32)]
    assert history(client, run, "validation/success") == history(client, run, "success") == [(2, 32)]
    assert run.data.tags["mlflow.note.content"] == "try again" and "error" not in run.data.tags
    assert parent.data.metrics["hypervolume"] == 20 * 9 + 12 * 8


def test_a_metric_that_the_user_added_does_not_cost_a_run_its_place(sweep, folder, mirrored):
    client, _, [_, old] = mirrored(sync(folder)["tracking_uri"])
    client.log_metric(old.info.run_id, "human/rating", 4)
    sweep.trial(1, "complete", [(31, 8)])
    run = mirrored(sync(folder)["tracking_uri"])[2][1]
    assert (run.info.run_id, run.data.metrics["human/rating"]) == (old.info.run_id, 4)


def test_revised_objectives_reach_the_parent_run(sweep, folder, mirrored):
    sync(folder)
    sweep.revise(objectives={"bleu": "max"})
    _, [parent], runs = mirrored(sync(folder)["tracking_uri"])
    assert (parent.data.params["objectives"], parent.data.metrics["hypervolume"]) == ('{"bleu": "max"}', 9)
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent.info.run_id}
    assert [run.data.tags["pareto"] for run in runs] == ["false", "false"]


@pytest.mark.parametrize("on_another_machine", [False, True])
def test_a_copy_of_the_folder_gets_runs_of_its_own(on_another_machine, sweep, mirrored, tmp_path):
    sweep.trial(0, "complete", [(30, 8)])
    uri = sync(sweep.storage.store.folder, to=TEAM)["tracking_uri"]
    branch = sweep.copy(tmp_path / "branch")
    if on_another_machine:
        branch.storage.store.delete("tracking.json")
    else:
        sync(tmp_path / "branch")
        assert len(mirrored(uri)[1]) == 2, "before either has a trial of its own"
    sweep.trial(1, "complete", [(40, 9)])
    branch.trial(1, "complete", [(10, 1)], settings={"rate": 5})
    for _ in range(2):
        parents = [sync(each.storage.store.folder, to=TEAM)["parent_run"] for each in (sweep, branch)]

    _, found, runs = mirrored(uri)
    shown = {
        (parents.index(tags["mlflow.parentRunId"]), params["rl.rate"], metrics["success"], tags["pareto"])
        for tags, params, metrics in ((run.data.tags, run.data.params, run.data.metrics) for run in runs)
    }
    assert (len(found), len(runs)) == (2, 4)
    assert shown == {
        (0, "0.0", 30, "false"),
        (0, "0.1", 40, "true"),
        (1, "0.0", 30, "true"),
        (1, "5", 10, "false"),
    }


def test_a_moved_folder_keeps_its_runs_in_a_shared_store(folder, tmp_path):
    before = sync(folder, to=TEAM)
    assert sync(folder.rename(tmp_path / "moved")) == before


def test_variants_hold_their_seeds_and_the_latest_comparison_even_in_a_rebuilt_mirror(
    toy, tmp_path, mirrored
):
    def ablate(**options):
        overrides = {"resources.launcher": "local", "variants": VARIANTS}
        return tcup.ablate(toy, out=tmp_path / "sweep", overrides=overrides, split="test", **options)

    def read(uri):
        client, [parent], trials = mirrored(uri)
        full, other = (client.get_run(run.data.tags["mlflow.parentRunId"]) for run in trials[:2])
        assert other.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert [run.data.tags["mlflow.parentRunId"] for run in trials] == [
            full.info.run_id,
            other.info.run_id,
        ] * 2
        assert {each.path for each in client.list_artifacts(parent.info.run_id)} > {"front.md", "ablation.md"}
        assert {run.data.tags["tcup.version"] for run in (parent, other, *trials)} == {version("tcup")}
        return other.data.metrics, trials[1].data.metrics

    result = ablate(seeds=2)
    expected = result["variants"][1]
    variant, trial = read(result["tracking_uri"])
    for name, figures in (("test/success", "metrics"), ("test/success_difference", "difference")):
        assert [variant[name + part] for part in ("", "_low", "_high")] == [
            float(number(round(expected[figures]["success"][end], 10))) for end in ("mean", "low", "high")
        ]
    assert trial["test/success"] == expected["runs"][0]["metrics"]["success"]
    assert trial["test/success"] == pytest.approx(trial["validation/success"] - 1), "as the toy scores test"

    (tmp_path / "sweep" / "mlflow.db").unlink()
    shutil.rmtree(tmp_path / "sweep" / "mlflow-artifacts")
    assert read(tcup.sync(tmp_path / "sweep")["tracking_uri"]) == (variant, trial)

    variant, _ = read(ablate(seeds=1, baseline="no KL")["tracking_uri"])
    assert (variant["seeds"], variant["test/success"]) == (1, round(trial["test/success"], 2))
    assert variant["test/success_difference"] == 0 and "test/success_low" not in variant


def test_an_interval_that_is_cut_at_a_bound_has_no_margin(toy, tmp_path, mirrored, monkeypatch):
    def ablate():
        overrides = {"resources.launcher": "local", "variants": VARIANTS}
        result = tcup.ablate(toy, out=tmp_path / "sweep", overrides=overrides, split="test", seeds=2)
        client, _, trials = mirrored(result["tracking_uri"])
        return client.get_run(trials[0].data.tags["mlflow.parentRunId"]).data.metrics

    whole = ablate()
    assert whole["test/success_margin"] == pytest.approx(
        whole["test/success_high"] - whole["test/success"], abs=0.016
    )
    most = whole["test/success"] + whole["test/success_margin"] / 2
    monkeypatch.setattr(import_module("toy").TRAINABLE, "bounds", {"success": (0, most)}, raising=False)
    cut = ablate()
    assert cut["test/success_high"] == round(most, 2) and "test/success_margin" not in cut
