"""Ctrl-C and SIGTERM."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from tcup.errors import Interrupted
from tcup.storage import outages

_ECHO_SECONDS = 0.5
"""`timeout` and the like signal a process and then its group, which is one request."""


@dataclass
class Interrupt:
    number: int | None = None
    """The first signal, once one has come."""
    at: float = 0.0

    def seconds_ago(self) -> float:
        return 0.0 if self.number is None else time.monotonic() - self.at


@contextmanager
def catch_interrupts(at_once: bool) -> Iterator[Interrupt]:
    """End with Interrupted if a signal comes. Unless `at_once`, the body may wind down until another."""
    caught = Interrupt()

    def handle(number: int, frame: FrameType | None) -> None:
        outages.interrupted = True
        is_first = caught.number is None
        if is_first:
            caught.number, caught.at = number, time.monotonic()
        if at_once if is_first else caught.seconds_ago() > _ECHO_SECONDS:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    except SystemExit as leaving:
        # While Ray starts, its own handler has SIGTERM, and exits with the signal's number.
        if leaving.code != signal.SIGTERM:
            raise
        caught.number = signal.SIGTERM
    finally:
        outages.interrupted = False
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if caught.number:
            # This also replaces whatever broke because the signal reached Ray's processes too.
            raise Interrupted(caught.number) from None
