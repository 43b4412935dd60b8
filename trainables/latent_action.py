"""TCUP: a supervised stage, then RL on the latent action.

Torch is imported only where a model is needed, so that a spec is checked without it.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.data.corpus import Corpus, training_share
from tcup.data.demo import demo_corpus
from tcup.data.loading import load_corpus, prepare_corpus
from tcup.errors import InputError
from tcup.latent.settings import CorpusSettings, ReinforceSettings, SupervisedSettings
from tcup.nets.hub import with_models
from tcup.nets.settings import training_stage
from tcup.protocol.settings import Settings
from tcup.protocol.stage import Context, Stage
from tcup.protocol.trainable import Data, Direction, Evaluation, Latents, Policy, Split, Trainable
from tcup.scoring.multiwoz.published import PUBLISHED
from tcup.scoring.success import rules_of
from tcup_trainables.response_evaluation import BOUNDS, evaluation_of

if TYPE_CHECKING:
    from tcup.latent.blending import Blender
    from tcup.latent.inference import Responder


def supervise(settings: SupervisedSettings, parent: Path | None, context: Context) -> None:
    from tcup.latent.supervised import SupervisedTrainer
    from tcup.nets.training import machinery, train

    corpus = load_corpus(context.data)
    train(SupervisedTrainer(settings, corpus, context.seed, *machinery(settings, context)), [context])


def reinforce(
    settings: Sequence[ReinforceSettings], parent: Path | None, contexts: Sequence[Context]
) -> None:
    from tcup.latent.reinforce import ReinforceTrainer
    from tcup.nets.training import machinery, train

    assert parent is not None
    corpus = load_corpus(contexts[0].data)
    train(ReinforceTrainer(settings, parent, corpus, *machinery(settings[0], contexts[0])), contexts)


def _trial_bytes(settings: ReinforceSettings, parent: Path | None, data: Path) -> int:
    from tcup.latent import pack

    assert parent is not None
    return pack.trial_bytes(settings, parent, load_corpus(data))


def rl_stage(
    run_many: Callable[[Sequence[ReinforceSettings], Path | None, Sequence[Context]], None],
) -> Stage[ReinforceSettings]:
    """The RL stage of a trainable whose packs `run_many` trains. A lone trial is a pack of one."""
    return training_stage(
        "rl",
        ReinforceSettings,
        lambda settings, parent, context: run_many([settings], parent, [context]),
        select="combined",
        run_many=run_many,
        pack_key=ReinforceSettings.pack_key,
        pack_bytes=_trial_bytes,
    )


def _responder(checkpoint: Path, corpus: Corpus, split: Split) -> "Responder":
    import torch

    from tcup.latent.dataset import Dataset
    from tcup.latent.inference import Responder
    from tcup.latent.model import LatentActionModel

    model = LatentActionModel.load(checkpoint)
    model.check_fits(corpus)
    data = Dataset.of(corpus.split(split), model.vocabulary, torch.device("cpu"))
    return Responder(model, data, frozen_encoder=True)


class LatentAction(Trainable):
    name = "tcup"
    stages = (
        training_stage("sl", SupervisedSettings, supervise, select="bleu", gpu_share=0.25),
        rl_stage(reinforce),
    )
    objectives: Mapping[str, Direction] = {"success": "max", "bleu": "max"}
    bounds = BOUNDS
    data_settings = CorpusSettings
    inputs = ("gold",)

    def prepare(self, source: Path | None, settings: CorpusSettings) -> Data:
        if source is not None:
            corpus = prepare_corpus(source)
        elif settings.demo_dialogues:
            corpus = demo_corpus(settings.demo_dialogues)
        else:
            raise InputError(
                "--data: this needs a corpus; `tcup data download multiwoz` fetches MultiWOZ 2.1"
            )
        # Any share is scored on the same dialogues, so it keeps the whole corpus's fingerprint.
        folder = training_share(corpus, settings).folder
        return Data(
            folder,
            corpus.fingerprint,
            corpus.name,
            corpus.demo,
            settings.train_fraction,
            rules_of(corpus).unmeasured,
        )

    def extend(self, data: Data, settings: Sequence[Settings]) -> Data:
        own = (each for each in settings if isinstance(each, SupervisedSettings))
        return with_models(
            data, (model for each in own for model in (each.pretrained_encoder, each.pretrained_decoder))
        )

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

    def blender(self, parent: Path | None, data: Path) -> "Blender | None":
        from tcup.latent.blending import Blender

        return Blender(parent, load_corpus(data)) if parent else None

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        return PUBLISHED if data.name == "multiwoz" else {}


TRAINABLE = LatentAction()
