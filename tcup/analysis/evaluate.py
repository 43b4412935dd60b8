"""Scores a checkpoint, or loads it to get responses. Every command's scores come from `score_checkpoint`."""

import dataclasses
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, ValidationError

from tcup.analysis.outputs import checked_file, known_source, write_file
from tcup.errors import InputError
from tcup.files import read_text, short_hash
from tcup.protocol.resamples import RESAMPLES, Resamples, resample
from tcup.protocol.source import trainable_digest
from tcup.protocol.trainable import (
    Audit,
    Chat,
    Data,
    Evaluation,
    Policy,
    Reference,
    Split,
    Trainable,
    Transcript,
    named,
)
from tcup.spec.messages import suggestion
from tcup.storage.checkpoint import OpenCheckpoint, home_of, open_checkpoint, read_provenance
from tcup.storage.checksums import Damaged, dump_entry, parse_entry
from tcup.storage.locations import Location
from tcup.storage.manifest import read_verified
from tcup.storage.schema import FORMAT, Entry, Trial
from tcup.storage.state import Checkpoint, SweepState, flag_name
from tcup.storage.sweep import SweepStorage

logger = logging.getLogger(__name__)

_SAMPLES = 3


class Scored(Entry):
    """A checkpoint's scores on one split. A sweep caches them as evaluations/NAME.json."""

    format: int = FORMAT
    code: str | None = None
    """The `trainable_digest` of the code that scored."""
    data: str = ""
    fingerprint: str = ""
    demo: bool = False
    inputs: str | None = None
    metrics: dict[str, int | float | None]
    cost: dict[str, float | None]
    audit: Audit | None
    resamples: Resamples | None
    samples: list[Transcript]
    """The first few dialogues that it got right, and the first few that it failed."""
    # These three are never cached, so only `afresh` is sure to give them.
    details: dict[str, Any] = Field({}, exclude=True)
    transcripts: list[Transcript] | None = Field(None, exclude=True)
    predictions: Any = Field(None, exclude=True)

    @property
    def flags(self) -> list[str]:
        return list(self.audit.flags) if self.audit else []


def score_checkpoint(
    checkpoint: Location,
    split: Split,
    *,
    data: Location | None = None,
    references: Location | None = None,
    trainable: Reference | None = None,
    inputs: str | None = None,
    afresh: bool = False,
) -> Scored:
    """Score a checkpoint on a split of `data`, which defaults to the corpus that it was trained on.

    Inside a sweep's folder, scores are cached for each corpus, set of references and version of the
    trainable's code. `afresh` neither reads nor writes that cache.
    """
    check_split(split)
    file = None if references is None else Path(references).expanduser()
    with open_checkpoint(checkpoint, trainable) as opened:
        method, made = opened.trainable, opened.provenance
        chosen, code = chosen_inputs(method, inputs), trainable_digest(method)
        corpus = corpus_of(opened, data)
        cache = None if afresh or inputs else _cache_of(checkpoint, split, corpus, file)
        # Without checksums, only loading a checkpoint shows that it is still whole.
        if cache and made.files is not None:
            cached = _read_scored(*cache)
            if cached and cached.code == code:
                return cached
        logger.info("Scoring %s step %s (stage %s) on %s", made.stage, made.step, made.key[:6], split)
        keywords = {"inputs": inputs} if inputs and len(method.inputs) > 1 else {}
        evaluation = method.evaluate(opened.folder, corpus.folder, split, file, **keywords)
        scored = _scored(evaluation, corpus, code, chosen, afresh)
    if cache:
        storage, name = cache
        with suppress(OSError):  # A folder that cannot be written to only costs the time again.
            storage.store.write(name, dump_entry(scored))
    return scored


def check_split(split: str) -> None:
    if split not in get_args(Split):
        raise InputError(f"no split {split!r}{suggestion(split, get_args(Split))}")


def chosen_inputs(method: Trainable, inputs: str | None) -> str | None:
    """What its checkpoints are given. None if neither the user nor the trainable says."""
    offered = method.inputs or ("gold",)
    if inputs is not None and inputs not in offered:
        raise InputError(f"--inputs {inputs}: the trainable {method.name!r} takes only {', '.join(offered)}")
    return inputs or next(iter(method.inputs), None)


def check_same_inputs(systems: Iterable[tuple[str, str | None]], advice: str = "") -> None:
    """Each system is a name and its inputs. A trainable that declares none counts as given `gold` ones."""
    found = {inputs or "gold": name for name, inputs in systems}
    if len(found) > 1:
        listed = " and ".join(f"{name} is given {inputs!r}" for inputs, name in found.items())
        raise InputError(f"scores with different inputs do not compare: {listed}{advice}")


def corpus_of(opened: OpenCheckpoint, source: Location | None = None) -> Data:
    """The corpus at `source`, or else the checkpoint's own, wherever this machine last knew it to be."""
    trained_on = opened.provenance.data
    if source is not None or trained_on.source is None:
        return opened.data(source)
    if not (os.path.isabs(trained_on.source) and os.path.exists(trained_on.source)):
        known = known_source(trained_on.fingerprint)
        if known is None:
            place = (
                f"no longer at {trained_on.source}" if os.path.isabs(trained_on.source) else "not known here"
            )
            raise InputError(f"the corpus ({trained_on.name}) is {place}: pass --data PATH")
        moved = opened.provenance.model_copy(update={"data": trained_on.model_copy(update={"source": known})})
        opened = dataclasses.replace(opened, provenance=moved)
    return opened.data(None)


def _scored(found: Evaluation, corpus: Data, code: str, inputs: str | None, whole: bool) -> Scored:
    values, details = _plain(found.metrics), _plain(found.details)
    metrics = {name: each for name, each in values.items() if isinstance(each, int | float | None)}
    transcripts = list(found.transcripts()) if found.transcripts else None
    served = [each for each in transcripts or () if not each.failures]
    failed = [each for each in transcripts or () if each.failures]
    return Scored(
        code=code,
        data=corpus.name,
        fingerprint=corpus.fingerprint,
        demo=corpus.demo,
        inputs=details.get("inputs", inputs),
        metrics=metrics,
        cost=details.get("cost", {}),
        audit=_plain_audit(found.audit()) if found.audit else None,
        resamples=resample(found.breakdown()) if found.breakdown else None,
        samples=served[:_SAMPLES] + failed[:_SAMPLES],
        details=details | {name: each for name, each in values.items() if name not in metrics},
        transcripts=transcripts,
        predictions=_plain(found.predictions()) if whole and found.predictions else None,
    )


def _plain(document: Any) -> Any:
    """As JSON values: the numbers of NumPy and PyTorch become Python's, and one that is not finite None."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(document, default=convert), parse_constant=lambda _: None)


def _plain_audit(audit: Audit) -> Audit:
    def numbers(values: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in _plain(values).items() if value is not None}

    references = {name: numbers(each) for name, each in audit.references.items()}
    return Audit(numbers(audit.measures), list(audit.flags), references)


def _cache_of(
    checkpoint: Location, split: Split, corpus: Data, references: Path | None
) -> tuple[SweepStorage, str] | None:
    home = home_of(checkpoint)
    run = home.storage.read_stage(home.key) if home else None
    if home is None or run is None:
        return None
    time = next((each.time for each in run.reports if each.step == home.step), 0.0)
    return home.storage, _cache_name(home.key, home.step, time, split, corpus.fingerprint, references)


def _cache_name(key: str, step: int, time: float, split: Split, corpus: str, references: Path | None) -> str:
    # The time tells a step that was trained again after a crash from the first try.
    content = json.dumps([corpus, references and short_hash(read_text(references), 12), time])
    return f"evaluations/{key}-{step}-{split}-{short_hash(content, 12)}.json"


def _read_scored(storage: SweepStorage, name: str) -> Scored | None:
    """What is damaged or of another format counts as missing, since it can be computed again."""
    with suppress(Damaged):
        found = parse_entry(Scored, storage.store.read(name) or b"", name)
        return found if found.format == FORMAT else None
    return None


@dataclasses.dataclass
class Evaluations:
    """Scores one sweep's checkpoints on that sweep's corpus, and keeps the audit's verdicts in its folder."""

    storage: SweepStorage
    source: Location | None = None
    """The corpus, if it is not where the sweep found it."""
    trainable: Reference | None = None
    _data: Data | None = dataclasses.field(default=None, init=False)

    @contextmanager
    def opened(self, checkpoint: Checkpoint) -> Iterator[tuple[OpenCheckpoint, Data]]:
        with open_checkpoint(self.storage.store.uri(checkpoint.path), self.trainable) as opened:
            self._data = self._data or self._corpus(opened)
            yield opened, self._data

    def data(self, checkpoint: Checkpoint) -> Data:
        if self._data:
            return self._data
        with self.opened(checkpoint) as (_, data):
            return data

    @property
    def corpus_path(self) -> Location | None:
        """None for a corpus that the trainable makes itself."""
        own = self.storage.config.data
        if self.source is not None or own.source is None or os.path.exists(own.source):
            return self.source or own.source
        if known := known_source(own.fingerprint):
            return known
        raise InputError(f"the corpus ({own.name}) is no longer at {own.source}: pass --data PATH")

    def _corpus(self, opened: OpenCheckpoint) -> Data:
        own, data = self.storage.config.data, opened.data(self.corpus_path)
        if data.fingerprint != own.fingerprint:
            raise InputError(
                f"{self.corpus_path or data.name}: is not the corpus that the sweep used ({own.name}, "
                f"fingerprint {own.fingerprint[:8]}), or it has changed since. Give that corpus with --data. "
                "To score a checkpoint on other data, use `tcup evaluate`"
            )
        return data

    def score(self, checkpoint: Checkpoint, split: Split, references: Location | None = None) -> Scored:
        self.data(checkpoint)  # stops for another corpus
        location = self.storage.store.uri(checkpoint.path)
        scored = score_checkpoint(
            location, split, data=self.corpus_path, references=references, trainable=self.trainable
        )
        if split == "validation" and references is None and (scored.flags or checkpoint.flagged):
            try:
                self.storage.set_flagged(checkpoint, bool(scored.flags))
            except OSError as error:  # Someone else's folder may be read-only.
                logger.warning("The audit's verdict is not kept in %s: %s", self.storage.store.shown(), error)
        return scored

    def chosen(self, state: SweepState, trial: Trial) -> Checkpoint | None:
        """The checkpoint that stands for a trial, once the full audit has had its say."""
        flags, seen = set(state.flags), set()
        judged = dataclasses.replace(state, flags=flags)

        def audit(checkpoint: Checkpoint) -> None:
            seen.add(checkpoint.step)
            if state.has_weights(checkpoint):
                flags.discard(_flag_name(checkpoint))
                if self.score(checkpoint, "validation").flags:
                    flags.add(_flag_name(checkpoint))

        for each in state.checkpoints_of(trial, state.chain(trial)[-1]):
            if _flag_name(each) in state.flags:  # The code that flagged it may have been mended since.
                audit(each)
        while (best := judged.chosen(trial)) and best.step not in seen:
            audit(best)
        return best

    def known(self, checkpoint: Checkpoint, split: Split) -> Scored | None:
        """Its last scores, whichever code gave them. Neither the trainable nor the corpus is needed."""
        corpus = self.storage.config.data.fingerprint
        name = _cache_name(checkpoint.stage, checkpoint.step, checkpoint.time, split, corpus, None)
        return _read_scored(self.storage, name)

    def resamples(self, checkpoint: Checkpoint) -> Resamples | None:
        """Those behind the metrics that its stage reported, if they are at hand."""
        with suppress(ValidationError):
            stored = read_verified(self.storage.store, checkpoint.path, RESAMPLES)
            if stored and (found := Resamples.model_validate_json(stored)).format == FORMAT:
                return found
        scored = self.known(checkpoint, "validation")
        if not scored or not scored.resamples or self.storage.config.reports_on != "validation":
            return None
        # An evaluation that disagrees with the stage's report says nothing about that report's noise.
        agreeing = {
            name: draws
            for name, draws in scored.resamples.metrics.items()
            if min(draws) - 1e-9 <= checkpoint.metrics.get(name, draws[0]) <= max(draws) + 1e-9
        }
        return Resamples(metrics=agreeing)


def _flag_name(checkpoint: Checkpoint) -> str:
    return flag_name(checkpoint.stage, checkpoint.step, checkpoint.time)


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
    target = None if predictions is None else checked_file(predictions, option="--predictions")
    made = read_provenance(checkpoint)
    scored = score_checkpoint(
        checkpoint, split, data=data, references=references, trainable=trainable, inputs=inputs, afresh=True
    )
    if not scored.metrics and not isinstance(made.trainable, str):
        raise InputError(f"{checkpoint}: its spec has no `evaluate` command that scores the {split} split")
    result: dict[str, Any] = {"inputs": scored.inputs} if scored.inputs else {}
    result |= scored.details | scored.metrics
    result |= {"split": split, "data": scored.data, "demo": scored.demo, "data_share": made.data_share}
    if scored.fingerprint != made.data.fingerprint:
        result["trained_on"] = made.data.name
        logger.info("These scores are on another corpus than the checkpoint was trained on.")
    if scored.audit:
        result["audit"] = dataclasses.asdict(scored.audit)
    if failures:
        if scored.transcripts is None:
            raise InputError(f"--failures: the trainable {named(made.trainable)!r} gives no transcripts")
        result["failures"] = [dataclasses.asdict(each) for each in scored.transcripts if each.failures]
    if target:
        if scored.predictions is None:
            raise InputError(f"--predictions: the trainable {named(made.trainable)!r} gives no responses")
        write_file(target, json.dumps(scored.predictions, indent=1).encode())
    return result


def load(checkpoint: Location, *, trainable: str | None = None) -> Policy:
    """A policy whose `respond(user, **context)` answers one turn. No code in the checkpoint is run."""
    with open_checkpoint(checkpoint, trainable) as opened:
        return opened.trainable.load(opened.folder)


def start_conversation(checkpoint: Location, data: Location | None = None) -> Chat:
    """The database is the one that the checkpoint was trained with, or that of the corpus at `data`."""
    with open_checkpoint(checkpoint) as opened:
        return opened.trainable.converse(opened.folder, None if data is None else opened.data(data).folder)
