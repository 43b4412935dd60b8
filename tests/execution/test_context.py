"""What a plug-in's loop may do, and what the sweep makes of it."""

import os
import signal
import sys
import textwrap
import uuid

import pytest

import tcup
from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job

PLUGIN = """
import json, os, signal, sys, time
import tcup

class Fit(tcup.Settings):
    steps: int = 6
{fields}

def save(scores):
    return lambda folder: (folder / "scores.json").write_text(json.dumps(scores))

def steps(settings, context):
    return range(context.resume.step + 1 if context.resume else 1, settings.steps + 1)

def fit(settings, parent, context):
{body}

class Model(tcup.Trainable):
    name, objectives = "model", {objectives}
    stages = [tcup.Stage(name, Fit, fit, "fit", steps=lambda settings: settings.steps) for name in {stages}]

    def prepare(self, source, settings):
        return tcup.Data(tcup.cache_folder(), "none", "none")

    def evaluate(self, checkpoint, data, split, references=None):
        return tcup.Evaluation(json.loads((checkpoint / "scores.json").read_text()))
"""
PLAIN = """
for step in steps(settings, context):
    if not context.report(step, {"fit": step}, save({"fit": step})):
        return
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes a plug-in around the body of its stage, or over an earlier one, and gives its spec."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = f"plugin_{uuid.uuid4().hex}"

    def write(body, objectives="{'fit': 'max'}", stages="['one']", fields=""):
        code = PLUGIN.format(
            body=textwrap.indent(body, "    "), objectives=objectives, stages=stages, fields=fields
        )
        (tmp_path / f"{module}.py").write_text(code)
        sys.modules.pop(module, None)
        return {"trainable": f"{module}:Model", "tracking": False, "resources": {"launcher": "local"}}

    return write


SIGNALLED = """
{before}
try:
    for step in steps(settings, context):
        if step == 3 and not context.resume:
            os.kill(os.getpid(), signal.{name})
            time.sleep(0.01)
            {after}
        if not context.report(step, {{"fit": step}}, save({{"fit": step}})):
            return
except KeyboardInterrupt:
    {handler}
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
@pytest.mark.parametrize(
    ("before", "after", "handler"),
    [
        ("", "", "raise"),
        ("", "", "pass"),
        ("", "", "sys.exit(0)"),
        ("", "", "raise RuntimeError('stopped')"),
        ("signal.signal(signal.{name}, lambda *_: None)", "return", "raise"),
        ("signal.signal(signal.{name}, lambda *_: sys.exit(1))", "", "raise"),
    ],
)
def test_whatever_a_loop_does_with_a_signal_its_stage_goes_on_later(
    plugin, tmp_path, name, before, after, handler
):
    spec = plugin(SIGNALLED.format(name=name, before=before.format(name=name), after=after, handler=handler))
    number = getattr(signal, name)
    ours = signal.getsignal(number)
    with pytest.raises(tcup.Interrupted) as stopped:
        tcup.run_sweep(spec, out=tmp_path / "s")
    assert (stopped.value.exit_code, signal.getsignal(number)) == (128 + number, ours)
    status = tcup.status(tmp_path / "s")
    assert (status["stopped_by"], status["stages"][0]["state"]) == ("interrupt", "pending")
    assert tcup.run_sweep(spec, out=tmp_path / "s")["trials"][0]["metrics"] == {"fit": 6}


def test_a_stop_waits_for_a_checkpoint_that_the_stage_can_resume_from(plugin, run_here):
    def stop_at_once(scheduler):
        job = scheduler.next_job(slots=1)
        scheduler.stop("time_budget")
        run_job(job, scheduler.plan.worker_env(), Worker())

    spec = plugin("""
for step in steps(settings, context):
    checkpoint, state = (save({}) if step in some else None for some in ((2, 4), (1, 4)))
    if not context.report(step, {"fit": step}, checkpoint, state):
        return
""")
    [run] = run_here(spec=spec, script=stop_at_once).storage.read().stages.values()
    assert (run.state, run.reports[-1].step, run.resume_step) == ("pending", 4, 4)


@pytest.mark.parametrize("value", ["'0.5'", "{'hotel': 1}", "[1, 2]", "object()"])
def test_a_metric_that_is_no_number_fails_the_trial_with_its_name(plugin, tmp_path, value):
    spec = plugin(f"context.report(1, {{'fit': 1, 'extra': {value}}}, save({{}}))")
    with pytest.raises(tcup.TcupError, match="the metric 'extra' should be a number"):
        tcup.train(spec, out=tmp_path / "s")


def test_the_next_stage_starts_from_the_best_honest_checkpoint_in_the_objectives_direction(plugin, tmp_path):
    body = """
start = json.loads((parent / "scores.json").read_text())["fit"] if parent else 0
for step, (fit, flags) in enumerate([(9, 0), (3, 0), (1, 1), (5, 0)], 1):
    context.report(step, {"fit": start + fit, "audit_flags": flags}, save({"fit": start + fit}))
"""
    spec = plugin(body, objectives="{'fit': 'min'}", stages="['one', 'two']")
    assert tcup.train(spec, out=tmp_path / "s")["validation"] == {"fit": 3 + 3}


def test_a_stage_that_was_given_a_card_never_gets_the_cpu(plugin, run_here):
    def on_a_card_that_is_not_there(scheduler):
        job = scheduler.next_job(slots=1)
        with pytest.raises(StageFailure) as failed:
            run_job(job, scheduler.plan.worker_env(), Worker(device="cuda:99"))
        scheduler.job_finished(job.key, failed.value)

    scheduler = run_here(spec=plugin("context.device" + PLAIN), script=on_a_card_that_is_not_there)
    assert "asks for a GPU" in str(scheduler.error)
    assert [run.state for run in scheduler.view.stages.values()] == ["pending"]


def test_changed_code_stops_a_sweep_until_it_is_allowed_and_then_its_trials_say_so(plugin, tmp_path):
    def sweep(body, trials, out="s", **options):
        spec = plugin(body, fields=options.pop("fields", "")) | {"one": {"steps": {"int_uniform": [1, 99]}}}
        status = tcup.run_sweep(spec, out=tmp_path / out, trials=trials, **options)
        return [trial.get("changed_code", False) for trial in status["trials"]]

    edited = PLAIN.replace('{"fit": step}', '{"fit": -step}')
    assert sweep(PLAIN, 1) == [False]
    assert sweep("# a comment" + PLAIN, 2, fields="    verbose: bool = False") == [False, False]
    for where in ({}, {"out": "other", "reuse": [tmp_path / "s"]}):
        with pytest.raises(tcup.InputError, match=r"has changed.*--allow-changed-code"):
            sweep(edited, 3, **where)
    assert not (tmp_path / "other").exists()
    assert sweep(edited, 1, out="other", reuse=[tmp_path / "s"], allow_changed_code=True) == [True]
    assert sweep(edited, 3, allow_changed_code=True) == [False, False, True]
    assert sweep(edited, 4) == [False, False, True, True]
    with pytest.raises(tcup.InputError, match="has changed"):
        sweep(PLAIN, 5)


def test_code_that_never_gave_a_checkpoint_may_be_mended(plugin, tmp_path):
    with pytest.raises(tcup.TcupError, match="ZeroDivisionError"):
        tcup.run_sweep(plugin("1 / 0"), out=tmp_path / "s")
    [trial] = tcup.run_sweep(plugin(PLAIN), out=tmp_path / "s")["trials"]
    assert (trial["state"], "changed_code" in trial) == ("complete", False)


def test_a_worker_refuses_other_code_than_the_drivers(plugin, run_here, tmp_path):
    def script(scheduler):
        env = scheduler.plan.worker_env()
        plugin("pass" + PLAIN + "return 1")
        with pytest.raises(StageFailure, match="is not the driver's"):
            env.enter()
        assert os.getcwd() == env.folder

    assert run_here(spec=plugin(PLAIN), script=script).view.trials
