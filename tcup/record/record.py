"""A sweep's folder: the one account of what ran, which Tune, Optuna and MLflow follow."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import ValidationError

from tcup.cache import cache_folder
from tcup.errors import InputError
from tcup.record.entries import FORMAT, Entry, Header, StageRun, Trial
from tcup.record.lease import driver_is_alive
from tcup.record.locations import Location, open_store
from tcup.record.pareto import Point
from tcup.record.snapshot import Snapshot, checkpoint_name
from tcup.record.store import Store, copy_of

HEADER = "sweep.json"

E = TypeVar("E", bound=Entry)
Rungs = Sequence[Mapping[str, Point]]
"""For each rung, the point of every stage that has reached it, by key."""


def parse_versioned(kind: type[E], content: bytes, where: str) -> E:
    """Read an entry that carries a format version."""
    try:
        document = json.loads(content)
        found = document["format"]
        if found > FORMAT:
            raise InputError(
                f"{where}: written in format version {found} by a newer tcup; "
                f"this one reads up to version {FORMAT}"
            )
        return kind.model_validate(document)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{where}: damaged, or not written by tcup") from None


def _parse(kind: type[E], content: bytes | None) -> E | None:
    """A damaged file counts as missing, so that what it stood for is done again."""
    try:
        return None if content is None else kind.model_validate_json(content)
    except ValidationError:
        return None


def state_name(key: str, step: int, rank: int) -> str:
    return f"stages/{key}/state/{step}/{rank}"


class Record:
    def __init__(self, store: Store, header: Header) -> None:
        self.store = store
        self.header = header

    @classmethod
    def open(cls, location: Location) -> "Record":
        store = open_store(location)
        record = cls.find(store)
        if record is None:
            missing = store.folder and not store.folder.exists()
            raise InputError(f"{location}: not a sweep ({'no such folder' if missing else f'no {HEADER}'})")
        return record

    @classmethod
    def find(cls, store: Store) -> "Record | None":
        try:
            content = store.read(HEADER)
        except OSError as error:
            raise InputError(f"{store.location}: cannot be read: {error}") from None
        return None if content is None else cls(store, parse_versioned(Header, content, store.uri(HEADER)))

    def snapshot(self) -> Snapshot:
        names = [
            f"{kind}/{n}"
            for kind in ("trials", "blends")
            for n in self.store.names(kind)
            if n.endswith(".json")
        ]
        found = filter(None, map(partial(_parse, Trial), self.store.read_many(names)))
        entries = sorted(found, key=lambda trial: (trial.id < 0, abs(trial.id)))
        trials = {each.id: each for each in entries if each.id >= 0}
        planned = {
            key: name for trial in entries for name, key in zip(trial.settings, trial.stages, strict=True)
        }
        alive = driver_is_alive(self.store)
        stages = {}
        for (key, name), run in zip(planned.items(), self.read_stages(list(planned)), strict=True):
            run = run or StageRun(key=key, name=name)
            stages[key] = run.changed(state="pending") if run.state == "running" and not alive else run
        return Snapshot(self.header, trials, stages, {each.id: each for each in entries if each.id < 0})

    def read_stages(self, keys: list[str]) -> list[StageRun | None]:
        contents = self.store.read_many([f"stages/{key}/stage.json" for key in keys])
        return [_parse(StageRun, content) for content in contents]

    def read_stage(self, key: str) -> StageRun | None:
        return _parse(StageRun, self.store.read(f"stages/{key}/stage.json"))

    def write_header(self) -> None:
        self._write(HEADER, self.header)

    def write_trial(self, trial: Trial) -> None:
        self._write(f"{'blends' if trial.id < 0 else 'trials'}/{abs(trial.id):05}.json", trial)

    def write_stage(self, run: StageRun) -> None:
        self._write(f"stages/{run.key}/stage.json", run)

    def _write(self, name: str, entry: Entry) -> None:
        self.store.write(name, entry.model_dump_json(indent=1).encode())

    def tidy_stage(self, run: StageRun) -> None:
        """Delete every checkpoint and state that `run` does not list, half-written ones included."""
        for folder, steps in (("checkpoints", run.stored), ("state", [run.resume_step])):
            for name in set(self.store.names(f"stages/{run.key}/{folder}")) - set(map(str, steps)):
                self.store.delete(f"stages/{run.key}/{folder}/{name}")

    def copy_stage(self, run: StageRun, source: "Record") -> StageRun:
        for step in run.stored:
            name = checkpoint_name(run.key, step)
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                self.store.put_folder(name, copy_of(source.store.fetch(name, Path(scratch))))
        copied = run.changed(reused=True)
        self.write_stage(copied)
        return copied

    def set_stop_mark(self, wanted: bool) -> None:
        """While it is set, every stage stops at its next report."""
        if wanted:
            self.store.write("stop", b"")
        else:
            self.store.delete("stop")

    def has_stop_mark(self) -> bool:
        return self.store.read("stop") is not None

    def write_rungs(self, rungs: Rungs) -> None:
        self.store.write_json("rungs.json", rungs)

    def read_rungs(self) -> Rungs:
        return self.store.read_json("rungs.json") or []

    def write_front(self, points: Sequence[Point]) -> None:
        self.store.write_json("front.json", points)

    def read_front(self) -> Sequence[Point]:
        """Under `keep: front`, the front of the finished stages."""
        return self.store.read_json("front.json") or []

    def put_data(self, folder: Path) -> None:
        """Copy the prepared corpus in, for workers on other machines."""
        if self.store.read("data.json") is None:
            self.store.put_folder("data", copy_of(folder))
            self._write("data.json", self.header.data)

    def fetch_data(self) -> Path:
        """The prepared corpus, copied to this machine once."""
        target = cache_folder() / "fetched" / self.header.id
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.is_dir():
                partial_copy = target.with_suffix(".partial")
                shutil.rmtree(partial_copy, ignore_errors=True)
                fetched = self.store.fetch("data", partial_copy)
                if fetched != partial_copy:
                    shutil.copytree(fetched, partial_copy)
                partial_copy.rename(target)
        return target

    def logs(self) -> Path:
        """A folder on this machine for the driver's logs."""
        folder = self.store.folder / "logs" if self.store.folder else cache_folder() / "logs" / self.header.id
        folder.mkdir(parents=True, exist_ok=True)
        return folder
