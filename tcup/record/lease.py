"""One driver at a time on a record, and how a reader knows that one is there."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

from filelock import FileLock, Timeout

from tcup.errors import InputError
from tcup.record.store import Store

DRIVER = "driver.json"
LOCK = ".lock"
BEAT_SECONDS = 10
SILENT_SECONDS = 60
"""A driver that has been silent for this long is taken for dead."""

StopCause = Literal["trials", "space", "stop_after", "time_budget", "interrupt", "error"]


def _last_beat(store: Store) -> dict[str, Any]:
    try:
        return store.read_json(DRIVER) or {}
    except ValueError:
        return {}


def driver_is_alive(store: Store) -> bool:
    beat = _last_beat(store)
    if not beat.get("active") or time.time() - beat["time"] > SILENT_SECONDS:
        return False
    if beat["host"] == socket.gethostname() and os.name == "posix":
        try:
            os.kill(beat["pid"], 0)
        except OSError as error:
            return isinstance(error, PermissionError)
    return True


def stopped_by(store: Store) -> StopCause | None:
    """Why the last driver ended. None while one runs, and after one that was killed."""
    return _last_beat(store).get("stopped_by")


class Lease:
    """Also the sweep's clock, which runs only while a driver does."""

    def __init__(self, store: Store, driving: bool = True) -> None:
        self._store = store
        last = _last_beat(store)
        self.stopped_by: StopCause | None = None if driving else last.get("stopped_by")
        self._earlier: float = last.get("seconds", 0.0)
        self._began = time.monotonic() if driving else None

    def seconds(self) -> float:
        return self._earlier + (0 if self._began is None else time.monotonic() - self._began)

    def beat(self, active: bool = True) -> None:
        driver = {"host": socket.gethostname(), "pid": os.getpid(), "active": active}
        driver["stopped_by"] = None if active else self.stopped_by
        # A full disk is reported by the writes that matter.
        with suppress(OSError):
            self._store.write_json(DRIVER, driver | {"time": time.time(), "seconds": self.seconds()})


@contextmanager
def hold_lease(store: Store, driving: bool = True) -> Iterator[Lease]:
    """A holder that is not `driving` keeps drivers out, and leaves the sweep's clock and ending alone."""
    with ExitStack() as stack:
        if store.folder:
            # The system lets go of a lock however its holder dies. S3 has only the heartbeat.
            try:
                store.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(store.folder / LOCK, timeout=0))
            except Timeout:
                raise _in_use(store) from None
            except OSError as error:
                raise InputError(f"{store.location}: cannot be written to: {error.strerror}") from None
        elif driver_is_alive(store):
            raise _in_use(store, f"; if it has died, wait {SILENT_SECONDS} seconds")
        lease = Lease(store, driving)
        lease.beat()
        released = threading.Event()

        def keep_beating() -> None:
            while not released.wait(BEAT_SECONDS):
                lease.beat()

        heart = threading.Thread(target=keep_beating, name="tcup-lease", daemon=True)
        heart.start()
        try:
            yield lease
        finally:
            released.set()
            heart.join()
            lease.beat(active=False)


def _in_use(store: Store, advice: str = "") -> InputError:
    beat = _last_beat(store)
    who = f" (process {beat['pid']} on {beat['host']})" if beat.get("active") else ""
    return InputError(f"{store.location}: another driver is already running this sweep{who}{advice}")
