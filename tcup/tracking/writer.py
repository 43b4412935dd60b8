"""Brings a sweep's runs up to date with a snapshot. After the first time, it looks only at what changed."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Set

from tcup.record.entries import FINISHED
from tcup.record.snapshot import Snapshot
from tcup.tracking import content
from tcup.tracking.runs import Runs
from tcup.tracking.view import view_state


class Writer:
    """Its methods yield after each run that they write, so that a caller can watch them or give up."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self._begun = False
        self._front: set[int] = set()
        self._owed: set[int] = set()
        """Finished trials whose runs are behind."""
        self._waiting: dict[int, float] = {}
        """Unfinished trials whose runs are behind, and since when."""
        self._unfinished: set[int] = set()

    def follow(self, snapshot: Snapshot, changed: Set[int], pause: float) -> Iterator[None]:
        """While the sweep runs. Unfinished trials take turns, about one for each `pause` seconds.

        So a few slow trials show their curves as they go, and each of many quick ones is written just once.
        """
        if not self._begun:
            changed, self._begun = snapshot.entries.keys(), True
            self._write_sweep(snapshot, live=True)
        self._note(snapshot, changed)
        yield from self._move_front(self._front_after(snapshot, changed))
        before = time.monotonic() - pause * len(self._waiting)
        due = {number for number, since in self._waiting.items() if since <= before}
        yield from self._write_trials(snapshot, self._owed | due, live=True)

    def finish(self, snapshot: Snapshot, changed: Set[int] = frozenset()) -> Iterator[None]:
        """Once no driver is at work."""
        self._note(snapshot, changed if self._begun else snapshot.entries.keys())
        self._write_sweep(snapshot, live=False)
        for name, trials in content.variants(snapshot).items():
            self.runs.write(name, content.variant_content(snapshot, trials, live=False))
            yield
        yield from self._move_front(content.front_trials(snapshot))
        yield from self._write_trials(snapshot, self._owed | self._unfinished, live=False)

    def _write_sweep(self, snapshot: Snapshot, live: bool) -> None:
        self.runs.write(None, content.sweep_content(snapshot, live))
        self.runs.share_view(view_state(snapshot))

    def _note(self, snapshot: Snapshot, changed: Iterable[int]) -> None:
        for number in changed:
            trial = snapshot.entries[number]
            if snapshot.state(trial) in FINISHED:
                self._owed.add(number)
                self._unfinished.discard(number)
                self._waiting.pop(number, None)
            else:
                self._unfinished.add(number)
                if snapshot.chain(trial)[0].state != "pending" or self.runs.run_id(number):
                    self._waiting.setdefault(number, time.monotonic())

    def _front_after(self, snapshot: Snapshot, changed: Set[int]) -> set[int]:
        """Only a changed trial can join the front, unless one that was on it has failed."""
        if not changed:
            return self._front
        if any(snapshot.state(snapshot.entries[number]) == "failed" for number in self._front & changed):
            return content.front_trials(snapshot)
        candidates = {
            number: snapshot.trials[number] for number in sorted(self._front | changed) if number >= 0
        }
        return content.front_trials(dataclasses.replace(snapshot, trials=candidates))

    def _move_front(self, front: set[int]) -> Iterator[None]:
        for number in sorted(front ^ self._front):
            if number not in self._owed and self.runs.run_id(number):
                self.runs.tag(number, {"pareto": content.safe_value(number in front)})
            self._front ^= {number}
            yield

    def _write_trials(self, snapshot: Snapshot, numbers: Set[int], live: bool) -> Iterator[None]:
        for number in sorted(numbers):
            trial = snapshot.entries[number]
            run = content.trial_content(snapshot, trial, number in self._front, live)
            if run.parent is not None and self.runs.run_id(run.parent) is None:
                self.runs.write(run.parent, content.variant_content(snapshot, [trial], live))
            self.runs.write(number, run)
            self._owed.discard(number)
            self._waiting.pop(number, None)
            yield
