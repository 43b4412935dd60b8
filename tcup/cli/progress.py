"""Shows a running sweep: a live table on a terminal, and plain lines elsewhere."""

import time
from collections import Counter
from collections.abc import Set

from rich.console import Group
from rich.live import Live

from tcup.cli.output import console, note, printable
from tcup.cli.tables import pairs, scores_title, span, state_text, table
from tcup.record.entries import FINISHED, StageRun
from tcup.record.listener import Listener
from tcup.record.snapshot import Snapshot


def progress_listener() -> Listener:
    return LiveTable() if console(stderr=True).is_interactive else PlainLines()


def _position(run: StageRun) -> str:
    step = run.reports[-1].step if run.reports else 0
    return f"{run.name} {step}" + ("" if run.last_step is None else f"/{run.last_step}")


class PlainLines:
    """A line for each step, and one when a stage ends."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str]] | None = None

    def update(self, snapshot: Snapshot, changed: Set[int]) -> None:
        if self._seen is None:
            self._seen = {key: (len(run.reports), run.state) for key, run in snapshot.stages.items()}
            header = snapshot.header
            note(
                printable(
                    scores_title(f"{header.name} on {header.data.name}", header.reports_on, header.data.demo)
                )
            )
        for number in sorted(changed):
            for run in snapshot.chain(snapshot.trials[number]):
                reports, state = self._seen.get(run.key, (0, "pending"))
                self._seen[run.key] = len(run.reports), run.state
                lines = [] if run.reused else self._steps(snapshot, run, reports)
                if run.state != state and run.state in FINISHED:
                    how = (
                        f": {run.error}"
                        if run.error
                        else " (reused)"
                        if run.reused
                        else f" in {span(run.seconds)}"
                    )
                    lines.append(f"{run.name} {run.state}{how}")
                for line in lines:
                    note(printable(f"{time.strftime('%H:%M:%S')} trial {number} {line}"))

    def _steps(self, snapshot: Snapshot, run: StageRun, start: int) -> list[str]:
        header = snapshot.header
        names = [*header.objectives, header.select(run.name)]
        total = "" if run.last_step is None else f"/{run.last_step}"
        mark = "  (demo)" if header.data.demo else ""
        lines = []
        for report in run.reports[start:]:
            scores = {name: report.metrics[name] for name in names if name in report.metrics}
            lines.append(f"{run.name} {report.step}{total}  {pairs(scores)}{mark}")
        return lines

    def close(self, snapshot: Snapshot) -> None:
        pass


class LiveTable:
    """The newest trials and the front. It is drawn on Rich's thread, off the driver's loop."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._console = console(stderr=True)
        self._live = Live(
            console=self._console,
            get_renderable=self._draw,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
        )

    def update(self, snapshot: Snapshot, changed: Set[int]) -> None:
        self._snapshot = snapshot
        self._live.start()

    def close(self, snapshot: Snapshot) -> None:
        self._live.stop()

    def _draw(self) -> Group:
        snapshot = self._snapshot
        if snapshot is None:
            return Group()
        header, room = snapshot.header, max(3, (self._console.height - 10) // 2)
        trials = sorted(
            snapshot.trials.values(), key=lambda trial: (snapshot.state(trial) == "running", trial.id)
        )
        rows = []
        for trial in sorted(trials[-room:], key=lambda trial: trial.id):
            run, chosen = snapshot.current(trial), snapshot.chosen(trial)
            latest = run.reports[-1].metrics if run.reports else {}
            metrics = chosen.metrics if chosen and run.state in FINISHED else latest
            state = state_text(run.state, "" if run.state == "complete" else _position(run))
            about = run.error or trial.variant or pairs(trial.params)
            rows.append([trial.id, state, *(metrics.get(name) for name in header.objectives), about])
        counts = Counter(map(snapshot.state, trials))
        summary = ", ".join(f"{count} {state}" for state, count in counts.items()) or "starting"
        listed = table(
            f"{header.name}: {summary}", ["trial", "state", *header.objectives, "parameters"], rows
        )
        # One line a trial, or the table would outgrow the screen.
        for cell in listed.columns[-1].cells:
            cell.no_wrap, cell.overflow = True, "ellipsis"  # type: ignore[union-attr]
        front = snapshot.front()
        points = (
            [each.trial, f"{each.name} {each.step}", *(each.metrics[name] for name in header.objectives)]
            for each in front[:: len(front) // (room + 1) + 1]
        )
        title = scores_title("Front", header.reports_on, header.data.demo)
        return Group(listed, "", table(title, ["trial", "step", *header.objectives], points))
