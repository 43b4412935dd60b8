"""Decides when two stages are the same, and gives new ones their key and seed.

Stored settings are read through today's types before they are compared. A setting that has been added
since then takes its default on both sides, so it orphans nothing. A key is only a stage's name.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from tcup.protocol.settings import Settings
from tcup.protocol.trainable import Trainable
from tcup.record.entries import Header, Origin, Trial
from tcup.record.snapshot import Snapshot
from tcup.spec.configuration import Configuration


class StageIndex:
    def __init__(self, trainable: Trainable, own: Snapshot, reusable: Sequence[Snapshot] = ()) -> None:
        """It knows every stage of the sweep itself, and the complete ones of the `reusable` sweeps."""
        self._trainable, self._header = trainable, own.header
        self._types = {stage.name: stage.settings for stage in trainable.stages}
        self._stored: dict[str, tuple[str, int]] = {}
        for snapshot in (own, *reusable):
            for trial in snapshot.trials.values() if self._made_by_the_trainable(snapshot.header) else ():
                with suppress(ValidationError):  # Settings that today's types refuse match nothing.
                    self._learn(trial, snapshot, only_complete=snapshot is not own)

    def trial(self, number: int, configuration: Configuration) -> Trial:
        """The trial that runs a configuration, sharing whichever stages are stored already."""
        origin = self._header.origin or Origin(keys=[], settings={})
        keys, seeds = list(origin.keys), [0] * len(origin.keys)
        for name, settings in list(configuration.settings.items())[len(keys) :]:
            identity = self._identity(self._header, settings, keys, configuration.seed)
            # The seed leaves the settings out, so that variants with one seed meet the same noise.
            fresh_seed = int(_digest([configuration.seed, name]), 16) % 2**31
            key, seed = self._stored.get(identity, (identity, fresh_seed))
            keys.append(key)
            seeds.append(seed)
        return Trial(
            id=number,
            params=configuration.params,
            settings={name: each.model_dump(mode="json") for name, each in configuration.settings.items()}
            | origin.settings,
            stages=keys,
            stage_seeds=seeds,
            seed=configuration.seed,
            variant=configuration.variant,
        )

    def _made_by_the_trainable(self, header: Header) -> bool:
        same_stages = [stage.name for stage in header.stages] == list(self._types)
        return same_stages and header.spec["trainable"] == self._header.spec["trainable"]

    def _learn(self, trial: Trial, snapshot: Snapshot, only_complete: bool) -> None:
        for position, (name, key) in enumerate(zip(trial.settings, trial.stages, strict=True)):
            run = snapshot.stages[key]
            if run.origin is None and (run.state == "complete" or not only_complete):
                settings = self._types[name].model_validate(trial.settings[name])
                identity = self._identity(snapshot.header, settings, trial.stages[:position], trial.seed)
                self._stored.setdefault(identity, (key, trial.stage_seed(position)))

    def _identity(self, header: Header, settings: Settings, earlier: Sequence[str], seed: int) -> str:
        """A hash of all that decides the result of the stage that follows the `earlier` ones."""
        stage = header.stages[len(earlier)]
        return _digest(
            {
                "trainable": self._trainable.name,
                "stage": stage.name,
                "version": stage.version,
                "settings": settings.active(),
                "parent": earlier[-1] if earlier else None,
                "data": header.data.fingerprint,
                "data_settings": self._trainable.data_settings.model_validate(header.spec["data"]).active(),
                "seed": seed,
                "workers": stage.workers,
            }
        )


def stored_trials(
    snapshot: Snapshot, trainable: Trainable, configurations: Iterable[Configuration]
) -> list[Trial]:
    """The trials that run these configurations. After a revision, others may share their variant and seed."""
    index = StageIndex(trainable, snapshot)
    wanted = {(each.variant, index.trial(0, each).stages[-1]) for each in configurations}
    return [trial for trial in snapshot.trials.values() if (trial.variant, trial.stages[-1]) in wanted]


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
