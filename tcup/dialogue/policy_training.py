"""TCUP's two stages inside the system. They learn from its own inputs, and are validated as a whole.

It is one more prepared corpus, so TCUP's two stages run on it as they are.
"""

import hashlib
import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tcup.data.multiwoz import Corpus, load_corpus
from tcup.data.multiwoz.dialogues import read_dialogues
from tcup.data.store import build_once, digest, read_lines, write_lines
from tcup.dialogue.conversation import Conversation, UserTurn
from tcup.dialogue.evaluation import CorpusEvaluation
from tcup.dialogue.ontology import NAMED_DOMAINS
from tcup.dialogue.settings import PolicySettings
from tcup.dialogue.system import System, policy_drafter
from tcup.dialogue.tracker import FOLDER, Tracker
from tcup.files import cache_folder
from tcup.latent.inference import DATABASE
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.latent.trainer import LatentTrainer
from tcup.nets.checkpoint import link
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.training import Validation

# Raise this with any change to how a conversation reaches the policy's context.
_VERSION = "own-inputs-2"


def own_corpus(corpus: Corpus, tracker: Tracker) -> Corpus:
    weights = hashlib.sha256()
    for tensor in tracker.network.state_dict().values():
        weights.update(tensor.cpu().numpy().tobytes())
    fingerprint = digest(_VERSION, corpus.fingerprint, weights.hexdigest())
    folder = cache_folder() / "derived" / fingerprint
    return load_corpus(build_once(folder, partial(_build, corpus, tracker, fingerprint)))


def _stand_in(conversations: Sequence[Conversation]) -> list[str]:
    """Speaks for the policy, which does not exist yet. Like it, it offers a venue after each new search."""
    return [
        "i recommend [name] . would you like more information ?"
        if each.topic in NAMED_DOMAINS and each.manager.facts(each.topic).new_search
        else ""
        for each in conversations
    ]


def _build(corpus: Corpus, tracker: Tracker, fingerprint: str, folder: Path) -> None:
    users = [[UserTurn(user) for user in dialogue.users] for dialogue in read_dialogues(corpus, "train")]
    contexts = [[turn.context for turn in turns] for turns in System(tracker, _stand_in).run(users)]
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


class _InSystem(LatentTrainer):
    def join(self, parent: Path, corpus: Corpus, runtime: Runtime) -> Corpus:
        """Take the parent checkpoint's tracker, and give the corpus to learn from."""
        self._tracker_files, self._recorded = parent / FOLDER, corpus
        self._tracker = Tracker.load(parent)
        self._tracker.network.to(runtime.device)
        return own_corpus(corpus, self._tracker)

    @property
    def recorded(self) -> Corpus:
        return self._recorded

    def scores(self) -> list[Validation]:
        priors = self.priors()
        systems = (
            System(self._tracker, policy_drafter(self.model, priors.only([trial])))
            for trial in range(len(priors))
        )
        replays = (CorpusEvaluation(system, self.recorded, "validation") for system in systems)
        return [Validation(replay.metrics(), replay.breakdown()) for replay in replays]

    def save(self, folder: Path, trial: int = 0) -> None:
        super().save(folder, trial)  # type: ignore[safe-super]
        (folder / FOLDER).mkdir()
        for file in self._tracker_files.iterdir():
            link(file, folder / FOLDER / file.name)


class SystemSupervisedTrainer(_InSystem, SupervisedTrainer):
    def __init__(
        self,
        settings: PolicySettings,
        parent: Path,
        corpus: Corpus,
        seed: int,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        super().__init__(settings, self.join(parent, corpus, runtime), seed, runtime, workers)


class SystemReinforceTrainer(_InSystem, ReinforceTrainer):
    def __init__(
        self,
        settings: Sequence[ReinforceSettings],
        parent: Path,
        corpus: Corpus,
        runtime: Runtime,
        workers: Workers,
    ) -> None:
        super().__init__(settings, parent, self.join(parent, corpus, runtime), runtime, workers)
