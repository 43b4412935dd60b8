"""The signals that stop a sweep: Ctrl-C, SIGTERM, and the SIGUSR1 or SIGUSR2 with which a scheduler warns."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from tcup.errors import Interrupted
from tcup.storage import stores

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_NUMBERS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_ECHO_SECONDS = 0.5
"""`timeout` and the like signal a process and then its group, which is one request."""


class Signals:
    """Remembers the first signal, even if a stage has put a handler of its own in place of ours."""

    def __init__(self, at_once: bool) -> None:
        self._at_once = at_once
        self._number: int | None = None
        self._first_at: float | None = None
        self._wakeups: socket.socket | None = None

    def received(self) -> int | None:
        if self._number is None and self._wakeups:
            with suppress(OSError):
                found = next((each for each in self._wakeups.recv(4096) if each in _NUMBERS), None)
                self._number = self._number or found
        return self._number

    def interrupted(self) -> bool:
        return self.received() is not None

    def _seconds_ago(self) -> float:
        return 0.0 if self._first_at is None else time.monotonic() - self._first_at

    def install_handlers(self) -> None:
        """Ray and Tune put their own in place as they start, so call this again afterwards."""
        if self._wakeups:
            for number in _NUMBERS:
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        stores.interrupted = True
        self._number = self._number or number
        if self._first_at is None:
            self._first_at = time.monotonic()
            if self._at_once:
                raise KeyboardInterrupt
        elif self._seconds_ago() > _ECHO_SECONDS:
            raise KeyboardInterrupt

    @contextmanager
    def _listening(self) -> Iterator[None]:
        # Python writes the number of every signal to the wake-up socket, whichever handler it has.
        self._wakeups, sender = socket.socketpair()
        with ExitStack() as stack:
            for end in (self._wakeups, sender):
                stack.enter_context(end).setblocking(False)
            stack.callback(self.received)
            stack.callback(
                signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
            )
            for number in _NUMBERS:
                stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
            self.install_handlers()
            yield


@contextmanager
def catch_signals(at_once: bool) -> Iterator[Signals]:
    """Ends with Interrupted if a signal comes. Unless `at_once`, the block may wind down until a second."""
    signals = Signals(at_once)
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(signals._listening())
            yield signals
    finally:
        stores.interrupted = False
        if number := signals.received():
            # This also replaces whatever broke because the signal reached Ray's processes too.
            raise Interrupted(number) from None
