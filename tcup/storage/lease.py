"""Lets one driver at a time write to a sweep, and tells readers whether one is there.

The driver writes a heartbeat to `driver.json`. That works in S3, NFS and Lustre as well as on a local disk.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal

from pydantic import BaseModel, FiniteFloat

from tcup.errors import InputError, TcupError
from tcup.files import file_lock
from tcup.storage import stores
from tcup.storage.checksums import Damaged, dump_entry, parse_entry
from tcup.storage.stores import StorageError, Store

log = logging.getLogger(__name__)

DRIVER = "driver.json"
BEAT_SECONDS = 10
SILENT_SECONDS = 60
"""A driver that has been silent for this long is taken for dead."""
_SETTLE_SECONDS = 1.0

StopCause = Literal["trials", "space", "stop_after", "time_budget", "interrupt", "error"]


class Heartbeat(BaseModel):
    """driver.json"""

    host: str = ""
    namespace: str = ""
    """Where `pid` has its meaning. Containers can share a host name and not see each other's processes."""
    pid: int = 0
    active: bool = False
    stopped_by: StopCause | None = None
    time: FiniteFloat = 0.0
    seconds: FiniteFloat = 0.0
    since: FiniteFloat = 0.0
    """When this driver began."""
    holder: str = ""
    """New for each lease. Containers and cloned machines share host names and process ids."""

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def is_local(self) -> bool:
        return self.host == socket.gethostname() and self.namespace in ("", _namespace())

    def is_alive(self) -> bool:
        if not self.active or time.time() - self.time > SILENT_SECONDS:
            return False
        if not self.is_local():
            return True
        import psutil

        try:
            process = psutil.Process(self.pid)
            # A process that started after this heartbeat has only inherited the id.
            return bool(process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= self.time)
        except (psutil.Error, ValueError, OverflowError) as error:
            return isinstance(error, psutil.AccessDenied)


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def _last_beat(store: Store) -> Heartbeat:
    try:
        return parse_entry(Heartbeat, store.read(DRIVER) or b"{}", DRIVER)
    except Damaged:
        return Heartbeat()


def driver_is_alive(store: Store) -> bool:
    return _last_beat(store).is_alive()


def clock(store: Store) -> tuple[float, float]:
    """How many seconds the sweep has run, and when its latest driver began."""
    beat = _last_beat(store)
    return beat.seconds + (time.time() - beat.time if beat.is_alive() else 0), beat.since


def stopped_by(store: Store) -> StopCause | None:
    """Why the last driver ended. None while one runs, and after one that was killed."""
    return _last_beat(store).stopped_by


class Lease:
    """A driver's right to write. It is also the sweep's clock, which runs only while a driver does."""

    def __init__(self, store: Store, last: Heartbeat, driving: bool) -> None:
        self._store = store
        self.stopped_by: StopCause | None = None if driving else last.stopped_by
        self._earlier = last.seconds
        self._began = time.monotonic() if driving else None
        self._since = time.time()
        self._holder = secrets.token_hex(8)
        self._successor: Heartbeat | None = None
        self._beating = threading.Lock()
        self._publish(active=True)

    def seconds(self) -> float:
        return self._earlier + (0 if self._began is None else time.monotonic() - self._began)

    def confirm(self) -> None:
        """Raises StorageError if another driver has taken over, as it may after a suspension or an outage."""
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
        if not self._successor:
            last = _last_beat(self._store)
            if last.host and last.holder != self._holder:
                self._successor = last
        return not self._successor

    def _publish(self, active: bool) -> None:
        beat = Heartbeat(
            host=socket.gethostname(),
            namespace=_namespace(),
            pid=os.getpid(),
            active=active,
            stopped_by=None if active else self.stopped_by,
            time=time.time(),
            seconds=self.seconds(),
            since=self._since,
            holder=self._holder,
        )
        self._store.write(DRIVER, dump_entry(beat))
        self._published = beat.time


@contextmanager
def hold_lease(store: Store, driving: bool = True) -> Iterator[Lease]:
    """Keep other drivers out. A holder that is not `driving` leaves the sweep's clock and ending alone."""
    try:
        lease = _claim(store, driving)
    except StorageError as error:
        raise TcupError(f"cannot write to {store.location}: {error}") from None
    except OSError as error:
        raise InputError(f"{store.location}: cannot be written to: {error.strerror}") from None
    released = threading.Event()

    def keep_beating() -> None:
        while not released.wait(BEAT_SECONDS):
            lease.beat()

    heart = threading.Thread(target=keep_beating, name="tcup-lease", daemon=True)
    try:
        heart.start()
        yield lease
    finally:
        released.set()
        heart.join()
        lease.beat(active=False)


def _claim(store: Store, driving: bool) -> Lease:
    """If a driver on another host may be alive, wait until it beats again or has been silent long enough."""
    if store.folder:
        store.folder.mkdir(parents=True, exist_ok=True)
    first, deadline = None, time.monotonic() + SILENT_SECONDS  # Its clock may be ahead of ours.
    while True:
        with file_lock(store.folder / ".claim") if store.folder else nullcontext():
            began, last = time.monotonic(), _last_beat(store)
            if not last.is_alive() or (last == first and began > deadline):
                lease = Lease(store, last, driving)
                break
        if last.is_local() or (first and last != first) or stores.interrupted:
            raise _in_use(store, last)
        if first is None:
            log.warning(
                "Waiting up to %d seconds to see whether %s still runs this sweep.", SILENT_SECONDS, last
            )
            first = last
        time.sleep(BEAT_SECONDS / 20)
    if not store.folder:
        # Without a lock, two drivers can both claim. Each gives the other time to, and the later one wins.
        time.sleep(_SETTLE_SECONDS + min(time.monotonic() - began, BEAT_SECONDS))
        if not lease.is_held():
            raise _in_use(store, _last_beat(store))
    return lease


def _in_use(store: Store, beat: Heartbeat) -> InputError:
    return InputError(f"{store.location}: another driver is already running this sweep ({beat})")
