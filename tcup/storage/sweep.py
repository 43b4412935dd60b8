"""Reads and writes a sweep's folder: the one account of what ran, which Tune, Optuna and MLflow follow."""

import dataclasses
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tcup.errors import InputError
from tcup.files import PARTIAL, atomic_write, cache_folder, file_lock, remove, short_hash
from tcup.storage.checksums import MISSING, Damaged, dump_entry, parse_entry, parse_versioned
from tcup.storage.lease import DRIVER, Heartbeat, Lease, driver_is_alive
from tcup.storage.locations import Location, open_store
from tcup.storage.manifest import CHECKSUMS, SMALL, verify, with_checksums
from tcup.storage.migrations import migrate_config, migrate_stage, migrate_trial
from tcup.storage.pareto import Point
from tcup.storage.schema import (
    FINISHED,
    SWEEP_FORMAT,
    Counts,
    Page,
    Picked,
    Report,
    StageRun,
    SweepConfig,
    Trial,
)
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
REPAIR = "To repair it, give the command that made the sweep again (and then `tcup blend`, for a blend)."
_RESTORE = "Restore it from a copy of the sweep. Without one, "
_COUNTS = "counts.json"
_FRONT = "keep-front.json"
_PAGE_SIZE = 100
"""A stage's reports move out of stage.json so many at a time, so that a step's cost does not grow."""
_LOGS_KEPT = 20

E = TypeVar("E", bound=BaseModel)
Rungs = Sequence[Mapping[str, Point]]
"""For each rung, the point of every stage that has reached it, by key."""


def state_name(key: str, step: int, rank: int) -> str:
    return f"stages/{key}/state/{step}/{rank}"


def _page_name(key: str, page: str) -> str:
    return f"stages/{key}/reports/{page}.json"


class SweepStorage:
    """A sweep's folder. With a `lease`, it refuses to write once another driver has taken over."""

    def __init__(self, store: Store, config: SweepConfig, lease: Lease | None = None) -> None:
        self.store = store
        self.config = config
        self._lease = lease
        self._pages: dict[str, dict[str, list[Report]]] = {}
        """By stage, its pages of reports as they were last read or written. A page never changes."""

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
        """None if the store holds no sweep."""
        try:
            content = store.read(CONFIG)
            if content is not None:
                config = parse_versioned(SweepConfig, content, store.shown(CONFIG))
                return cls(store, migrate_config(config, store))
            if store.read(DRIVER) is not None and store.names("trials"):
                raise Damaged(store.shown(CONFIG), MISSING)
        except OSError as error:
            raise InputError(f"{store.location}: cannot be read: {error}") from None
        except Damaged as error:
            advice = (
                f"{_RESTORE}start a new sweep with another --out. Its checkpoints still open on their own."
            )
            raise Damaged(error.where, f"{error.fault}. {advice}") from None
        return None

    # Reading

    def read(self) -> SweepState:
        """What the folder holds now. Raises Damaged if an entry is damaged or lost."""
        state = self.salvage()
        if state.damage:
            first, *others = state.damage
            more = f" (the first of {len(state.damage):,} damaged or missing files)" if others else ""
            raise Damaged(self.store.shown(first.name), f"{first.fault}{more}. {REPAIR}")
        return state

    def salvage(self) -> SweepState:
        """Like `read`, but what a driver can repair is listed in `damage`. Such a stage shows as pending."""
        damage: list[Damage] = []
        # The counts are read first, because a running driver only adds to what they promise.
        counts = self._read_entries(Counts, [_COUNTS], damage).get(_COUNTS, Counts())
        self._read_entries(Heartbeat, [DRIVER], damage)
        trials = self._read_trials()
        damage += [Damage(trial_name(number), MISSING) for number in range(len(trials), counts.trials)]
        found = self._read_entries(Trial, self._entry_names("blends"), damage)
        blends = {blend.id: migrate_trial(blend) for blend in found.values()}

        entries = [*trials.values(), *blends.values()]
        planned = {
            key: name for each in entries for name, key in zip(each.settings, each.stages, strict=True)
        }
        finished = {key for each in entries if each.id < counts.trials for key in each.stages}
        finished.difference_update(counts.unfinished)
        alive, stages = driver_is_alive(self.store), {}
        for key, run in zip(planned, self._read_stages(list(planned)), strict=True):
            # A stage that has not started has no file either.
            if run is None and (key in finished or (not alive and self._has_checkpoints(key))):
                run = Damage(stage_name(key), MISSING, key)
            if isinstance(run, Damage):
                damage.append(run)
            if not isinstance(run, StageRun):
                run = StageRun(key=key, name=planned[key])
            stages[key] = run.changed(state="pending") if run.state == "running" and not alive else run
        return SweepState(self.config, trials, stages, blends, damage, self.read_flags())

    def read_again(self, known: SweepState) -> SweepState:
        """Like `read`, but it trusts the `known` trials, and the stages that have ended well."""
        names = [trial_name(n) for n in range(len(known.trials), len(self._entry_names("trials")))]
        new = [migrate_trial(each) for each in self._read_entries(Trial, names, []).values()]
        stages = {
            key: StageRun(key=key, name=name)
            for trial in new
            for name, key in zip(trial.settings, trial.stages, strict=True)
        } | dict(known.stages)
        keys = [key for key, run in stages.items() if run.state not in ("complete", "pruned")]
        stages |= {run.key: run for run in self.read_stages(keys) if run}
        trials = {**known.trials, **{trial.id: trial for trial in new}}
        return dataclasses.replace(known, trials=trials, stages=stages, flags=self.read_flags())

    def read_flags(self) -> frozenset[str]:
        return frozenset(self.store.names("flagged"))

    def read_stages(self, keys: list[str]) -> list[StageRun | None]:
        """A damaged file counts as missing, so that what it stood for is done again."""
        return [run if isinstance(run, StageRun) else None for run in self._read_stages(keys)]

    def read_stage(self, key: str) -> StageRun | None:
        return self.read_stages([key])[0]

    def _entry_names(self, folder: str) -> list[str]:
        names = [name for name in self.store.names(folder) if re.fullmatch(r"\d{5,}\.json", name)]
        return [f"{folder}/{name}" for name in sorted(names, key=lambda name: (len(name), name))]

    def _read_entries(self, kind: type[E], names: Sequence[str], damage: list[Damage]) -> dict[str, E]:
        """Those that are there and whole, by name. The damaged ones are added to `damage`."""
        entries = {}
        for name, content in zip(names, self.store.read_many(names), strict=True):
            try:
                if content is not None:
                    entries[name] = parse_entry(kind, content, name)
            except Damaged as error:
                damage.append(Damage(name, error.fault))
        return entries

    def _read_trials(self) -> dict[int, Trial]:
        """Trials are numbered without gaps, and nothing can make up for one that is lost."""
        damage: list[Damage] = []
        names = [trial_name(number) for number in range(len(self._entry_names("trials")))]
        found = self._read_entries(Trial, names, damage)
        for name in names:
            if name not in found:
                fault = next((each.fault for each in damage if each.name == name), MISSING)
                advice = (
                    f"{_RESTORE}delete it and the later files in trials/, and give the command that made the "
                    "sweep again. New trials then take their places."
                )
                raise Damaged(self.store.shown(name), f"{fault}. {advice}")
        return {trial.id: migrate_trial(trial) for trial in found.values()}

    def _read_stages(self, keys: Sequence[str]) -> list[StageRun | Damage | None]:
        runs: list[StageRun | Damage | None] = []
        for key, content in zip(keys, self.store.read_many(list(map(stage_name, keys))), strict=True):
            try:
                runs.append(None if content is None else self._parse_stage(key, content))
            except Damaged as error:
                runs.append(Damage(error.where, error.fault, key))
        return runs

    def _parse_stage(self, key: str, content: bytes) -> StageRun:
        run = parse_entry(StageRun, content, stage_name(key))
        if run.pages:
            known = dict(self._pages.get(key, {}))
            unread = {page: _page_name(key, page) for page in run.pages if page not in known}
            for page, stored in zip(unread, self.store.read_many(list(unread.values())), strict=True):
                if stored is None:
                    raise Damaged(unread[page], MISSING)
                known[page] = parse_entry(Page, stored, unread[page]).reports
            self._pages[key] = {page: known[page] for page in run.pages}
            reports: list[Report] = []
            for page in run.pages:
                reports += known[page]
            run = run.changed(pages=[], reports=reports + run.reports)
        return migrate_stage(run, self.config)

    def _has_checkpoints(self, key: str) -> bool:
        return any(map(str.isdecimal, self.store.names(f"stages/{key}/checkpoints")))

    # Writing

    def write_config(self) -> None:
        self.config = self.config.model_copy(update={"format": SWEEP_FORMAT})
        self._write(CONFIG, self.config)

    def write_trial(self, trial: Trial) -> None:
        self._write(trial_name(trial.id), trial)

    def write_stage(self, run: StageRun) -> None:
        """Each full page of reports is written once, to a file of its own."""
        paged = len(run.reports) // _PAGE_SIZE * _PAGE_SIZE
        known, pages = iter(self._pages.get(run.key, {}).items()), {}
        for start in range(0, paged, _PAGE_SIZE):
            reports = run.reports[start : start + _PAGE_SIZE]
            page, stored = next(known, ("", None))
            if reports != stored:
                page = short_hash(Page(reports=reports).model_dump_json())
                self._write(_page_name(run.key, page), Page(reports=reports))
            pages[page] = reports
        if pages:
            self._pages[run.key] = pages
        self._write(stage_name(run.key), run.changed(pages=list(pages), reports=run.reports[paged:]))

    def write_counts(self, state: SweepState) -> None:
        """Note how far the sweep has come, so that a reader notices when files go missing."""
        unfinished = [key for key, run in state.stages.items() if run.state not in FINISHED]
        self._write(_COUNTS, Counts(trials=len(state.trials), unfinished=unfinished))

    def _write(self, name: str, entry: BaseModel) -> None:
        self._confirm_lease()
        self.store.write(name, dump_entry(entry))

    def seconds(self) -> float:
        """How long drivers have run the sweep, if this is one."""
        return self._lease.seconds() if self._lease else 0.0

    def _confirm_lease(self) -> None:
        if self._lease:
            self._lease.confirm()

    # Checkpoints and resume states

    def fetch(self, name: str, into: Path) -> Path:
        """A checkpoint, a resume state or the corpus, as `Store.fetch` gives it, once it is verified."""
        try:
            folder = self.store.fetch(name, into)
        except FileNotFoundError:
            raise Damaged(self.store.shown(name), MISSING) from None
        verify(folder, self.store.shown(name), checkpoint="/checkpoints/" in name)
        return folder

    def tidy_stage(self, run: StageRun) -> None:
        """Delete every checkpoint and state that `run` does not list, half-written ones included."""
        self._confirm_lease()
        for folder, steps in (("checkpoints", run.stored), ("state", [run.resume_step])):
            for name in set(self.store.names(f"stages/{run.key}/{folder}")) - set(map(str, steps)):
                if name.lstrip("-").isdecimal() or name.startswith(PARTIAL):
                    self.store.delete(f"stages/{run.key}/{folder}/{name}")

    def copy_stage(self, run: StageRun, source: "SweepStorage") -> StageRun:
        """Take a complete stage from another sweep."""
        if self.read_stage(run.key) is None:  # Or a copy that is cut off would look like a lost stage.json.
            self.write_stage(StageRun(key=run.key, name=run.name))
        for step in run.stored:
            name = checkpoint_name(run.key, step)
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                folder = source.fetch(name, Path(scratch))
                self.store.delete(name)
                self.store.put_folder(name, copy_of(folder))
        copied = run.changed(reused=True)
        self.write_stage(copied)
        return copied

    def write_pick(self, picked: Picked) -> None:
        self.store.write(f"picks/{picked.stage}-{picked.step}.json", dump_entry(picked))

    def read_picks(self) -> list[Picked]:
        names = [f"picks/{name}" for name in self.store.names("picks")]
        return list(self._read_entries(Picked, names, []).values())

    def set_flagged(self, checkpoint: Checkpoint, flagged: bool) -> None:
        """Keep the verdict of a full audit on validation data, so that every reader's front follows it."""
        self._set_mark(f"flagged/{flag_name(checkpoint.stage, checkpoint.step, checkpoint.time)}", flagged)

    # What the driver tells its workers

    def set_stop_mark(self, wanted: bool, now: bool = False) -> None:
        """While it is set, every stage stops at its next checkpoint. With `now`, a command stops at once."""
        self._set_mark("stop", wanted, b"now" * now)

    def has_stop_mark(self) -> bool:
        return self.store.read("stop") is not None

    def must_stop_now(self) -> bool:
        return bool(self.store.read("stop"))

    def _set_mark(self, name: str, wanted: bool, content: bytes = b"") -> None:
        self._confirm_lease()
        if wanted:
            self.store.write(name, content)
        else:
            self.store.delete(name)

    def write_rungs(self, rungs: Rungs) -> None:
        self._confirm_lease()
        self.store.write_json("rungs.json", rungs)

    def read_rungs(self) -> Rungs:
        return self.store.read_json("rungs.json") or []

    def write_front(self, points: Sequence[Point]) -> None:
        self._confirm_lease()
        self.store.write_json(_FRONT, points)

    def read_front(self) -> Sequence[Point]:
        """Under `keep: front`, the front of the finished stages."""
        return self.store.read_json(_FRONT) or []

    def put_data(self, folder: Path) -> None:
        """Copy the prepared corpus in, for workers on other machines. Sweeps inside it are left out."""

        def is_data(path: Path) -> bool:
            return not (path / CONFIG).exists() and path.resolve() != cache_folder().resolve()

        # The folder's name changes with what a revision adds to it, such as a pretrained model.
        marker = self.config.data.model_copy(update={"source": folder.name})
        if self.store.read("data.json") != dump_entry(marker):
            self.store.delete("data.json")
            self.store.delete("data")
            self.store.put_folder("data", with_checksums(copy_of(folder, is_data)))
            self.store.write("data.json", dump_entry(marker))

    def fetch_data(self) -> Path:
        """The prepared corpus, in this machine's cache. Sweeps with the same files share one copy."""
        content = self.store.read(f"data/{CHECKSUMS}") or self.config.id
        target = cache_folder() / "fetched" / short_hash(content)
        target.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(target):
            with suppress(Damaged):
                verify(target, str(target), checkpoint=False, hash_up_to=SMALL)
                return target
            try:
                with atomic_write(target) as draft:
                    fetched = self.fetch("data", draft)
                    if fetched != draft:
                        copy_of(fetched)(draft)
            except Damaged:
                self.store.delete("data.json")  # The next driver then copies the corpus in again.
                raise
        return target

    def logs(self) -> Path:
        """A local folder for the driver's logs. The cache keeps those of the latest remote sweeps."""
        folder = self.store.folder / "logs" if self.store.folder else cache_folder() / "logs" / self.config.id
        folder.mkdir(parents=True, exist_ok=True)
        if not self.store.folder:
            with suppress(OSError):  # Another driver may be doing the same.
                folder.touch()
                for old in sorted(folder.parent.iterdir(), key=_last_change)[:-_LOGS_KEPT]:
                    remove(old)
        return folder


def _last_change(folder: Path) -> float:
    return max(path.stat().st_mtime for path in (folder, *folder.glob("*")))
