"""Decides when two stages are the same, and gives new ones their key and seed.

Stored settings are read through today's types before they are compared. A setting that has been added
since then takes its default on both sides, so it orphans nothing. A key is only a stage's name.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from tcup.files import short_hash
from tcup.protocol.secrets import unmasked
from tcup.protocol.stage import Settings
from tcup.protocol.trainable import Trainable
from tcup.spec.spec import Configuration
from tcup.storage.schema import SweepConfig, Trial, WarmStart
from tcup.storage.state import SweepState


class StageIndex:
    def __init__(self, trainable: Trainable, own: SweepState, reusable: Sequence[SweepState] = ()) -> None:
        """It knows every stage of the sweep itself, and the complete ones of the `reusable` sweeps."""
        self._trainable, self._config = trainable, own.config
        self._stages = {stage.name: stage for stage in trainable.stages}
        self._stored: dict[str, tuple[str, int]] = {}
        for state in (own, *reusable):
            for trial in state.trials.values() if self._made_by_the_trainable(state.config) else ():
                with suppress(ValidationError):  # Settings that today's types refuse match nothing.
                    self._learn(trial, state, only_complete=state is not own)

    def trial(self, number: int, configuration: Configuration, chosen_by: str | None = None) -> Trial:
        """The trial that runs a configuration, sharing whichever stages are stored already."""
        origin = self._config.origin or WarmStart(keys=[], settings={})
        keys, seeds = list(origin.keys), [0] * len(origin.keys)
        for name, settings in list(configuration.settings.items())[len(keys) :]:
            key, seed = self._key_and_seed(name, settings, keys, configuration.seed)
            keys.append(key)
            seeds.append(seed)
        return Trial(
            id=number,
            params=configuration.params,
            settings={name: each.stored() for name, each in configuration.settings.items()} | origin.settings,
            stages=keys,
            stage_seeds=seeds,
            seed=configuration.seed,
            variant=configuration.variant,
            chosen_by=chosen_by,
        )

    def repeat(self, number: int, first: Trial, seed: int) -> Trial:
        """The trial that runs the last stage of `first` again, on the same parent with another seed."""
        *parents, _ = first.stages
        name = list(first.settings)[-1]
        settings = self._stages[name].load_settings(first.settings[name])
        key, stage_seed = self._key_and_seed(name, settings, parents, seed)
        return Trial(
            id=number,
            params=first.params,
            settings=first.settings,
            stages=[*parents, key],
            stage_seeds=[*map(first.stage_seed, range(len(parents))), stage_seed],
            seed=seed,
            chosen_by="repeat",
            repeats=first.id,
        )

    def _key_and_seed(
        self, name: str, settings: Settings, earlier: Sequence[str], seed: int
    ) -> tuple[str, int]:
        identity = self._identity(self._config, settings, earlier, seed)
        # The seed leaves the settings out, so that variants with one seed meet the same noise.
        return self._stored.get(identity, (identity, int(_digest([seed, name]), 16) % 2**31))

    def _made_by_the_trainable(self, config: SweepConfig) -> bool:
        same_stages = [stage.name for stage in config.stages] == list(self._stages)
        return same_stages and config.spec["trainable"] == self._config.spec["trainable"]

    def _learn(self, trial: Trial, state: SweepState, only_complete: bool) -> None:
        for position, (name, key) in enumerate(zip(trial.settings, trial.stages, strict=True)):
            run = state.stages[key]
            if trial.repeats is not None and key != trial.stages[-1]:
                continue  # Its parents have the first trial's seed.
            if run.origin is None and (run.state == "complete" or not only_complete):
                settings = self._stages[name].load_settings(trial.settings[name])
                identity = self._identity(state.config, settings, trial.stages[:position], trial.seed)
                self._stored.setdefault(identity, (key, trial.stage_seed(position)))

    def _data_settings(self, config: SweepConfig) -> dict[str, Any]:
        model = self._trainable.data_settings
        return model.model_validate(unmasked(config.spec["data"], model, "data")).active()

    def _identity(self, config: SweepConfig, settings: Settings, earlier: Sequence[str], seed: int) -> str:
        """A hash of all that decides the result of the stage that follows the `earlier` ones."""
        stage = config.stages[len(earlier)]
        return _digest(
            {
                "trainable": self._trainable.name,
                "stage": stage.name,
                "version": stage.version,
                "settings": settings.active(),
                "parent": earlier[-1] if earlier else None,
                "data": config.data.fingerprint,
                "data_settings": self._data_settings(config),
                "seed": seed,
                "workers": stage.workers,
            }
        )


def stored_trials(
    state: SweepState, trainable: Trainable, configurations: Iterable[Configuration]
) -> list[Trial]:
    """The trials that run these configurations. After a revision, others may share their variant and seed."""
    index = StageIndex(trainable, state)
    wanted = {(each.variant, index.trial(0, each).stages[-1]) for each in configurations}
    return [trial for trial in state.trials.values() if (trial.variant, trial.stages[-1]) in wanted]


def _digest(content: Any) -> str:
    return short_hash(json.dumps(content, sort_keys=True))
