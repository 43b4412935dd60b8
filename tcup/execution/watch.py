"""Stops the planner at a signal, or when the time budget is spent."""

from collections.abc import Callable

from tcup.execution.signals import Interrupt
from tcup.scheduler.scheduler import Planner
from tcup.storage.lease import Lease, StopCause

GRACE_SECONDS = 10
"""How long an interrupted sweep waits for its stages to reach their next checkpoint."""
_CLOSING_SECONDS = 5
"""For leaving Ray, closing the MLflow runs and giving up the folder."""


class Watch:
    def __init__(
        self,
        planner: Planner,
        interrupt: Interrupt,
        lease: Lease,
        budget: float | None,
        say: Callable[[str], None],
    ) -> None:
        self._planner = planner
        self._interrupt = interrupt
        self._lease = lease
        self._budget = budget
        self._say = say
        self._grace: float = GRACE_SECONDS
        self.cause: StopCause | None = None
        """Why it stopped the planner, if it has."""

    def end_within(self, seconds: float) -> None:
        """SIGKILL comes this long after a signal."""
        self._grace = max(0, min(GRACE_SECONDS, seconds - _CLOSING_SECONDS))

    def stopping(self) -> bool:
        self._lease.confirm()
        if not self._planner.stopping:
            if self._interrupt.number:
                self._planner.stop()
                self.cause = "interrupt"
                when = f"at the next checkpoint, or in {self._grace:g} s. Ctrl-C again stops now"
                self._say(f"Stopping {when if self._grace else 'now'}.")
            elif self._budget is not None and self._lease.seconds() >= self._budget:
                self._planner.stop()
                self.cause = "time_budget"
                self._say(f"The time_budget of {self._budget:g} s is spent. Raise it to go on.")
        return self._planner.stopping

    def abandon(self) -> bool:
        """Whether to leave without waiting for the running stages."""
        return self.stopping() and self._interrupt.seconds_ago() > self._grace
