"""Scores a checkpoint, or loads it to get responses."""

import dataclasses
import hashlib
import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from tcup.analysis.outputs import checked_file, write_file
from tcup.documents import read_text
from tcup.errors import InputError
from tcup.protocol.resamples import RESAMPLES, Resamples, resample
from tcup.protocol.trainable import Audit, Chat, Data, Evaluation, Policy, Split, Transcript
from tcup.spec.messages import suggestion
from tcup.storage.checkpoint import OpenCheckpoint, open_checkpoint
from tcup.storage.checksums import Damaged, dump_entry, parse_entry
from tcup.storage.locations import Location
from tcup.storage.manifest import read_verified
from tcup.storage.schema import FORMAT, Entry
from tcup.storage.state import Checkpoint
from tcup.storage.sweep import SweepStorage

_SAMPLES = 3


def check_split(split: str) -> None:
    if split not in get_args(Split):
        raise InputError(f"no split {split!r}{suggestion(split, get_args(Split))}")


class Scored(Entry):
    """evaluations/NAME.json"""

    format: int = FORMAT
    metrics: dict[str, float | None]
    cost: dict[str, float | None]
    audit: Audit | None
    resamples: Resamples | None
    samples: list[Transcript]
    """The first few dialogues that it got right, and the first few that it failed."""

    @property
    def flags(self) -> list[str]:
        return list(self.audit.flags) if self.audit else []


@dataclasses.dataclass
class Evaluations:
    storage: SweepStorage
    source: Location | None = None
    """The corpus, if it is not where the sweep found it."""
    trainable: str | None = None
    references: Path | None = None
    others: Sequence[SweepStorage] = ()
    """Sweeps that may have scored the same checkpoints."""
    say: Callable[[str], None] = lambda message: None
    _data: Data | None = dataclasses.field(default=None, init=False)

    @contextmanager
    def opened(self, checkpoint: Checkpoint) -> Iterator[tuple[OpenCheckpoint, Data]]:
        with open_checkpoint(self.storage.store.uri(checkpoint.path), self.trainable) as opened:
            self._data = self._data or opened.data(self.source)
            yield opened, self._data

    def data(self, checkpoint: Checkpoint) -> Data:
        if self._data:
            return self._data
        with self.opened(checkpoint) as (_, data):
            return data

    def score(self, checkpoint: Checkpoint, split: Split, afresh: bool = False) -> Scored:
        if not afresh and (found := self.known(checkpoint, split)):
            return found
        with self.opened(checkpoint) as (opened, data):
            self.say(
                f"Scoring trial {checkpoint.trial}, {checkpoint.name} step {checkpoint.step}, on {split}"
            )
            evaluation = opened.trainable.evaluate(opened.folder, data.folder, split, self.references)
            scored = _scored(evaluation, resampled=split == "validation")
        with suppress(OSError):  # A folder that cannot be written to only costs the time again.
            self.storage.store.write(self._name(checkpoint, split), dump_entry(scored))
        return scored

    def known(self, checkpoint: Checkpoint, split: Split) -> Scored | None:
        name = self._name(checkpoint, split)
        found = (_read_scored(storage, name) for storage in (self.storage, *self.others))
        return next(filter(None, found), None)

    def resamples(self, checkpoint: Checkpoint) -> Resamples | None:
        """Those behind the metrics that its stage reported, if they are at hand."""
        stored = _parse_resamples(read_verified(self.storage.store, checkpoint.path, RESAMPLES))
        config = self.storage.config
        same_data = self._fingerprint(checkpoint) == config.data.fingerprint
        if stored is None and same_data and config.reports_on == "validation":
            scored = self.known(checkpoint, "validation")
            return scored.resamples if scored else None
        return stored

    def _fingerprint(self, checkpoint: Checkpoint) -> str:
        return (self.storage.config.data if self.source is None else self.data(checkpoint)).fingerprint

    def _name(self, checkpoint: Checkpoint, split: Split) -> str:
        # The time tells a step that was trained again after a crash from the first try.
        content = json.dumps([self._fingerprint(checkpoint), self._references_digest, checkpoint.time])
        return f"evaluations/{checkpoint.stage}-{checkpoint.step}-{split}-{_digest(content)}.json"

    @cached_property
    def _references_digest(self) -> str | None:
        return None if self.references is None else _digest(read_text(self.references))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def _read_scored(storage: SweepStorage, name: str) -> Scored | None:
    """What is damaged or of another format counts as missing, since it can be computed again."""
    content = storage.store.read(name)
    try:
        found = None if content is None else parse_entry(Scored, content, storage.store.shown(name))
    except Damaged as error:
        warnings.warn(f"{error}. It only saved scoring a checkpoint again.", stacklevel=1)
        with suppress(OSError):
            storage.store.delete(name)
        return None
    return found if found and found.format == FORMAT else None


def _parse_resamples(content: bytes | None) -> Resamples | None:
    try:
        found = None if content is None else Resamples.model_validate_json(content)
    except ValidationError:
        return None
    return found if found and found.format == FORMAT else None


def _scored(evaluation: Evaluation, resampled: bool) -> Scored:
    transcripts = evaluation.transcripts() if evaluation.transcripts else []
    served, failed = ([each for each in transcripts if bool(each.failures) is kind] for kind in (False, True))
    return Scored(
        metrics=finite(evaluation.metrics),
        cost=finite(evaluation.details.get("cost", {})),
        audit=evaluation.audit() if evaluation.audit else None,
        resamples=resample(evaluation.breakdown()) if resampled and evaluation.breakdown else None,
        samples=served[:_SAMPLES] + failed[:_SAMPLES],
    )


def finite(values: Mapping[str, float | None]) -> dict[str, float | None]:
    return {
        name: None if value is None or not math.isfinite(value) else value for name, value in values.items()
    }


def load(checkpoint: Location, *, trainable: str | None = None) -> Policy:
    """A policy whose `respond(user, **context)` answers one turn. No code in the checkpoint is run."""
    with open_checkpoint(checkpoint, trainable) as opened:
        return opened.trainable.load(opened.folder)


def evaluate(
    checkpoint: Location,
    *,
    data: Location | None = None,
    split: Split = "test",
    references: Location | None = None,
    predictions: Location | None = None,
    failures: bool = False,
    trainable: str | None = None,
    inputs: str | None = None,
) -> dict[str, Any]:
    """A checkpoint's scores on a split of `data`, which defaults to the corpus that it was trained on.

    `predictions` is a file to write its responses to, and `failures` lists the dialogues that it failed.
    `inputs` says what the checkpoint is given, such as `gold` labels or only its `own` predictions.
    """
    check_split(split)
    target = None if predictions is None else checked_file(predictions, option="--predictions")
    with open_checkpoint(checkpoint, trainable) as opened:
        method = opened.trainable
        offered = method.inputs or ("gold",)
        if inputs is not None and inputs not in offered:
            raise InputError(
                f"--inputs {inputs}: the trainable {method.name!r} takes only {', '.join(offered)}"
            )
        corpus = opened.data(data)
        score = method.evaluate if inputs is None else partial(method.evaluate_with, inputs)
        found = score(opened.folder, corpus.folder, split, Path(references) if references else None)
        result: dict[str, Any] = {"inputs": inputs or offered[0]} if inputs or method.inputs else {}
        result |= {**found.details, **found.metrics, "split": split, "data": corpus.name, "demo": corpus.demo}
        if found.audit:
            result["audit"] = dataclasses.asdict(found.audit())
        if failures:
            if found.transcripts is None:
                raise InputError(f"--failures: the trainable {method.name!r} gives no transcripts")
            result["failures"] = [dataclasses.asdict(each) for each in found.transcripts() if each.failures]
        if target:
            if found.predictions is None:
                raise InputError(f"--predictions: the trainable {method.name!r} gives no responses")
            write_file(target, json.dumps(found.predictions(), indent=1).encode())
    return result


def start_conversation(checkpoint: Location, data: Location | None = None) -> Chat:
    """The database is the one that the checkpoint was trained with, or that of the corpus at `data`."""
    with open_checkpoint(checkpoint) as opened:
        return opened.trainable.converse(opened.folder, None if data is None else opened.data(data).folder)
