"""How tcup tells the user things: each module logs to `logging.getLogger(__name__)`.

News is logged as INFO, and whatever needs the user's attention as WARNING. The command prints both. From
Python, warnings reach stderr as `logging` sends them, and a function's `say=` gets both.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
