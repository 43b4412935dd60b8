"""A MultiWOZ dialogue system with no gold input: a state tracker, then TCUP's two stages on what it tracks.

Torch is imported only where a model is needed, so that a spec is checked without it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from tcup.data.corpus import training_share
from tcup.data.demo import demo_archive
from tcup.data.multiwoz import load_corpus
from tcup.data.multiwoz.dialogues import prepare_dialogues, read_dialogues
from tcup.dialogue.settings import PolicySettings, TrackerSettings
from tcup.errors import InputError
from tcup.latent.settings import CorpusSettings, ReinforceSettings
from tcup.nets.hub import with_models
from tcup.nets.settings import training_stage
from tcup.protocol.settings import Settings
from tcup.protocol.stage import Context
from tcup.protocol.trainable import Chat, Data, Direction, Evaluation, Policy, Split, Trainable
from tcup.scoring.multiwoz.published import PUBLISHED_END_TO_END
from tcup_trainables.latent_action import rl_stage
from tcup_trainables.response_evaluation import BOUNDS, evaluation_of_system


def track(settings: TrackerSettings, parent: Path | None, context: Context) -> None:
    from tcup.dialogue.tracker import TrackerTrainer
    from tcup.nets.training import machinery, train

    corpus = load_corpus(context.data)
    train(TrackerTrainer(settings, corpus, context.seed, *machinery(settings, context)), [context])


def supervise(settings: PolicySettings, parent: Path | None, context: Context) -> None:
    from tcup.dialogue.policy_training import SystemSupervisedTrainer
    from tcup.nets.training import machinery, train

    assert parent is not None
    corpus = load_corpus(context.data)
    train(
        SystemSupervisedTrainer(settings, parent, corpus, context.seed, *machinery(settings, context)),
        [context],
    )


def reinforce(
    settings: Sequence[ReinforceSettings], parent: Path | None, contexts: Sequence[Context]
) -> None:
    from tcup.dialogue.policy_training import SystemReinforceTrainer
    from tcup.nets.training import machinery, train

    assert parent is not None
    corpus = load_corpus(contexts[0].data)
    train(SystemReinforceTrainer(settings, parent, corpus, *machinery(settings[0], contexts[0])), contexts)


def _tracker_evaluation(checkpoint: Path, data: Path, split: Split) -> Evaluation:
    """The tracker reads the human responses, as in its stage's validation and in published work."""
    from tcup.dialogue.tracker import Tracker, accuracy_of, joint_goal_breakdown

    tracker, dialogues = Tracker.load(checkpoint, data), list(read_dialogues(load_corpus(data), split))
    breakdown = joint_goal_breakdown(dialogues, tracker.follow(dialogues), tracker.ontology)
    metrics = accuracy_of(breakdown.statistics.sum(0))
    return Evaluation(metrics, {"inputs": "gold-responses"}, breakdown=lambda: breakdown)


class EndToEnd(Trainable):
    name = "end-to-end"
    stages = (
        training_stage("tracker", TrackerSettings, track, select="joint_goal_accuracy", gpu_share=0.25),
        training_stage("sl", PolicySettings, supervise, select="bleu", gpu_share=0.25),
        rl_stage(reinforce),
    )
    objectives: Mapping[str, Direction] = {"success": "max", "bleu": "max"}
    bounds: Mapping[str, tuple[float, float]] = {
        **BOUNDS,
        "simulated_success": (0.0, 100.0),
        **dict.fromkeys(("simulated_turns", "wrong_bookings"), (0.0, math.inf)),
    }
    data_settings = CorpusSettings
    inputs = ("own", "gold-responses", "gold-state", "gold")

    def prepare(self, source: Path | None, settings: CorpusSettings) -> Data:
        if source is None and not settings.demo_dialogues:
            raise InputError("--data: this needs MultiWOZ 2.1; `tcup data download multiwoz` fetches it")
        corpus = prepare_dialogues(source or demo_archive(settings.demo_dialogues))
        folder = training_share(corpus, settings).folder
        return Data(folder, corpus.fingerprint, corpus.name, corpus.demo, settings.train_fraction)

    def extend(self, data: Data, settings: Sequence[Settings]) -> Data:
        return with_models(
            data, (each.pretrained_encoder for each in settings if isinstance(each, TrackerSettings))
        )

    def evaluate(
        self,
        checkpoint: Path,
        data: Path,
        split: Split,
        references: Path | None = None,
        *,
        inputs: str | None = None,
    ) -> Evaluation:
        """By default a whole system gets its `own` inputs, and a tracker alone gets `gold-responses`."""
        from tcup.dialogue.evaluation import RecordedSplit
        from tcup.dialogue.system import System, has_policy

        inputs = inputs or ("own" if has_policy(checkpoint) else "gold-responses")
        if inputs == "gold-responses" and not has_policy(checkpoint):
            return _tracker_evaluation(checkpoint, data, split)
        system = System.load(checkpoint, data)
        recorded = RecordedSplit(load_corpus(data), split, references)
        evaluation = evaluation_of_system(recorded.evaluate(system, inputs)[0])
        simulated = recorded.simulate(system) if inputs == "own" else {}
        return dataclasses.replace(evaluation, metrics={**evaluation.metrics, **simulated})

    def load(self, checkpoint: Path) -> Policy:
        from tcup.dialogue.system import System, SystemPolicy

        return SystemPolicy(System.load(checkpoint))

    def converse(self, checkpoint: Path, data: Path | None) -> Chat:
        from tcup.dialogue.system import LiveChat, System

        return LiveChat(System.load(checkpoint, data))

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        return {} if data.demo else PUBLISHED_END_TO_END


TRAINABLE = EndToEnd()
