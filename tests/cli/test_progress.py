import io

from rich.console import Console

from tcup.cli import progress


def test_the_live_table_shows_the_trials_and_the_front(sweep_here, monkeypatch):
    screen = Console(
        file=io.StringIO(), force_terminal=True, width=120, height=40, _environ={"TERM": "xterm"}
    )
    monkeypatch.setattr(progress, "console", lambda stderr: screen)
    snapshot = sweep_here("trials=2", listeners=[progress.progress_listener()])
    shown = screen.file.getvalue()
    assert "toy: 2 complete" in shown and "Front (validation, demo scores)" in shown
    assert f"{snapshot.front()[0].metrics['success']:.2f}" in shown
