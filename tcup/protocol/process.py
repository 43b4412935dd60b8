"""Runs a user's command in a process group of its own, and reads the JSON objects that it prints."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tcup.errors import TcupError

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5
_LONGEST_LINE = 2**20
_LAST_LINES, _LAST_BYTES = 10, 4000
_GUARD = f"""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep({_GRACE_SECONDS})
    os.killpg(0, signal.SIGKILL)
"""
"""Ends the group if tcup's own process is killed. It forks, because Ray kills a worker's children too."""


def search_path(environment: Mapping[str, str] | None = None) -> str:
    """Where a command's program is looked for: on the PATH, and then beside this Python."""
    return os.pathsep.join([*os.get_exec_path(environment), os.path.dirname(sys.executable)])


class CommandFailed(TcupError):
    def __init__(self, cause: str, log: Path, shown: str | None, killed: bool = False) -> None:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LAST_BYTES))
            lines = list(filter(str.strip, file.read().decode(errors="replace").splitlines()))
        last = ["Its last lines:", *(f"    {line}" for line in lines[-_LAST_LINES:])] if lines else []
        super().__init__("\n".join([cause + (f". Its log is {shown}" if shown else ""), *last]))
        self.killed = killed
        """From outside, as by a machine that is short of memory. It may then run again."""


class Command:
    """Its standard output and error are added to the file `log`, which messages call `shown`."""

    def __init__(
        self,
        arguments: Sequence[str],
        log: Path,
        shown: str | None = None,
        folder: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._arguments, self._log, self._shown, self._folder = arguments, log, shown, folder
        own = dict(os.environ if environment is None else environment)
        self._environment = own | {"PATH": search_path(own), "PYTHONUNBUFFERED": "1"}
        self.cpu_seconds = 0.0
        """So far, with the processes that it has started."""

    def failed(self, cause: str, killed: bool = False) -> CommandFailed:
        return CommandFailed(cause, self._log, self._shown, killed)

    def run(self, report: Callable[[dict[str, Any]], bool], go_on: Callable[[], bool] = lambda: True) -> bool:
        """Whether it ran to its end, which it does unless a callback answers False. Nothing outlives it."""
        with self._log.open("ab", buffering=0) as log, _group() as group:
            try:
                process = subprocess.Popen(
                    self._arguments,
                    cwd=self._folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    process_group=group,
                )
            except (OSError, ValueError) as error:
                raise self.failed(f"cannot run {self._arguments[0]}: {error}") from None
            with process:
                try:
                    ended = self._follow(process, log.write, report, go_on)
                finally:
                    _end(process, group)
        if ended and (code := process.returncode):
            how = f"exited with {code}" if code > 0 else f"was ended by a signal: {signal.strsignal(-code)}"
            raise self.failed(f"its command {how}", killed=-code in (signal.SIGKILL, signal.SIGTERM))
        return ended

    def _follow(
        self,
        process: "subprocess.Popen[bytes]",
        log: Callable[[bytes], object],
        report: Callable[[dict[str, Any]], bool],
        go_on: Callable[[], bool],
    ) -> bool:
        assert process.stdout
        pipes, rest, asked = [process.stdout.fileno()], b"", time.monotonic()
        while True:
            # What it has left running may hold the pipe open, so the pipe's end is not waited for.
            ended = self._has_ended(process)
            ready = select.select(pipes, [], [], 0 if ended else 0.05)[0]
            chunk = os.read(pipes[0], _LONGEST_LINE) if ready else b""
            pipes = [] if ready and not chunk else pipes
            log(chunk)
            *lines, rest = (
                (rest[-_LONGEST_LINE:] + (chunk or b"\n" * ended)).replace(b"\r", b"\n").split(b"\n")
            )
            if not all(map(report, _objects(lines))):
                self._count_cpu(process)
                return False
            if ended and not chunk:
                return True
            if time.monotonic() - asked >= _POLL_SECONDS:
                asked = time.monotonic()
                self._count_cpu(process)
                if not go_on():
                    return False

    def _has_ended(self, process: "subprocess.Popen[bytes]") -> bool:
        if process.returncode is None:
            found, status, usage = os.wait4(process.pid, os.WNOHANG)
            if found:
                process.returncode = os.waitstatus_to_exitcode(status)
                self.cpu_seconds = max(self.cpu_seconds, usage.ru_utime + usage.ru_stime)
        return process.returncode is not None

    def _count_cpu(self, process: "subprocess.Popen[bytes]") -> None:
        with suppress(psutil.Error):
            first = psutil.Process(process.pid)
            total = sum(sum(each.cpu_times()[:4]) for each in (first, *first.children(recursive=True)))
            self.cpu_seconds = max(self.cpu_seconds, total)


def _objects(lines: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(line), dict):
                yield found


@contextmanager
def _group() -> Iterator[int]:
    command = [sys.executable, "-ISc", _GUARD]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
    ) as guard:
        guard.wait()
        try:
            yield guard.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)


def _end(process: "subprocess.Popen[bytes]", group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGTERM)
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        process.kill()
