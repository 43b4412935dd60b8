"""Waits for a remote store that has stopped answering.

The state is the process's own, so that all its threads and stores spend one allowance on one outage.
"""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 1

T = TypeVar("T")

interrupted = False
"""Set while a signal is being heeded. It ends every wait for a store."""

_has_answered: set[str] = set()
_deadlines: dict[str, float] = {}
"""By location, when to stop waiting for the present outage."""


def expect(location: str) -> None:
    """Wait even at the first request, because another process has had an answer from this store."""
    _has_answered.add(location)


def expected(location: str) -> bool:
    return location in _has_answered


def retry(location: str, request: Callable[[], T], is_outage: Callable[[OSError], bool]) -> T:
    """Repeat `request` while the store is away. One that has never answered is more likely mistyped."""
    try:
        while True:
            try:
                answer = request()
            except OSError as error:
                if not (expected(location) and is_outage(error)):
                    raise
                _pause(location, error)
            else:
                _has_answered.add(location)
                _deadlines.pop(location, None)
                return answer
    except KeyboardInterrupt:
        if location in _deadlines:  # What tidies up after Ctrl-C must not wait again.
            _deadlines[location] = 0.0
        raise


def _pause(location: str, error: OSError) -> None:
    """Raises once waiting is over. From then until the store is back, each request gets a single try."""
    own = time.monotonic() + PATIENCE_SECONDS
    deadline = _deadlines.setdefault(location, own)
    if interrupted or time.monotonic() >= deadline:
        raise error
    if deadline is own:
        message = "%s does not answer; trying again for up to %d seconds (%s)"
        logging.getLogger(__name__).warning(message, location, PATIENCE_SECONDS, error)
    time.sleep(_PAUSE_SECONDS)
