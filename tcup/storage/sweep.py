"""A sweep's folder: the one account of what ran, which Tune, Optuna and MLflow follow."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tcup.errors import InputError
from tcup.files import PARTIAL, cache_folder, file_lock
from tcup.storage.checksums import MISSING, Damaged, dump_entry, parse_entry
from tcup.storage.checksums import parse_versioned as parse_versioned
from tcup.storage.lease import DRIVER, Heartbeat, driver_is_alive
from tcup.storage.locations import Location, open_store
from tcup.storage.manifest import verify, with_checksums
from tcup.storage.migrations import migrate_config, migrate_stage, migrate_trial
from tcup.storage.pareto import Point
from tcup.storage.schema import Entry, StageRun, SweepConfig, Trial
from tcup.storage.spares import SPARE_HEADER, inventory, spare_trials
from tcup.storage.state import (
    Checkpoint,
    Damage,
    SweepState,
    checkpoint_name,
    flag_name,
    stage_name,
    trial_name,
)
from tcup.storage.stores import Store, copy_of

CONFIG = "sweep.json"
REPAIR = "To repair it, give the command that made the sweep again, and `tcup blend` for a blend."
_ENTRY = re.compile(r"(trials|blends)/\d{5,}\.json")
_OF_A_STEP = re.compile(r"stages/(\w+)/(checkpoints|state)/(-?\d+)(/\d+)?")
_NAMED = 5

E = TypeVar("E", bound=BaseModel)
Rungs = Sequence[Mapping[str, Point]]
"""For each rung, the point of every stage that has reached it, by key."""


def _parse(kind: type[E], content: bytes | None, name: str) -> E | Damage:
    try:
        return Damage(name, MISSING) if content is None else parse_entry(kind, content, name)
    except Damaged as error:
        return Damage(name, error.fault)


def state_name(key: str, step: int, rank: int) -> str:
    return f"stages/{key}/state/{step}/{rank}"


class SweepStorage:
    def __init__(self, store: Store, config: SweepConfig, damage: Sequence[Damage] = ()) -> None:
        self.store = store
        self.config = config
        self._damage = damage

    @classmethod
    def open(cls, location: Location) -> "SweepStorage":
        store = open_store(location)
        storage = cls.find(store)
        if storage is None:
            missing = store.folder and not store.folder.exists()
            raise InputError(f"{location}: not a sweep ({'no such folder' if missing else f'no {CONFIG}'})")
        return storage

    @classmethod
    def find(cls, store: Store) -> "SweepStorage | None":
        def config(name: str) -> SweepConfig | None:
            try:
                content = store.read(name)
            except OSError as error:
                raise InputError(f"{store.location}: cannot be read: {error}") from None
            return (
                None
                if content is None
                else migrate_config(parse_versioned(SweepConfig, content, store.uri(name)))
            )

        try:
            found = config(CONFIG)
        except Damaged as error:
            with suppress(Damaged):
                if spare := config(SPARE_HEADER):
                    return cls(store, spare, [Damage(CONFIG, error.fault)])
            raise error from None
        if found is None and (spare := config(SPARE_HEADER)):
            return cls(store, spare, [Damage(CONFIG, MISSING)])
        return cls(store, found) if found else None

    def read(self) -> SweepState:
        """What the folder holds now."""
        expected, damage = inventory(self.store), list(self._damage)
        beat = _parse(Heartbeat, self.store.read(DRIVER), DRIVER)
        if isinstance(beat, Damage) and (beat.fault != MISSING or DRIVER in expected):
            damage.append(beat)
        entries = sorted(
            map(migrate_trial, self._entries(expected, damage)),
            key=lambda trial: (trial.id < 0, abs(trial.id)),
        )
        planned = {
            key: name for trial in entries for name, key in zip(trial.settings, trial.stages, strict=True)
        }
        alive, stages = driver_is_alive(self.store), {}
        for (key, name), run in zip(
            planned.items(), self._read(StageRun, list(map(stage_name, planned))), strict=True
        ):
            if isinstance(run, Damage):
                # A stage that has not started has no file either.
                if run.fault != MISSING or run.name in expected or (not alive and self._has_checkpoints(key)):
                    damage.append(Damage(run.name, run.fault, key))
                run = StageRun(key=key, name=name)
            run = migrate_stage(run, self.config)
            stages[key] = run.changed(state="pending") if run.state == "running" and not alive else run
        trials, blends = (
            {each.id: each for each in entries if (each.id < 0) is kind} for kind in (False, True)
        )
        return SweepState(self.config, trials, stages, blends, damage, frozenset(self.store.names("flagged")))

    def _entries(self, expected: Collection[str], damage: list[Damage]) -> list[Trial]:
        trials, blends = (
            [name for each in self.store.names(kind) if _ENTRY.fullmatch(name := f"{kind}/{each}")]
            for kind in ("trials", "blends")
        )
        # Trials are numbered without gaps, which tells of a lost file where there is no inventory.
        names = {*trials, *blends, *filter(_ENTRY.fullmatch, expected), *map(trial_name, range(len(trials)))}
        found = self._read(Trial, sorted(names))
        lost = [each for each in found if isinstance(each, Damage)]
        damage += lost
        spares = spare_trials(self.store) if lost else {}
        restored = [spares[each.name] for each in lost if each.name in spares]
        return [each for each in found if isinstance(each, Trial)] + restored

    def _has_checkpoints(self, key: str) -> bool:
        names = self.store.names(f"stages/{key}/checkpoints") if self.store.folder else []
        return any(map(str.isdecimal, names))

    def warn_of(self, damage: Sequence[Damage]) -> None:
        if damage:
            lines = [f"  {each}" for each in damage[:_NAMED]]
            lines += [f"  and {len(damage) - _NAMED:,} more"] if damage[_NAMED:] else []
            about = f"the sweep in {self.store.location} is damaged, so its results may be incomplete:"
            warnings.warn("\n".join([about, *lines, REPAIR]), stacklevel=1)

    def _read(self, kind: type[E], names: Sequence[str]) -> list[E | Damage]:
        return [_parse(kind, *each) for each in zip(self.store.read_many(names), names, strict=True)]

    def read_stages(self, keys: list[str]) -> list[StageRun | None]:
        """A damaged file counts as missing, so that what it stood for is done again."""
        found = self._read(StageRun, list(map(stage_name, keys)))
        return [migrate_stage(run, self.config) if isinstance(run, StageRun) else None for run in found]

    def read_stage(self, key: str) -> StageRun | None:
        run = _parse(StageRun, self.store.read(stage_name(key)), key)
        return migrate_stage(run, self.config) if isinstance(run, StageRun) else None

    def write_config(self) -> None:
        self._write(CONFIG, self.config)
        self._write(SPARE_HEADER, self.config)

    def write_trial(self, trial: Trial) -> None:
        self._write(trial_name(trial.id), trial)

    def write_stage(self, run: StageRun) -> None:
        self._write(stage_name(run.key), run)

    def _write(self, name: str, entry: Entry) -> None:
        self.store.write(name, dump_entry(entry))

    def fetch(self, name: str, into: Path) -> Path:
        """A checkpoint, a resume state or the corpus, as `Store.fetch` gives it, once it is verified."""
        step, where = _OF_A_STEP.fullmatch(name), self.store.shown(name)
        try:
            try:
                folder = self.store.fetch(name, into)
            except FileNotFoundError:
                raise Damaged(where, MISSING) from None
            verify(folder, where, checkpoint=step is not None and step[2] == "checkpoints")
        except Damaged:
            if step:
                self.suspect(step[1], int(step[3]))
            raise
        return folder

    def suspect(self, key: str, step: int) -> None:
        """Have the next driver verify this step's folders, and train the stage again if they are damaged."""
        with suppress(OSError):
            self.store.write(f"suspects/{key}_{step}", b"")

    def suspects(self) -> set[tuple[str, int]]:
        found = (re.fullmatch(r"([0-9a-f]+)_(-?\d+)", name) for name in self.store.names("suspects"))
        return {(each[1], int(each[2])) for each in found if each}

    def forget_suspects(self, but: Collection[str]) -> None:
        for key, step in self.suspects():
            if key not in but:
                self.store.delete(f"suspects/{key}_{step}")

    def tidy_stage(self, run: StageRun) -> None:
        """Delete every checkpoint and state that `run` does not list, half-written ones included."""
        for folder, steps in (("checkpoints", run.stored), ("state", [run.resume_step])):
            for name in set(self.store.names(f"stages/{run.key}/{folder}")) - set(map(str, steps)):
                if name.lstrip("-").isdecimal() or name.startswith(PARTIAL):
                    self.store.delete(f"stages/{run.key}/{folder}/{name}")

    def copy_stage(self, run: StageRun, source: "SweepStorage") -> StageRun:
        for step in run.stored:
            name = checkpoint_name(run.key, step)
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                self.store.put_folder(name, copy_of(source.fetch(name, Path(scratch))))
        copied = run.changed(reused=True)
        self.write_stage(copied)
        return copied

    def set_flagged(self, checkpoint: Checkpoint, flagged: bool) -> None:
        """Keep the verdict of a full audit on validation data, so that every reader's front follows it."""
        name = f"flagged/{flag_name(checkpoint.stage, checkpoint.step, checkpoint.time)}"
        if flagged:
            self.store.write(name, b"")
        else:
            self.store.delete(name)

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
        """Copy the prepared corpus in, for workers on other machines. Sweeps inside it are left out."""

        def is_data(path: Path) -> bool:
            return not (path / CONFIG).exists() and path.resolve() != cache_folder().resolve()

        if self.store.read("data.json") is None:
            self.store.put_folder("data", with_checksums(copy_of(folder, is_data)))
            self._write("data.json", self.config.data)

    def fetch_data(self) -> Path:
        """The prepared corpus, copied to this machine once."""
        target = cache_folder() / "fetched" / self.config.id
        target.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(target):
            if not target.is_dir():
                partial_copy = target.with_suffix(".partial")
                shutil.rmtree(partial_copy, ignore_errors=True)
                try:
                    fetched = self.fetch("data", partial_copy)
                except Damaged:
                    self.store.delete("data.json")  # The next driver then copies the corpus in again.
                    raise
                if fetched != partial_copy:
                    copy_of(fetched)(partial_copy)
                partial_copy.rename(target)
        return target

    def logs(self) -> Path:
        """A folder on this machine for the driver's logs."""
        folder = self.store.folder / "logs" if self.store.folder else cache_folder() / "logs" / self.config.id
        folder.mkdir(parents=True, exist_ok=True)
        return folder
