import dataclasses
import io

from rich.console import Console

import tcup
from tcup.cli import progress
from tcup.execution import context
from tcup.storage.sweep import SweepStorage


def test_the_live_table_shows_the_trials_and_the_front(sweep_here, monkeypatch):
    screen = Console(
        file=io.StringIO(), force_terminal=True, width=120, height=40, _environ={"TERM": "xterm"}
    )
    monkeypatch.setattr(progress, "console", lambda stderr: screen)
    state = sweep_here("trials=2", listeners=[progress.progress_listener()])
    shown = screen.file.getvalue()
    assert "toy: 2 complete" in shown and "Front (validation, demo scores)" in shown
    assert f"{state.front()[0].metrics['success']:.2f}" in shown


def running(state, **changes):
    key = state.trials[0].stages[-1]
    run = state.stages[key].changed(state="running", **changes)
    return dataclasses.replace(state, stages={**state.stages, key: run})


def test_a_narrow_table_cuts_no_parameter_short_and_shows_the_time_left(sweep_here, monkeypatch):
    screen = Console(file=io.StringIO(), width=80, height=24)
    monkeypatch.setattr(progress, "console", lambda stderr: screen)
    live = progress.LiveTable()
    live._state = running(sweep_here("trials=9"), position=2.25, seconds_left=600)
    screen.print(live._draw())
    shown = screen.file.getvalue()
    assert all(part in shown for part in ("rl 2.25/4", "10 min left", "rl.replay_fraction=0.3"))
    assert "…" not in shown and shown.count("\n") <= 24


def test_plain_lines_show_movement_within_a_long_step(sweep_here, monkeypatch, capsys):
    state, lines = sweep_here("trials=1"), progress.PlainLines()
    lines.update(running(state, position=0.25, seconds_left=50), {0})
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    lines.update(running(state, position=0.5, seconds_left=40), {0})
    assert capsys.readouterr().err.splitlines()[1][9:] == "trial 0 rl 0.5/4, 40 s left"


def test_a_stage_says_how_far_it_is_within_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "_PROGRESS_SECONDS", 0)
    written, write = [], SweepStorage.write_stage
    monkeypatch.setattr(
        SweepStorage, "write_stage", lambda storage, run: (written.append(run), write(storage, run))
    )
    tcup.train("demo", out=tmp_path, until="sl", overrides={"data.demo_dialogues": 60, "sl.epochs": 1})
    within = [run for run in written if run.position and run.position < 1]
    assert len(within) > 2 and within[0].position < within[1].position
    assert within[0].seconds_left is None and within[1].seconds_left > 0


def test_the_log_of_a_sweep_has_its_progress_and_its_failures_but_not_every_step(
    sweep_here, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "_LONGEST_PAUSE", 0)
    monkeypatch.setattr(progress, "_FIRST_PAUSE", 0)
    state = sweep_here("trials=4", "start=[{rl.fault: raise}]", listeners=[progress.PlainLines()])
    lines = [line[9:] for line in capsys.readouterr().err.splitlines()]
    best = max(each.metrics["success"] for each in state.front())
    assert lines[-1].startswith(f"4 of 4 trials finished (1 failed); best success={best:.2f}  bleu=")
    assert any(line.startswith("2 of 4") and line.endswith(" s left in all") for line in lines)
    assert [line for line in lines if line.startswith(("trial 1", "trial 2"))] == [
        f"trial 1 rl failed: {state.stages[state.trials[1].stages[-1]].error}"
    ]
