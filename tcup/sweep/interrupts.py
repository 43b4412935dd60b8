"""Ctrl-C and SIGTERM."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tcup.errors import TcupError


class Interrupted(TcupError):
    """A signal ended the run. The same command goes on from where it was."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}; the same command resumes")
        self.exit_code = 128 + number


class Interrupts:
    def __init__(self) -> None:
        self.signals: list[int] = []
        self.since = 0.0

    def raise_if_any(self) -> None:
        if self.signals:
            raise Interrupted(self.signals[0])


@contextmanager
def catch_interrupts(at_once: bool) -> Iterator[Interrupts]:
    """End with Interrupted if a signal comes. Unless `at_once`, the body is left to wind down."""
    caught = Interrupts()

    def handle(number: int, frame: FrameType | None) -> None:
        caught.signals.append(number)
        caught.since = caught.since or time.monotonic()
        if at_once and len(caught.signals) == 1:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        # This also replaces whatever broke because the signal reached Ray's processes too.
        caught.raise_if_any()
