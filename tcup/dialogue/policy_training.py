"""TCUP's two stages inside the whole system.

The policy must learn from the inputs that it will really get: the tracker's states and the system's own
bookings. So the train split is rebuilt with those, as one more prepared corpus, and TCUP's stages run on it
unchanged. Validation runs the whole system.
"""

import json
import shutil
from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from tcup.data.corpus import DATABASE
from tcup.data.multiwoz import Corpus, load_corpus
from tcup.data.multiwoz.dialogues import VENUES, read_dialogues
from tcup.data.store import build_among, digest, mark_as_used, read_lines, write_lines
from tcup.dialogue.conversation import Conversation, UserTurn
from tcup.dialogue.evaluation import RecordedSplit
from tcup.dialogue.ontology import NAMED_DOMAINS
from tcup.dialogue.settings import PolicySettings
from tcup.dialogue.system import PolicyDrafter, System
from tcup.dialogue.tracker import FOLDER, Tracker
from tcup.files import cache_folder, link, short_hash
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.latent.trainer import LatentTrainer
from tcup.nets.checkpoint import DESCRIPTION, WEIGHTS
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.sentences import ENCODER, copy_encoder
from tcup.nets.training import Validation
from tcup.protocol.digests import source_files

TRIALS_AT_ONCE = {"cpu": 1, "cuda": 64}
"""How many trials of a pack are validated as one batch.

On a CPU, a trial gets the very batches that `evaluate` gives it, as others could round differently. On a GPU
the limit is the host's memory, which holds every turn of every trial in the batch.
"""


def own_corpus(corpus: Corpus, tracker: Tracker) -> Corpus:
    """The corpus with its train split as the system meets it. It is built once for each tracker."""
    weights = [tensor.cpu().numpy().tobytes() for tensor in tracker.network.state_dict().values()]
    device = tracker.network.kinds.device.type
    fingerprint = digest(_code_hash(), corpus.fingerprint, short_hash(b"".join(weights)), device)
    build = partial(_build, corpus, tracker, fingerprint)
    return load_corpus(build_among(cache_folder() / "own-inputs" / fingerprint, build, keep=8))


@cache
def _code_hash() -> str:
    """Changes with any code that shapes the rebuilt split."""
    files = source_files([__name__], widely=True)
    return short_hash(b"".join(files[name].read_bytes() for name in sorted(files)))


def _fixed_drafts(pack: Sequence[Sequence[Conversation]]) -> list[list[str]]:
    """Stands in for the policy, which is not trained yet. It offers a venue after each new search."""
    [conversations] = pack
    drafts = []
    for each in conversations:
        searched = each.topic in NAMED_DOMAINS and each.manager.facts(each.topic).new_search
        drafts.append("i recommend [name] . would you like more information ?" if searched else "")
    return [drafts]


def _build(corpus: Corpus, tracker: Tracker, fingerprint: str, folder: Path) -> None:
    users = [[UserTurn(user) for user in dialogue.users] for dialogue in read_dialogues(corpus, "train")]
    [dialogues] = System(tracker, _fixed_drafts).run(users)
    contexts = [[turn.context for turn in turns] for turns in dialogues]
    turns = (
        columns
        | {
            "users": [context.user for context in own],
            "features": [np.packbits(context.features).tobytes().hex() for context in own],
            "domains": [context.active_domain for context in own],
        }
        for columns, own in zip(read_lines(corpus.file("train", "turns")), contexts, strict=True)
    )
    # A reference earns its reward only where the system could give one.
    labels = (
        gold._replace(
            states=[context.scored_state for context in own],
            booked=[
                sorted({*held} & {*context.bookable}) for held, context in zip(gold.booked, own, strict=True)
            ],
        )
        for gold, own in zip(corpus.labels("train"), contexts, strict=True)
    )
    write_lines(folder / "train.turns.jsonl.gz", turns)
    write_lines(folder / "train.labels.jsonl.gz", labels)
    shutil.copyfile(corpus.folder / DATABASE, folder / DATABASE)
    summary = json.loads((corpus.folder / "corpus.json").read_bytes())
    (folder / "corpus.json").write_text(json.dumps(summary | {"fingerprint": fingerprint}))


class _SystemTrainer(LatentTrainer):
    """What both stages add to TCUP's: the tracker, and the whole system's validation."""

    def load_tracker(self, parent: Path, corpus: Corpus, runtime: Runtime) -> Corpus:
        """Take the parent's tracker, with this corpus's database, and give the corpus to learn from."""
        self._tracker_files, self._recorded = parent / FOLDER, corpus
        self._tracker = Tracker.load(parent, corpus.folder)
        self._tracker.network.to(runtime.device)
        return own_corpus(corpus, self._tracker)

    @property
    def recorded(self) -> Corpus:
        return self._recorded

    @cached_property
    def _validation_split(self) -> RecordedSplit:
        return RecordedSplit(self._recorded, "validation")

    def scores(self) -> list[Validation]:
        priors, at_once = self.priors(), TRIALS_AT_ONCE[self.runtime.device.type]
        validations = []
        for first in range(0, len(priors), at_once):
            some = priors.only(slice(first, first + at_once))
            system = System(self._tracker, PolicyDrafter(self.model, some), trials=len(some))
            for trial, evaluation in enumerate(self._validation_split.evaluate(system)):
                alone = System(self._tracker, PolicyDrafter(self.model, some.only(slice(trial, trial + 1))))
                metrics = evaluation.metrics() | self._validation_split.simulate(alone)
                validations.append(Validation(metrics, evaluation.breakdown()))
        return validations

    def save(self, folder: Path, trial: int = 0) -> None:
        mark_as_used(self.corpus.folder)
        super().save(folder, trial)  # type: ignore[safe-super]
        (folder / FOLDER).mkdir()
        for name in (DESCRIPTION, WEIGHTS):
            link(self._tracker_files / name, folder / FOLDER / name)
        copy_encoder(self._tracker_files / ENCODER, folder / FOLDER)
        shutil.copyfile(self._recorded.folder / VENUES, folder / FOLDER / VENUES)


class SystemSupervisedTrainer(_SystemTrainer, SupervisedTrainer):
    def __init__(
        self,
        settings: PolicySettings,
        parent: Path,
        corpus: Corpus,
        seed: int,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        super().__init__(settings, self.load_tracker(parent, corpus, runtime), seed, runtime, workers)


class SystemReinforceTrainer(_SystemTrainer, ReinforceTrainer):
    def __init__(
        self,
        settings: Sequence[ReinforceSettings],
        parent: Path,
        corpus: Corpus,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        super().__init__(settings, parent, self.load_tracker(parent, corpus, runtime), runtime, workers)
