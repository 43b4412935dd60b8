"""One driver at a time on a record, and how a reader knows that one is there.

The heartbeat in `driver.json` decides who may write. `flock` only gives a quicker answer where it works:
S3 has none, and on NFS and Lustre it can be missing or local to one node.
"""

import errno
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, FiniteFloat

from tcup.errors import InputError, TcupError
from tcup.files import file_lock
from tcup.patching import patched
from tcup.storage import outages
from tcup.storage.checksums import Damaged, dump_entry, parse_entry
from tcup.storage.stores import StorageError, Store

DRIVER = "driver.json"
LOCK = ".lock"
BEAT_SECONDS = 10
SILENT_SECONDS = 60
"""A driver that has been silent for this long is taken for dead."""
_SETTLE_SECONDS = 1.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)

StopCause = Literal["trials", "space", "stop_after", "time_budget", "interrupt", "error"]


class Heartbeat(BaseModel):
    host: str = ""
    pid: int = 0
    active: bool = False
    stopped_by: StopCause | None = None
    time: FiniteFloat = 0.0
    seconds: FiniteFloat = 0.0
    holder: str = ""
    """New for each lease. Containers and cloned machines share host names and process ids."""

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    def is_alive(self) -> bool:
        if not self.active or time.time() - self.time > SILENT_SECONDS:
            return False
        if self.is_local() and os.name == "posix":
            try:
                os.kill(self.pid, 0)
            except (OSError, OverflowError) as error:
                return isinstance(error, PermissionError)
        return True


def _last_beat(store: Store) -> Heartbeat:
    try:
        return parse_entry(Heartbeat, store.read(DRIVER) or b"{}", DRIVER)
    except Damaged:
        return Heartbeat()


def driver_is_alive(store: Store) -> bool:
    return _last_beat(store).is_alive()


def stopped_by(store: Store) -> StopCause | None:
    """Why the last driver ended. None while one runs, and after one that was killed."""
    return _last_beat(store).stopped_by


class Lease:
    """Also the sweep's clock, which runs only while a driver does."""

    def __init__(self, store: Store, last: Heartbeat, driving: bool) -> None:
        self._store, self._write = store, store.write
        self.stopped_by: StopCause | None = None if driving else last.stopped_by
        self._earlier = last.seconds
        self._began = time.monotonic() if driving else None
        self._holder = secrets.token_hex(8)
        self._successor: Heartbeat | None = None
        self._beating = threading.Lock()
        self._publish(active=True)

    def seconds(self) -> float:
        return self._earlier + (0 if self._began is None else time.monotonic() - self._began)

    def confirm(self) -> None:
        """Raises an OSError if another driver has taken over, as it may after a suspension or an outage."""
        if time.time() - self._published > SILENT_SECONDS / 2:
            self.beat()
        if self._successor:
            raise StorageError(f"another driver has taken over this sweep ({self._successor})")

    def beat(self, active: bool = True) -> None:
        # A full disk is reported by the writes that matter.
        with self._beating, suppress(OSError):
            if self.is_held():
                self._publish(active)

    def is_held(self) -> bool:
        if not self._successor and (last := _last_beat(self._store)).host and last.holder != self._holder:
            self._successor = last
        return not self._successor

    def _publish(self, active: bool) -> None:
        beat = Heartbeat(
            host=socket.gethostname(),
            pid=os.getpid(),
            active=active,
            stopped_by=None if active else self.stopped_by,
            time=time.time(),
            seconds=self.seconds(),
            holder=self._holder,
        )
        self._write(DRIVER, dump_entry(beat))
        self._published = beat.time


@contextmanager
def hold_lease(store: Store, driving: bool = True) -> Iterator[Lease]:
    """Meanwhile, each change through `store` first confirms the lease.

    A holder that is not `driving` keeps drivers out, and leaves the sweep's clock and ending alone.
    """

    def confirming(change: Callable[..., Any]) -> Callable[..., Any]:
        def confirmed(*arguments: Any, **options: Any) -> Any:
            lease.confirm()
            return change(*arguments, **options)

        return confirmed

    def keep_beating() -> None:
        while not released.wait(BEAT_SECONDS):
            lease.beat()

    with ExitStack() as stack:
        try:
            lease = _claim(store, driving, _take_flock(store, stack))
        except OSError as error:
            raise TcupError(f"cannot write to {store.location}: {error}") from None
        stack.callback(lease.beat, active=False)
        changes = {name: confirming(getattr(store, name)) for name in ("write", "delete", "put_folder")}
        stack.enter_context(patched(store, **changes))
        released = threading.Event()
        heart = threading.Thread(target=keep_beating, name="tcup-lease", daemon=True)
        heart.start()
        stack.callback(heart.join)
        stack.callback(released.set)
        yield lease


def _take_flock(store: Store, stack: ExitStack) -> bool:
    """False where there is no `flock`. The system lets go of it however its holder dies."""
    if not store.folder:
        return False
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(store.folder / LOCK, timeout=0, fallback_to_soft=False))
    except Timeout:
        raise _in_use(store) from None
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return False
        raise InputError(f"{store.location}: cannot be written to: {error.strerror}") from None
    return True


def _claim(store: Store, driving: bool, has_flock: bool) -> Lease:
    """If the last driver may be alive, wait until it beats again or has been silent for long enough."""
    suspect, deadline = None, time.monotonic() + SILENT_SECONDS  # Its clock may be ahead of ours.
    while True:
        with file_lock(store.folder / ".claim") if store.folder else nullcontext():
            began, last = time.monotonic(), _last_beat(store)
            dead = not last.is_alive() or (has_flock and last.is_local())
            if dead or (last == suspect and began > deadline):
                lease = Lease(store, last, driving)
                break
        if suspect is None:
            message = "Waiting up to %d seconds to see whether %s still runs this sweep."
            logging.getLogger(__name__).warning(message, SILENT_SECONDS, last)
            suspect = last
        elif last != suspect or outages.interrupted:
            raise _in_use(store)
        time.sleep(BEAT_SECONDS / 20)
    if not store.folder:
        # Without a lock, two drivers can both claim. Each gives the other time to, and the later one wins.
        time.sleep(_SETTLE_SECONDS + min(time.monotonic() - began, BEAT_SECONDS))
        if not lease.is_held():
            raise _in_use(store)
    return lease


def _in_use(store: Store) -> InputError:
    beat = _last_beat(store)
    who = f" ({beat})" if beat.active else ""
    return InputError(f"{store.location}: another driver is already running this sweep{who}")
