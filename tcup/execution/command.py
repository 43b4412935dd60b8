"""The context of a stage that is a command. It runs the command, and reports on its behalf."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tcup.execution.context import StageContext
from tcup.protocol.process import Command
from tcup.protocol.script import Script, numbers
from tcup.storage.stores import files_in, replace_links

_OF_A_PROCESS_GROUP = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
)
"""Ray Train sets these, and a script that found them would try to join the worker's group."""
_REMOTE_POLL_SECONDS = 5


class CommandContext(StageContext):
    """Its folder is known to be whole only at its end, so its last report gets the checkpoint."""

    _reports_ahead = True

    def run_command(
        self, script: Script, words: Sequence[str], flags: Sequence[str], parent: Path | None
    ) -> None:
        step, metrics, looked = 0, dict[str, float](), time.monotonic()

        def report(line: dict[str, Any]) -> bool:
            nonlocal step, metrics
            values = numbers(line)
            now = int(values.pop("step", step + 1))
            if not values:
                return True
            step, metrics = now, (metrics if now == step else {}) | values
            self._pack.child_cpu_seconds = command.cpu_seconds
            return self.report(step, metrics)

        def go_on() -> bool:
            nonlocal looked
            self._pack.child_cpu_seconds = command.cpu_seconds
            self.progress(step)
            if self._storage.store.folder or time.monotonic() - looked >= _REMOTE_POLL_SECONDS:
                looked = time.monotonic()
                self._check_still_wanted()
                return not (self._pack.worker.interrupted() or self._storage.must_stop_now())
            return not self._pack.worker.interrupted()

        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch, self._log(Path(scratch)) as (log, shown):
            (out := Path(scratch, "out")).mkdir()
            arguments = script.arguments(words, out=out, parent=parent, data=self.data, seed=self.seed)
            command = Command([*arguments, *flags], log, shown, script.working_folder, self._environment())
            ended = command.run(report, go_on)
            self._pack.child_cpu_seconds = command.cpu_seconds
            if not ended:
                self.end("pending")
            elif not metrics:
                example = f'{{"{self._config.select(self._job.stage)}": 0.5}}'
                raise command.failed(
                    f"its command never reported; it should print JSON lines, like {example}"
                )
            elif not any(files_in(out)):
                raise command.failed(
                    "its command wrote no checkpoint; it should save files in the folder {out}"
                )
            else:
                self.run = self.run.changed(last_step=step)
                self.report(step, metrics, lambda folder: _move(out, folder))

    @contextmanager
    def _log(self, scratch: Path) -> Iterator[tuple[Path, str]]:
        store, name = self._storage.store, f"stages/{self.run.key}/output.log"
        file = store.folder / name if store.folder else scratch / "output.log"
        try:
            yield file, store.shown(name)
        finally:
            if not store.folder and file.exists():
                store.write(name, (store.read(name) or b"") + file.read_bytes())

    def _environment(self) -> dict[str, str]:
        """A script sees its own card as the only one, and none if it was given none."""
        kind, _, index = self._pack.worker.device.partition(":")
        visible, place = os.environ.get("CUDA_VISIBLE_DEVICES"), int(index or 0)
        card = "" if kind == "cpu" else visible.split(",")[place] if visible else str(place)
        inherited = {name: value for name, value in os.environ.items() if name not in _OF_A_PROCESS_GROUP}
        return inherited | {"CUDA_VISIBLE_DEVICES": card, "OMP_NUM_THREADS": str(self.threads)}


def _move(out: Path, folder: Path) -> None:
    replace_links(out)  # A relative one would lose its target.
    for each in out.iterdir():
        shutil.move(each, folder)
