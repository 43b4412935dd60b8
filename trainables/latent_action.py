"""TCUP on MultiWOZ: a supervised stage, then RL on the latent action.

Torch is imported only where a model is needed, so that a spec is checked without it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.data.demo import demo_corpus
from tcup.data.multiwoz import Corpus, load_corpus, prepare_corpus
from tcup.errors import InputError
from tcup.latent.settings import CorpusSettings, ReinforceSettings, StageSettings, SupervisedSettings
from tcup.protocol.resamples import write_resamples
from tcup.protocol.stage import Context, Stage
from tcup.protocol.trainable import Breakdown, Data, Direction, Evaluation, Latents, Policy, Split, Trainable
from tcup.scoring.multiwoz.scorer import scores_from_counts
from tcup_trainables.multiwoz_evaluation import PUBLISHED, evaluation_of

if TYPE_CHECKING:
    import numpy as np

    from tcup.latent.inference import Responder
    from tcup.latent.stages import Training
    from tcup.nets.runtime import Runtime
    from tcup.nets.workers import Workers


def supervise(settings: SupervisedSettings, parent: Path | None, context: Context) -> None:
    from tcup.latent.stages import supervised_training

    corpus = load_corpus(context.data)
    _run(supervised_training(settings, corpus, context.seed, *_machinery(settings, context)), context)


def reinforce(settings: ReinforceSettings, parent: Path | None, context: Context) -> None:
    from tcup.latent.stages import reinforce_training

    assert parent is not None
    corpus = load_corpus(context.data)
    _run(reinforce_training(settings, parent, corpus, context.seed, *_machinery(settings, context)), context)


def _machinery(settings: StageSettings, context: Context) -> tuple["Runtime", "Workers"]:
    from tcup.nets.runtime import Runtime
    from tcup.nets.workers import Workers

    runtime = Runtime.start(context.device, context.threads, settings.precision)
    return runtime, Workers(context.rank, context.world_size, context.device)


def _run(training: "Training", context: Context) -> None:
    if context.resume:
        training.resume(context.resume.step, context.resume.checkpoint, context.resume.state)
    for epoch, metrics, counts in training.validations():

        def save(folder: Path, counts: "np.ndarray" = counts) -> None:
            training.save(folder)
            write_resamples(folder, Breakdown(counts, scores_from_counts))

        if not context.report(epoch, metrics, save, training.trainer.save_state):
            return


def _responder(checkpoint: Path, corpus: Corpus, split: Split) -> "Responder":
    import torch

    from tcup.latent.dataset import Dataset
    from tcup.latent.inference import Responder
    from tcup.latent.model import LatentActionModel

    model = LatentActionModel.load(checkpoint)
    data = Dataset.of(corpus.split(split), model.vocabulary, torch.device("cpu"))
    return Responder(model, data, frozen_encoder=True)


class LatentAction(Trainable):
    name = "tcup"
    stages = (
        Stage("sl", SupervisedSettings, supervise, select="bleu", steps=lambda s: s.epochs, distributed=True),
        Stage(
            "rl", ReinforceSettings, reinforce, select="combined", steps=lambda s: s.epochs, distributed=True
        ),
    )
    objectives: Mapping[str, Direction] = {"success": "max", "bleu": "max"}
    data_settings = CorpusSettings

    def prepare(self, source: Path | None, settings: CorpusSettings) -> Data:
        if source is not None:
            corpus = prepare_corpus(source)
        elif settings.demo_dialogues:
            corpus = demo_corpus(settings.demo_dialogues)
        else:
            raise InputError("--data: this needs MultiWOZ 2.1; `tcup data download multiwoz` fetches it")
        return Data(corpus.folder, corpus.fingerprint, corpus.name, corpus.demo)

    def evaluate(
        self, checkpoint: Path, data: Path, split: Split, references: Path | None = None
    ) -> Evaluation:
        from tcup.latent.inference import active_share

        corpus = load_corpus(data)
        responder = _responder(checkpoint, corpus, split)
        return evaluation_of(
            corpus,
            split,
            responder.responses(),
            references,
            latent_measures=lambda: {"active_latent_share": active_share(responder.latents())},
        )

    def load(self, checkpoint: Path) -> Policy:
        from tcup.latent.policy import LatentPolicy

        return LatentPolicy(checkpoint)

    def latents(self, checkpoint: Path, data: Path, split: Split) -> Latents:
        corpus = load_corpus(data)
        turns = corpus.split(split)
        return Latents(
            _responder(checkpoint, corpus, split).latents(), {"domain": turns.domains, "action": turns.acts}
        )

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        return {} if data.demo else PUBLISHED


TRAINABLE = LatentAction()
