"""Keeps MLflow in step with a running sweep, on a thread of its own, so that training never waits for it."""

import importlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from tcup.storage.schema import FINISHED
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import check_server, check_uri, quiet_mlflow
from tcup.tracking.content import overall_status
from tcup.tracking.location import destination, links, write_links
from tcup.tracking.sync import Writer, summary_artifacts

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2.0
_PATIENCE_SECONDS = 75
"""How long a finished sweep waits for a store that it has reached before."""
_HURRY_SECONDS = 5
"""The same for an interrupted sweep, or a store that was never reached."""
_PICTURE_SECONDS = 10
_PICTURE_SHARE = 0.1
"""Of the time, at most, goes into drawing the front."""
_LINKS_GROWTH = 1.1
"""While the sweep runs, the list of run ids is written again once it has grown by this factor."""


class Mirror:
    """A listener that writes the sweep to the tracking store at `uri`, or else to the default one."""

    def __init__(
        self,
        storage: SweepStorage,
        uri: str | None,
        experiment: str | None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        """Once the sweep is `interrupted`, what is left after a few seconds is left for `tcup sync`."""
        self._interrupted = interrupted
        self._storage, self._target, self._experiment = storage, destination(storage, uri), experiment
        check_uri(self._target)
        if not links(storage, self._target):
            write_links(storage, self._target, {})

        self._lock = threading.Lock()
        self._state: SweepState | None = None
        self._changed: set[int] = set()
        self._files: Mapping[str, bytes] = {}
        self._closing = threading.Event()
        self._abandoned = False

        self._writer: Writer | None = None
        self._behind: dict[int, float] = {}
        """The trials whose runs are behind, and since when."""
        self._due: set[int] = set()
        self._drawn: list[Checkpoint] = []
        self._next_picture = time.monotonic() + _PICTURE_SECONDS
        self._may_draw = False
        self._stop_at = math.inf
        self._linked = -1
        self._reached = False
        self._failing = False
        self._last_progress = 0.0

        self._stack = ExitStack()
        self._thread = threading.Thread(target=self._follow, name="mlflow-mirror", daemon=True)

    def update(self, state: SweepState, changed: Iterable[int]) -> None:
        with self._lock:
            first = self._state is None
            self._state = state
            self._changed.update(changed)
        if first:
            self._stack.enter_context(quiet_mlflow(self._thread))  # here: imports on two threads can deadlock
            self._thread.start()
        if not self._may_draw and time.monotonic() > self._next_picture:
            for name in ("altair", "pandas", "vl_convert", "tcup.analysis.front"):
                importlib.import_module(name)
            self._may_draw = True

    def close(self, state: SweepState) -> None:
        """Wait for the last writes for as long as they make progress."""
        self._next_picture = math.inf
        self.update(state, ())
        finished = overall_status(state, state.trials.values()) != "KILLED"
        with self._stack:
            try:
                self._files = (
                    summary_artifacts(self._storage, state) if finished and not self._interrupted() else {}
                )
            finally:
                self._last_progress = time.monotonic()
                self._closing.set()
            if self._interrupted():
                self._stop_at = time.monotonic() + _INTERVAL_SECONDS
            self._thread.join(_HURRY_SECONDS)
            if self._is_worth_waiting(finished):
                logger.info("Writing the last results to MLflow at %s.", self._target)
            while self._is_worth_waiting(finished):
                self._thread.join(0.2)
            if self._thread.is_alive():
                self._abandoned = True
                logger.warning(
                    "MLflow at %s is behind. The sweep's folder has everything: "
                    "run `tcup sync` on it when MLflow is back.",
                    self._target,
                )
            elif self._due:
                logger.info(
                    "MLflow has the front, and lacks %d other trials. `tcup sync` writes them.",
                    len(self._due),
                )

    def _is_worth_waiting(self, finished: bool) -> bool:
        # MLflow's client hides an outage while it tries again, so a silent server may be a failing one.
        in_doubt = self._failing or (self._target.is_server and self._reached)
        if self._interrupted():
            self._stop_at = min(self._stop_at, time.monotonic() + _INTERVAL_SECONDS)
        patience = _HURRY_SECONDS if in_doubt and not (finished and self._reached) else _PATIENCE_SECONDS
        return self._thread.is_alive() and time.monotonic() - self._last_progress <= patience

    def _follow(self) -> None:
        while not self._abandoned:
            last = self._closing.is_set()
            try:
                self._flush(live=not last)
            except Exception as error:  # whatever MLflow, its drivers or a full disk raise
                if not self._failing and not self._abandoned:
                    logger.warning(
                        "MLflow at %s cannot be written; the sweep goes on, and MLflow will catch up (%s)",
                        self._target,
                        self._target.explain(error),
                    )
                self._writer, self._failing = None, True
                time.sleep(_INTERVAL_SECONDS)
                continue
            if self._failing:
                self._failing = False
                logger.info("MLflow at %s has caught up.", self._target)
            if last:
                return
            self._closing.wait(0 if self._due else _INTERVAL_SECONDS)

    def _flush(self, live: bool) -> None:
        with self._lock:
            state, changed, self._changed = self._state, self._changed, set()
        assert state is not None
        if self._writer is None:
            self._writer = Writer(self._storage, self._target, state, self._experiment)
            self._reached, self._linked, changed = True, -1, set(state.entries)
        elif live and not (changed or self._due or self._behind):
            return
        writer = self._writer
        self._due |= (
            self._take_due(state, changed)
            if live
            else changed | self._behind.keys() | writer.runs.unfinished()
        )
        if not live:  # A trial that never began has had no turn.
            self._due |= {number for number in state.entries if not writer.runs.run_id(number)}
        check_server(self._target)
        self._due -= writer.write_front(state, live, self._note_progress)
        if live:
            self._draw(writer, state)
        # The front is written again after each interval. A run that is left RUNNING would mislead most.
        until, unfinished = time.monotonic() + _INTERVAL_SECONDS, writer.runs.unfinished()
        for number in sorted(self._due, key=lambda number: (number not in unfinished, number)):
            writer.write_trial(state, number, live)
            self._due.remove(number)
            self._note_progress()
            if (
                (time.monotonic() > until or self._closing.is_set())
                if live
                else time.monotonic() > self._stop_at
            ):
                break
        if live:
            writer.write_progress(state, live, len(self._due))
        else:
            writer.finish(state, self._files, len(self._due))
        ids = writer.runs.links()
        if not live or len(ids["trials"]) > _LINKS_GROWTH * self._linked:
            write_links(self._storage, self._target, ids)
            self._linked = len(ids["trials"])

    def _draw(self, writer: Writer, state: SweepState) -> None:
        began = time.monotonic()
        if self._may_draw and began > self._next_picture and (front := state.front()) != self._drawn:
            writer.attach(summary_artifacts(self._storage, state))
            self._drawn = front
            self._next_picture = began + max(_PICTURE_SECONDS, (time.monotonic() - began) / _PICTURE_SHARE)

    def _take_due(self, state: SweepState, changed: set[int]) -> set[int]:
        """Finished trials are due at once. Unfinished ones take turns, about two in each interval.

        So a few slow trials show their curves as they go, and each of many quick ones is written just once.
        """
        now, due = time.monotonic(), set()
        for number in changed:
            trial = state.entries[number]
            if state.status(trial) in FINISHED:
                due.add(number)
                self._behind.pop(number, None)
            elif state.chain(trial)[0].state != "pending":
                self._behind.setdefault(number, now)
        before = now - len(self._behind) * _INTERVAL_SECONDS / 2
        due |= {number for number, since in self._behind.items() if since <= before}
        self._behind = {number: since for number, since in self._behind.items() if number not in due}
        return due

    def _note_progress(self) -> None:
        if self._abandoned:
            raise TimeoutError("the sweep has ended")
        self._last_progress = time.monotonic()
