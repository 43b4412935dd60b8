import json
from pathlib import Path

import pytest

import tcup
from tcup.search.searcher import Searcher
from tcup.spec.loading import load_spec
from tcup.storage.opening import describe
from tcup.storage.schema import Report, StageRun, Trial
from tcup.storage.state import SweepState

METRICS = ("success", "bleu", "audit_flags")


class Bench:
    """A search of the toy's space whose results come from a formula, with no folder and no training."""

    def __init__(self, toy, *overrides, others=(), corpus="0"):
        self.spec = load_spec(toy, overrides)
        self.state = SweepState(describe(self.spec, tcup.Data(Path(), corpus, "none"), None), {}, {})
        self.state.stages["aa"] = StageRun(key="aa", name="sl", state="complete")
        self.search = Searcher(self.spec, self.state, others)
        self._taken = set()

    def ask(self, count):
        trials = []
        for number in range(len(self.state.trials), len(self.state.trials) + count):
            found, _ = self.search.ask(number, lambda each: json.dumps(each.params) not in self._taken)
            self._taken.add(json.dumps(found.params))
            trials.append(self.add(found))
        return trials

    def add(self, configuration):
        number = len(self.state.trials)
        settings = {name: each.stored() for name, each in configuration.settings.items()}
        key = f"{number:04x}"
        trial = Trial(id=number, params=configuration.params, settings=settings, stages=["aa", key], seed=0)
        self.state.trials[number], self.state.stages[key] = trial, StageRun(key=key, name="rl")
        return trial

    def finish(self, trial, scores, state="complete", last_step=None):
        reports = [
            Report(step=step, metrics=dict(zip(METRICS, values, strict=False)), time=0, seconds=0)
            for step, values in enumerate(scores, 1)
        ]
        key = trial.stages[-1]
        kept = [report.step for report in reports]
        self.state.stages[key] = StageRun(
            key=key, name="rl", state=state, reports=reports, kept=kept, last_step=last_step
        )
        self.search.tell(trial)

    def run(self, outcome, rounds, size):
        """`outcome` takes a trial's RL settings, and gives the arguments of `finish`."""
        for _ in range(rounds):
            for trial in self.ask(size):
                self.finish(trial, *outcome(trial.settings["rl"]))
        return [trial.settings["rl"] for trial in self.state.trials.values()]


@pytest.fixture
def bench(toy):
    return lambda *overrides, **options: Bench(toy, *overrides, **options)
