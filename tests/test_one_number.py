"""After any sequence of commands, they all give the same number for a checkpoint, and the same front."""

import itertools
import random
from pathlib import Path

import pytest
from mlflow import MlflowClient

import tcup
from tcup.spec.loading import load_spec

TRAINABLE = "toy:TRAINABLE"
COMMANDS = ("sweep", "interrupt", "resume", "revise", "fail", "retry", "pick", "sync")
REVISIONS = [
    {"rl.kl_weight": {"log_uniform": [1e-5, 1]}},
    {"floors": {"bleu": 13}},
    {"objectives": {"combined": "max", "bleu": "max"}},
    {"rl.epochs": 2},
]


class Study:
    """One user's commands on one folder. The toy's fault, if any, strikes at a stage's second step."""

    def __init__(self, toy, folder, chance, monkeypatch):
        self.toy, self.folder, self.out, self.chance = toy, folder, folder / "sweep", chance
        self.settings = {"resources.launcher": "local", "sl.epochs": 2, "rl.epochs": 3}
        self.settings["keep"] = chance.choice(["stage", "front"])
        self.trials, self.fault, self.picks = 0, None, itertools.count()
        load_spec(toy)
        monkeypatch.setattr("toy.go_wrong", self.go_wrong)

    def go_wrong(self, fault, metrics, context):
        if self.fault:
            error, self.fault = self.fault, None
            raise error
        # Half of the trials game the metric at this step.
        return metrics | {"audit_flags": int(metrics["success"] * 1000) % 2}

    def resume(self, **options):
        tcup.run_sweep(self.toy, out=self.out, trials=self.trials, overrides=self.settings, **options)

    def sweep(self, **options):
        self.trials += 2
        self.resume(**options)

    def interrupt(self):
        self.fault = KeyboardInterrupt()
        with pytest.raises(KeyboardInterrupt):
            self.sweep()

    def revise(self):
        self.settings |= self.chance.choice(REVISIONS)
        self.sweep(revise=True)

    def fail(self):
        self.fault = RuntimeError("diverged")
        self.sweep()

    def retry(self):
        self.resume(retry_failed=True)

    def sync(self):
        tcup.sync(self.out)

    def pick(self):
        front = tcup.pareto(self.out)["front"]
        picked = tcup.pick(self.out, self.folder / f"pick {next(self.picks)}", trainable=TRAINABLE)
        [point] = [each for each in front if each["knee"]]
        assert (picked["trial"], picked["step"]) == (point["trial"], point["step"])
        exported = tcup.evaluate(picked["checkpoint"], split="validation", trainable=TRAINABLE)
        for name in ("success", "bleu"):
            assert (
                picked["metrics"][name]
                == picked["validation"][name]
                == point["metrics"][name]
                == exported[name]
            )
        assert picked["test"]["success"] == tcup.evaluate(point["checkpoint"], trainable=TRAINABLE)["success"]

    def check(self):
        status, pareto = tcup.status(self.out), tcup.pareto(self.out)
        front = {point["checkpoint"]: point["metrics"] for point in status["front"]}
        assert front == {point["checkpoint"]: point["metrics"] for point in pareto["front"]}
        for checkpoint, metrics in front.items():
            scores = tcup.evaluate(checkpoint, split="validation", trainable=TRAINABLE)
            assert (scores["success"], scores["bleu"]) == (metrics["success"], metrics["bleu"])
            assert not metrics.get("audit_flags")

        client = MlflowClient(status["tracking_uri"])
        runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
        scored = [run.data for run in runs if "checkpoint" in run.data.tags]
        tagged = {
            str(Path(self.out, run.tags["checkpoint"])): run for run in scored if run.tags["pareto"] == "true"
        }
        assert tagged.keys() == front.keys() & {str(Path(self.out, run.tags["checkpoint"])) for run in scored}
        assert sum(int(run.data.tags.get("front_points", 0)) for run in runs) == len(front)
        for checkpoint, run in tagged.items():
            assert run.metrics["validation/success"] == front[checkpoint]["success"]
        by_trial = {run.data.tags["trial"]: run.data for run in runs if "state" in run.data.tags}
        for trial in status["trials"]:
            if trial["state"] == "complete":
                assert by_trial[str(trial["id"])].metrics["validation/bleu"] == trial["metrics"]["bleu"]


@pytest.mark.parametrize("seed", range(4))
def test_every_command_gives_one_number_for_a_checkpoint(toy, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    study = Study(toy, tmp_path, chance, monkeypatch)
    for command in ["sweep", *chance.sample(COMMANDS, len(COMMANDS))]:
        getattr(study, command)()
        study.check()
