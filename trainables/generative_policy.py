"""GDP and its two baselines on DSTC2 and Frames: a supervised stage, then REINFORCE on the policy alone.

Both stages report on a held-out tenth of the training split; only `evaluate` reads the other splits.
Torch is imported only where a model is needed, so that a spec is checked without it.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcup.data.acts.corpus import NAMES, hold_out
from tcup.data.acts.prepared import HOW_TO_GET, load_corpus, prepare_corpus, summary_of
from tcup.errors import InputError
from tcup.gdp.paper import published_scores
from tcup.gdp.settings import DataSettings, ReinforceSettings, SupervisedSettings
from tcup.protocol.resamples import write_resamples
from tcup.protocol.stage import Context, Stage
from tcup.protocol.trainable import (
    Breakdown,
    Data,
    Direction,
    Evaluation,
    Policy,
    Split,
    Trainable,
    Transcript,
)

if TYPE_CHECKING:
    from tcup.gdp.results import Results
    from tcup.gdp.training import Training


def supervise(settings: SupervisedSettings, parent: Path | None, context: Context) -> None:
    import torch

    from tcup.gdp.agent import Agent
    from tcup.gdp.storage import load_agent
    from tcup.gdp.training import Supervised

    corpus = load_corpus(context.data)
    torch.manual_seed(context.seed)
    if context.resume:
        agent = load_agent(context.resume.checkpoint)
    else:
        agent = Agent.untrained(corpus, hold_out(corpus)[0], settings.architecture())
    _run(Supervised(agent.to(context.device), corpus, settings), context)


def reinforce(settings: ReinforceSettings, parent: Path | None, context: Context) -> None:
    from tcup.gdp.storage import load_agent
    from tcup.gdp.training import Reinforcement

    assert parent is not None
    agent = load_agent(context.resume.checkpoint if context.resume else parent)
    _run(Reinforcement(agent.to(context.device), load_corpus(context.data), settings), context)


def _run(training: "Training[Any]", context: Context) -> None:
    from tcup.nets.runtime import Runtime

    Runtime.start(context.device, context.threads, "fp32")
    if context.resume:
        training.load_state(context.resume.state)
    for epoch in range(context.resume.step + 1 if context.resume else 1, training.settings.epochs + 1):
        logged = training.run_epoch(context.seed, epoch)
        results = training.validate()
        if not context.report(
            epoch, results.metrics() | logged, partial(_save, results), training.save_state
        ):
            return


def _save(results: "Results", folder: Path) -> None:
    from tcup.gdp.storage import save_agent

    save_agent(results.agent, folder)
    write_resamples(folder, Breakdown(results.statistics(), results.metrics_of))


def _transcripts(results: "Results") -> list[Transcript]:
    from tcup.scoring.acts.per_response import mistakes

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
        Stage("sl", SupervisedSettings, supervise, select="combined", steps=lambda s: s.epochs),
        Stage("rl", ReinforceSettings, reinforce, select="combined", steps=lambda s: s.epochs),
    )
    objectives: Mapping[str, Direction] = {"apra": "max", "bleu": "max"}
    data_settings = DataSettings
    reports_on = "held-out part of train"

    def prepare(self, source: Path | None, settings: DataSettings) -> Data:
        if source is None:
            advice = HOW_TO_GET[settings.corpus] if settings.corpus else "; ".join(HOW_TO_GET.values())
            raise InputError(f"--data: this needs a corpus; {advice}")
        folder = prepare_corpus(source, settings.corpus)
        summary = summary_of(folder)
        return Data(folder, summary["fingerprint"], summary["name"])

    def evaluate(
        self, checkpoint: Path, data: Path, split: Split, references: Path | None = None
    ) -> Evaluation:
        if references:
            raise InputError(f"--references {references}: GDP's BLEU uses the corpus's own responses")
        corpus = load_corpus(data)
        dialogues = corpus.split(split)

        from tcup.gdp.results import Results
        from tcup.gdp.storage import load_agent

        agent = load_agent(checkpoint)
        if agent.kind != corpus.kind:
            raise InputError(
                f"--data: this is {NAMES[corpus.kind]}, but the checkpoint is for {NAMES[agent.kind]}"
            )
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
        from tcup.gdp.conversation import TurnPolicy
        from tcup.gdp.storage import load_agent

        return TurnPolicy(load_agent(checkpoint))

    def published(self, data: Data) -> Mapping[str, Mapping[str, float]]:
        return published_scores(data.name)


TRAINABLE = GenerativeDialoguePolicy()
