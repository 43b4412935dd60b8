"""Brings a sweep's runs up to date with a snapshot. After the first time, it looks only at what changed."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Set

from tcup.storage.schema import FINISHED
from tcup.storage.state import SweepState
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

    def follow(self, state: SweepState, changed: Set[int], pause: float) -> Iterator[None]:
        """While the sweep runs. Unfinished trials take turns, about one for each `pause` seconds.

        So a few slow trials show their curves as they go, and each of many quick ones is written just once.
        """
        if not self._begun:
            changed, self._begun = state.entries.keys(), True
            self._write_sweep(state, live=True)
        self._note(state, changed)
        yield from self._move_front(self._front_after(state, changed))
        before = time.monotonic() - pause * len(self._waiting)
        due = {number for number, since in self._waiting.items() if since <= before}
        yield from self._write_trials(state, self._owed | due, live=True)

    def finish(self, state: SweepState, changed: Set[int] = frozenset()) -> Iterator[None]:
        """Once no driver is at work."""
        self._note(state, changed if self._begun else state.entries.keys())
        self._write_sweep(state, live=False)
        for name, trials in content.variants(state).items():
            self.runs.write(name, content.variant_content(state, trials, live=False))
            yield
        yield from self._move_front(content.front_trials(state))
        yield from self._write_trials(state, self._owed | self._unfinished, live=False)

    def _write_sweep(self, state: SweepState, live: bool) -> None:
        self.runs.write(None, content.sweep_content(state, live))
        self.runs.share_view(view_state(state))

    def _note(self, state: SweepState, changed: Iterable[int]) -> None:
        for number in changed:
            trial = state.entries[number]
            if state.status(trial) in FINISHED:
                self._owed.add(number)
                self._unfinished.discard(number)
                self._waiting.pop(number, None)
            else:
                self._unfinished.add(number)
                if state.chain(trial)[0].state != "pending" or self.runs.run_id(number):
                    self._waiting.setdefault(number, time.monotonic())

    def _front_after(self, state: SweepState, changed: Set[int]) -> set[int]:
        """Only a changed trial can join the front, unless one that was on it has failed."""
        if not changed:
            return self._front
        if any(state.status(state.entries[number]) == "failed" for number in self._front & changed):
            return content.front_trials(state)
        candidates = {number: state.trials[number] for number in sorted(self._front | changed) if number >= 0}
        return content.front_trials(dataclasses.replace(state, trials=candidates))

    def _move_front(self, front: set[int]) -> Iterator[None]:
        for number in sorted(front ^ self._front):
            if number not in self._owed and self.runs.run_id(number):
                self.runs.tag(number, {"pareto": content.safe_value(number in front)})
            self._front ^= {number}
            yield

    def _write_trials(self, state: SweepState, numbers: Set[int], live: bool) -> Iterator[None]:
        for number in sorted(numbers):
            trial = state.entries[number]
            run = content.trial_content(state, trial, number in self._front, live)
            if run.parent is not None and self.runs.run_id(run.parent) is None:
                self.runs.write(run.parent, content.variant_content(state, [trial], live))
            self.runs.write(number, run)
            self._owed.discard(number)
            self._waiting.pop(number, None)
            yield
