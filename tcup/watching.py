"""`tcup report --watch`: keeps one page current while a sweep runs, and serves it on loopback."""

import json
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from tcup.analysis.charts import check_can_draw
from tcup.analysis.outputs import checked_file, write_file
from tcup.analysis.page import page, rendered
from tcup.analysis.results import open_sweeps
from tcup.errors import InputError, TcupError
from tcup.files import short_hash
from tcup.reporting import Audits, report_sections, report_title
from tcup.storage.lease import driver_is_alive
from tcup.storage.locations import Location

logger = logging.getLogger(__name__)

_PAUSE_SECONDS, _REMOTE_PAUSE_SECONDS = 2, 15
_MOST_BUSY = 0.2
"""The share of a core that following a large sweep may take."""


class _Shown(NamedTuple):
    title: str
    html: list[str]
    version: str


class _Server(ThreadingHTTPServer):
    shown: _Shown
    chosen: "queue.Queue[str]"
    """The points that a reader has asked to have audited."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        shown = self.server.shown
        if self._refused():
            return
        if self.path in ("/", "/report.html"):
            self._send("text/html", page(shown.title, shown.html, live=self.path == "/"))
        elif self.path.startswith("/news/"):
            is_known = self.path == f"/news/{shown.version}"
            self._send("application/json", json.dumps(None if is_known else [shown.version, shown.html]))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if not self._refused():
            self.server.chosen.put(self.path.removeprefix("/audit/"))
            self._send("text/plain", "")

    def _refused(self) -> bool:
        """Another site that is open in the same browser must neither read the page nor start an audit."""
        host = self.headers.get("Host", "")
        is_ours = host.partition(":")[0] in ("127.0.0.1", "localhost")
        if is_ours and self.headers.get("Origin") in (None, f"http://{host}"):
            return False
        self.send_error(HTTPStatus.FORBIDDEN)
        return True

    def _send(self, kind: str, text: str) -> None:
        content = text.encode(errors="replace")
        with suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def watch(
    folders: Sequence[Location],
    announce: Callable[[str], None],
    to: Location | None = None,
    port: int = 0,
    by: str | None = None,
    data: Location | None = None,
    trainable: str | None = None,
) -> None:
    """Runs until it is interrupted. `announce` gets the page's address, and the file `to` is kept current."""
    target = None if to is None else checked_file(to, (".html", ".htm"))
    check_can_draw()
    sweeps, audits = open_sweeps(folders, data, trainable), Audits()

    def draw() -> _Shown:
        sections, _ = report_sections(sweeps, by, audits)
        html = list(map(rendered, sections))
        return _saved(_Shown(report_title(sweeps), html, short_hash("".join(html))), target)

    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
    with server:
        server.shown, server.chosen = draw(), queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        announce(f"http://127.0.0.1:{server.server_port}/")
        least = _PAUSE_SECONDS if all(each.storage.store.folder for each in sweeps) else _REMOTE_PAUSE_SECONDS
        pause, running = float(least), True
        try:
            while True:
                began, asked = time.process_time(), None
                with suppress(queue.Empty):
                    asked = server.chosen.get(timeout=pause)
                try:
                    if asked:
                        audits.run(sweeps, asked)
                    was_running, running = running, any(driver_is_alive(s.storage.store) for s in sweeps)
                    before, sweeps = sweeps, [each.refreshed(whole=was_running != running) for each in sweeps]
                    changed = any(old.state != new.state for old, new in zip(before, sweeps, strict=True))
                    if asked or changed or running or was_running:
                        server.shown = draw()
                except (TcupError, OSError) as error:
                    logger.warning("The page is behind: %s", error)
                pause = least if asked else max(least, (time.process_time() - began) / _MOST_BUSY)
        finally:
            server.shutdown()


def _saved(shown: _Shown, target: Path | None) -> _Shown:
    if target:
        write_file(target, page(shown.title, shown.html).encode(errors="replace"))
    return shown
