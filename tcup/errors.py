"""How tcup tells the user things: errors that need no traceback, and messages through `logging`.

News is logged as INFO, and whatever needs the user's attention as WARNING. The command prints both. From
Python, warnings reach stderr as `logging` sends them, and a function's `say=` gets both.
"""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class TcupError(Exception):
    """Something failed for a reason that the message explains. The command exits with 1."""

    exit_code = 1


class InputError(TcupError, ValueError):
    """A file, option or value is wrong. The message names it and the cause; the command exits with 2."""

    exit_code = 2


class Interrupted(TcupError):
    """A signal ended the run. The same command goes on from where it was."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}; the same command resumes")
        self.exit_code = 128 + number


Say = Callable[[str], object]


class _SayHandler(logging.Handler):
    def __init__(self, say: Say) -> None:
        super().__init__(logging.INFO)
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        self._say(prefix + record.getMessage())


@contextmanager
def saying(say: Say | None) -> Iterator[None]:
    """Call `say` with each message that tcup logs during the block."""
    if say is None:
        yield
        return
    logger, handler = logging.getLogger("tcup"), _SayHandler(say)
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
