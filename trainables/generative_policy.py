"""GDP and its two baselines on DSTC2 and Frames: a supervised stage, then REINFORCE on the policy alone.

Both stages report on a held-out tenth of the training split; only `evaluate` reads the other splits.
Torch is imported only where a model is needed, so that a spec is checked without it.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.data.acts.corpus import hold_out
from tcup.data.acts.prepared import HOW_TO_GET, load_corpus, prepare_corpus, summary_of, training_share
from tcup.errors import InputError
from tcup.gdp.settings import DataSettings, ReinforceSettings, SupervisedSettings
from tcup.nets.hub import with_models
from tcup.nets.settings import training_stage
from tcup.protocol.settings import Settings
from tcup.protocol.stage import Context
from tcup.protocol.trainable import (
    Breakdown,
    Chat,
    Data,
    Direction,
    Evaluation,
    Policy,
    Split,
    Trainable,
    Transcript,
)
from tcup.scoring.acts import published_scores

if TYPE_CHECKING:
    from tcup.gdp.conversation import Results


def supervise(settings: SupervisedSettings, parent: Path | None, context: Context) -> None:
    import torch

    from tcup.gdp.agent import Agent
    from tcup.gdp.training import SupervisedTrainer
    from tcup.nets.sentences import SentenceEncoder
    from tcup.nets.training import machinery, train

    corpus = load_corpus(context.data)
    torch.manual_seed(context.seed)
    source = settings.pretrained_encoder
    sentences = SentenceEncoder(source.within(context.data), source.revision) if source else None
    agent = Agent.untrained(corpus, hold_out(corpus)[0], settings.architecture(), sentences)
    train(SupervisedTrainer(agent, corpus, settings, *machinery(settings, context)), [context])


def reinforce(settings: ReinforceSettings, parent: Path | None, context: Context) -> None:
    from tcup.gdp.agent import check_corpus, load_agent
    from tcup.gdp.training import ReinforceTrainer
    from tcup.nets.training import machinery, train

    assert parent is not None
    corpus = load_corpus(context.data)
    agent = load_agent(parent)
    check_corpus(agent, corpus)
    train(ReinforceTrainer(agent, corpus, settings, *machinery(settings, context)), [context])


def _transcripts(results: "Results") -> list[Transcript]:
    from tcup.scoring.acts import mistakes

    return [
        Transcript(
            dialogue.id,
            [
                {"user": turn.user, "response": answer.response, "reference": turn.response}
                for turn, answer in zip(dialogue.turns, answers, strict=True)
            ],
            mistakes(dialogue.turns, answers, results.agent.policy.has_parameters),
        )
        for dialogue, answers in results
    ]


class GenerativeDialoguePolicy(Trainable):
    name = "gdp"
    stages = (
        training_stage("sl", SupervisedSettings, supervise, select="combined"),
        training_stage("rl", ReinforceSettings, reinforce, select="combined"),
    )
    objectives: Mapping[str, Direction] = {"apra": "max", "bleu": "max"}
    bounds = dict.fromkeys(
        ("bpra", "bpra_own_state", "apra", "act_accuracy", "bleu", "combined"), (0.0, 100.0)
    )
    data_settings = DataSettings
    reports_on = "held-out part of train"

    def prepare(self, source: Path | None, settings: DataSettings) -> Data:
        if source is None:
            advice = HOW_TO_GET[settings.corpus] if settings.corpus else "; ".join(HOW_TO_GET.values())
            raise InputError(f"--data: this needs a corpus; {advice}")
        folder = training_share(prepare_corpus(source, settings.corpus), settings)
        summary = summary_of(folder)
        return Data(folder, summary["fingerprint"], summary["name"], share=settings.train_fraction)

    def extend(self, data: Data, settings: Sequence[Settings]) -> Data:
        return with_models(
            data, (each.pretrained_encoder for each in settings if isinstance(each, SupervisedSettings))
        )

    def evaluate(
        self, checkpoint: Path, data: Path, split: Split, references: Path | None = None
    ) -> Evaluation:
        if references:
            raise InputError(f"--references {references}: GDP's BLEU uses the corpus's own responses")
        corpus = load_corpus(data)
        dialogues = corpus.split(split)

        from tcup.gdp.agent import check_corpus, load_agent
        from tcup.gdp.conversation import Results

        agent = load_agent(checkpoint)
        check_corpus(agent, corpus)
        results = Results.of(agent, dialogues)
        statistics = results.statistics()
        metrics = results.metrics_of(statistics.sum(0))
        return Evaluation(
            {"bpra": None, "apra": None, **metrics, "bpra_own_state": results.own_state_bpra()},
            {"policy": agent.sizes.policy, "cost": agent.cost()},
            predictions=results.predictions,
            transcripts=partial(_transcripts, results),
            breakdown=lambda: Breakdown(statistics, results.metrics_of),
        )

    def load(self, checkpoint: Path) -> Policy:
        from tcup.gdp.agent import load_agent
        from tcup.gdp.conversation import TurnPolicy

        return TurnPolicy(load_agent(checkpoint))

    def converse(self, checkpoint: Path, data: Path | None) -> Chat:
        from tcup.data.acts.corpus import Venues
        from tcup.gdp.agent import load_agent
        from tcup.gdp.conversation import Conversation

        agent = load_agent(checkpoint)
        if agent.kind != "dstc2":
            raise InputError(f"{checkpoint}: this is gdp on {agent.kind}; chat needs a gdp-dstc2 checkpoint")
        if data is not None:
            agent.venues = Venues(load_corpus(data).venues)
            if not agent.venues.all:
                raise InputError("--data: has neither restaurant_db.json nor training dialogues with offers")
        return Conversation(agent)

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        return published_scores(data.name)


TRAINABLE = GenerativeDialoguePolicy()
