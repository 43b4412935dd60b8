"""Keeps MLflow in step with the record, on a thread of its own, so that training never waits for it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tcup.storage.state import SweepState
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import check_uri, quiet_mlflow
from tcup.tracking.content import sweep_status
from tcup.tracking.findings import Analyse, Findings, findings, write_findings
from tcup.tracking.location import destination, is_mirror, write_links

if TYPE_CHECKING:
    from tcup.tracking.writer import Writer

logger = logging.getLogger(__name__)

_BATCH_SECONDS = 2
_PATIENCE_SECONDS = 75
"""How long a finished sweep waits for a store that it has reached before."""
_HURRY_SECONDS = 5
"""The same for an interrupted sweep, or a store that was never reached."""
_LINKS_GROWTH = 1.1
"""While the sweep runs, the list of run ids is written again once it has grown by this factor."""


class Mirror:
    """A sweep's listener."""

    def __init__(
        self,
        storage: SweepStorage,
        uri: str | None,
        experiment: str | None,
        say: Callable[[str], None] = logger.info,
        analyse: Analyse = findings,
    ) -> None:
        """`analyse` is called when a sweep ends that was not interrupted."""
        self._analyse, self._findings = analyse, Findings()
        self._storage, self._experiment, self._say = storage, experiment, say
        self._destination = destination(storage, uri)
        check_uri(self._destination)
        if not is_mirror(storage, self._destination):
            write_links(storage, self._destination, {})

        self._lock = threading.Lock()
        self._state: SweepState | None = None
        self._changed: set[int] = set()
        self._closing = threading.Event()
        self._abandoned = False

        self._writer: Writer | None = None
        self._linked = 0
        self._reached = False
        self._failing = False
        self._last_success = 0.0

        self._stack = ExitStack()
        self._thread = threading.Thread(target=self._follow, name="mlflow-mirror", daemon=True)

    def update(self, state: SweepState, changed: Iterable[int]) -> None:
        with self._lock:
            first = self._state is None
            self._state = state
            self._changed.update(changed)
        if first:
            self._stack.enter_context(quiet_mlflow())  # here, as imports on two threads can deadlock
            self._thread.start()

    def close(self, state: SweepState) -> None:
        """Wait for the last writes for as long as they make progress."""
        self.update(state, ())
        finished = sweep_status(state) != "KILLED"
        with self._stack:
            try:
                self._findings = self._analyse(self._storage, state) if finished else Findings()
            except Exception as error:  # a plot is not worth the sweep's exit code
                self._say(f"The front's plot and table are not in MLflow: {self._destination.explain(error)}")
            finally:
                self._last_success = time.monotonic()
                self._closing.set()
            self._thread.join(_HURRY_SECONDS)
            if self._thread.is_alive() and not self._out_of_patience(finished):
                self._say(f"Writing the last results to MLflow at {self._destination}.")
            while self._thread.is_alive() and not self._out_of_patience(finished):
                self._thread.join(0.2)
            if self._thread.is_alive():
                self._abandoned = True
                self._say(
                    f"MLflow at {self._destination} is behind. The sweep's folder has everything: "
                    "run `tcup sync` on it when MLflow is back."
                )

    def _out_of_patience(self, finished: bool) -> bool:
        hurry = self._failing and not (finished and self._reached)
        return time.monotonic() - self._last_success > (_HURRY_SECONDS if hurry else _PATIENCE_SECONDS)

    def _follow(self) -> None:
        while not self._abandoned:
            last = self._closing.is_set()
            try:
                self._flush(live=not last)
            except Exception as error:  # whatever MLflow, its drivers or a full disk raise
                self._writer = None
                if not self._failing and not self._abandoned:
                    self._say(
                        f"MLflow at {self._destination} cannot be written; the sweep goes on, and the mirror "
                        f"will catch up ({self._destination.explain(error)})"
                    )
                self._failing = True
                time.sleep(_BATCH_SECONDS)
                continue
            if self._failing and not self._abandoned:
                self._failing = False
                self._say(f"MLflow at {self._destination} has caught up.")
            if last:
                return
            self._closing.wait(_BATCH_SECONDS)

    def _flush(self, live: bool) -> None:
        from tcup.tracking.runs import Runs
        from tcup.tracking.writer import Writer

        with self._lock:
            state, changed, self._changed = self._state, self._changed, set()
        assert state is not None
        if self._writer is None:
            self._writer = Writer(Runs(self._destination, state.config, self._experiment, self._say))
            self._reached, self._linked = True, 0
        writer, runs = self._writer, self._writer.runs
        for _ in writer.follow(state, changed, _BATCH_SECONDS / 2) if live else writer.finish(state, changed):
            self._last_success = time.monotonic()
            if self._abandoned or (live and self._closing.is_set()):
                return  # the last flush covers what is left
        if not live or len(runs) > _LINKS_GROWTH * self._linked:
            write_links(self._storage, self._destination, runs.ids())
            self._linked = len(runs)
        if not live:
            write_findings(runs, state, self._findings)
