"""Shows a running sweep: a live table on a terminal, and plain lines elsewhere."""

import time
from collections import Counter
from collections.abc import Set
from typing import Any

from rich.console import Group
from rich.live import Live

from tcup.analysis.formats import span
from tcup.cli.options import console, note, printable
from tcup.cli.tables import pairs, scores_title, state_text, table
from tcup.execution.context import Eta
from tcup.storage import pace
from tcup.storage.schema import FINISHED, StageRun
from tcup.storage.state import Listener, SweepState

_QUIET_SECONDS = 15
"""Plain lines say how far a stage is, after this long without news of it."""
_FIRST_PAUSE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 5, 15, 300
"""Between two lines of progress, in seconds. The pause grows with the sweep's age."""


def progress_listener() -> Listener:
    return LiveTable() if console(stderr=True).is_interactive else PlainLines()


def _position(run: StageRun, between: str = ", ") -> str:
    position = round(run.position or (run.reports[-1].step if run.reports else 0), 2)
    total = "" if run.last_step is None else f"/{run.last_step}"
    left = f"{between}{span(run.seconds_left)} left" if run.state == "running" and run.seconds_left else ""
    return f"{run.name} {position:g}{total}{left}"


class PlainLines:
    """A line of progress now and then, and one for each failure. A lone trial has one for each step."""

    def __init__(self, one_trial: bool = False) -> None:
        self._one_trial = one_trial
        self._seen: dict[str, tuple[int, str]] | None = None
        self._heard: dict[str, float] = {}
        self._began = time.time()
        self._summed_up: float | None = None

    def update(self, state: SweepState, changed: Set[int]) -> None:
        if self._seen is None:
            self._seen = {key: (len(run.reports), run.state) for key, run in state.stages.items()}
            config = state.config
            note(
                printable(
                    scores_title(
                        f"{config.name} on {config.data.name}",
                        config.reports_on,
                        config.data.demo,
                        config.data_share,
                    )
                )
            )
        alone = self._one_trial or len(state.trials) == 1
        for number in sorted(changed):
            for run in state.chain(state.trials[number]):
                reports, seen = self._seen.get(run.key, (0, "pending"))
                self._seen[run.key] = len(run.reports), run.state
                if not alone and run.state != "failed":
                    continue
                lines = [] if run.reused or not alone else self._steps(state, run, reports)
                if run.state != seen and run.state in FINISHED:
                    how = (
                        f": {run.error}"
                        if run.error
                        else " (reused)"
                        if run.reused
                        else f" in {span(run.seconds)}"
                    )
                    lines.append(f"{run.name} {run.state}{how}")
                now = time.monotonic()
                quiet = run.state == "running" and now - self._heard.setdefault(run.key, now) > _QUIET_SECONDS
                if quiet and not lines and run.position and run.position % 1:
                    lines.append(_position(run))
                for line in lines:
                    self._heard[run.key] = now
                    note(printable(f"{time.strftime('%H:%M:%S')} trial {number} {line}"))
        pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.time() - self._began) / 20))
        due = self._summed_up + pause if self._summed_up else self._began + _FIRST_PAUSE
        if not alone and time.time() >= due:
            self._sum_up(state, running=True)

    def _sum_up(self, state: SweepState, running: bool) -> None:
        self._summed_up, config, front = time.time(), state.config, state.front()
        parts = [pace.counts(state)]
        if front:
            best = {
                name: (max if way == "max" else min)(each.metrics[name] for each in front)
                for name, way in config.objectives.items()
            }
            marks = ["demo"] * config.data.demo + ["not feasible"] * bool(state.archive().violation(front[0]))
            parts.append(f"best {pairs(best)}" + (f" ({', '.join(marks)})" if marks else ""))
        if running:
            parts += [
                _position(run)
                for run in state.stages.values()
                if run.state == "running" and (run.seconds_left or 0) > _SHORTEST_PAUSE
            ][:1]
            left = pace.seconds_left(state, state.seconds, self._began)
            parts += [] if not left else [f"about {span(left)} left in all"]
        note(printable(f"{time.strftime('%H:%M:%S')} {'; '.join(parts)}"))

    def _steps(self, state: SweepState, run: StageRun, start: int) -> list[str]:
        config = state.config
        names = [*config.objectives, config.select(run.name)]
        total = "" if run.last_step is None else f"/{run.last_step}"
        mark = "  (demo)" if config.data.demo else ""
        lines = []
        for report in run.reports[start:]:
            scores = {name: report.metrics[name] for name in names if name in report.metrics}
            lines.append(f"{run.name} {report.step}{total}  {pairs(scores)}{mark}")
        return lines

    def close(self, state: SweepState) -> None:
        if len(state.trials) > 1 and not self._one_trial:
            self._sum_up(state, running=False)


class LiveTable:
    """The newest trials and the front. It is drawn on Rich's thread, off the driver's loop."""

    def __init__(self) -> None:
        self._state: SweepState | None = None
        self._eta = Eta()
        self._console = console(stderr=True)
        self._live = Live(
            console=self._console,
            get_renderable=self._draw,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
        )

    def update(self, state: SweepState, changed: Set[int]) -> None:
        self._state = state
        self._live.start()

    def close(self, state: SweepState) -> None:
        self._live.stop()

    def _draw(self) -> Group:
        state = self._state
        if state is None:
            return Group()
        config, room = state.config, max(3, (self._console.height - 10) // 2)
        trials = sorted(state.trials.values(), key=lambda trial: (state.status(trial) == "running", trial.id))
        # One member of a pack says how far all of them are.
        running = sorted(
            (r for r in state.stages.values() if r.state == "running"), key=lambda r: r.position or 0
        )
        furthest = {run.pack or run.key: run for run in running}
        rows: list[list[Any]] = []
        for trial in trials[-room:]:
            run, chosen = state.current(trial), state.chosen(trial)
            moving = furthest.get(run.pack or run.key, run) if run.state == "running" else run
            latest = run.reports[-1].metrics if run.reports else {}
            metrics = chosen.metrics if chosen and run.state in FINISHED else latest
            status = state_text(run.state, "" if run.state == "complete" else _position(moving, "\n"))
            about = run.error or trial.variant or pairs(trial.params)
            rows.append([trial.id, status, *(metrics.get(name) for name in config.objectives), about])
        counts = Counter(map(state.status, trials))
        summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "starting"
        done = sum(counts[status] for status in FINISHED)
        if done and (left := self._eta.seconds_left(done, max(len(trials), config.spec.get("trials") or 0))):
            summary += f"; about {span(left)} left"
        # Parameters wrap, so older trials make room for them.
        columns = ["trial", "state", *config.objectives, "parameters"]
        while True:
            listed = table(f"{config.name}: {summary}", columns, sorted(rows, key=lambda row: row[0]))
            height = len(self._console.render_lines(listed, self._console.options.reset_height()))
            if len(rows) <= 1 or height <= self._console.height - room - 6:
                break
            del rows[0]
        front = state.front()
        points = (
            [each.trial, f"{each.name} {each.step}", *(each.metrics[name] for name in config.objectives)]
            for each in front[:: len(front) // (room + 1) + 1]
        )
        title = scores_title("Front", config.reports_on, config.data.demo, config.data_share)
        return Group(listed, "", table(title, ["trial", "step", *config.objectives], points))
