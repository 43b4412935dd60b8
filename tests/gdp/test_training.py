from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from tcup.data.acts.corpus import hold_out
from tcup.data.acts.generated import write_dstc2
from tcup.data.acts.prepared import prepare_corpus
from tcup.gdp.agent import Agent
from tcup.gdp.settings import ReinforceSettings, SupervisedSettings
from tcup.gdp.storage import load_agent
from tcup.gdp.tracker import reading_of
from tcup.gdp.training import Reinforcement, Supervised
from tcup.protocol.stage import Resume
from tcup_trainables.generative_policy import reinforce, supervise


def run(stage, settings, parent, data, folder, resume=None, seed=7):
    def report(step, metrics, checkpoint, state):
        for write, name in ((checkpoint, f"checkpoint-{step}"), (state, f"state-{step}")):
            (folder / name).mkdir(parents=True)
            write(folder / name)
        return True

    stage(
        settings,
        parent,
        SimpleNamespace(data=data, seed=seed, device="cpu", threads=1, resume=resume, report=report),
    )
    return folder / f"checkpoint-{settings.epochs}"


def changed(first, second):
    before, after = (load_file(folder / "weights.safetensors") for folder in (first, second))
    return {name.partition(".")[0] for name in before if not before[name].equal(after[name])}


@pytest.mark.parametrize(("policy", "optimiser"), [("gdp", "muon"), ("cdm", "adamw")])
def test_stages_repeat_and_resume_exactly_and_rl_moves_only_the_policy(
    policy, optimiser, small_sizes, tmp_path
):
    data = prepare_corpus(write_dstc2(tmp_path / "corpus", dialogues=20))
    stages = {
        supervise: SupervisedSettings(**small_sizes, policy=policy, optimiser=optimiser, epochs=2),
        reinforce: ReinforceSettings(epochs=2),
    }
    parent = None
    for stage, settings in stages.items():
        folder = tmp_path / stage.__name__
        whole = run(stage, settings, parent, data, folder)
        resume = Resume(1, folder / "checkpoint-1", folder / "state-1")
        assert not changed(whole, run(stage, settings, parent, data, folder / "resumed", resume))
        assert not changed(whole, run(stage, settings, parent, data, folder / "again"))
        assert changed(whole, run(stage, settings, parent, data, folder / "other", seed=8))
        if parent:
            assert changed(parent, whole) == {"policy"}
        parent = whole


@pytest.mark.parametrize("policy", ["gdp", "e2ecm"])
def test_the_backward_pass_in_two_parts_gives_the_gradient_of_the_sum(policy, restaurant_corpus):
    settings = SupervisedSettings(policy=policy, hidden=8, dropout=0)
    agent = Agent.untrained(restaurant_corpus, hold_out(restaurant_corpus)[0], settings.architecture())
    training = Supervised(agent, restaurant_corpus, settings)
    batch = training.examples.batches(8, agent.device)[0]
    training._backward(batch)

    encoding = agent.tracker.encode(batch.contexts)
    states = agent.tracker.follow(encoding, batch.spans)
    loss = agent.tracker.loss(encoding, states, batch.spans)
    loss += agent.policy.loss(reading_of(encoding, states, batch.spans, batch.cues), batch.targets)
    parameters = list(agent.parameters())
    torch.testing.assert_close([p.grad for p in parameters], list(torch.autograd.grad(loss, parameters)))


def test_training_needs_no_split_but_train(restaurant_corpus, trained_gdp):
    only_train = replace(restaurant_corpus, splits={"train": restaurant_corpus.splits["train"]})
    training = Reinforcement(load_agent(Path(trained_gdp["checkpoint"])), only_train, ReinforceSettings())
    reported = training.run_epoch(0, 1)
    held_out = sum(len(dialogue.turns) for dialogue in training.held_out)
    assert len(training.examples.cues) + held_out == sum(len(d.turns) for d in only_train.splits["train"])
    assert training.validate().metrics()["apra"] == 100
    assert 0 < reported["policy_cpu_seconds"] < reported["cpu_seconds"]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("policy", ["gdp", "e2ecm", "cdm"])
def test_both_stages_run_on_a_gpu(policy, restaurant_corpus, small_sizes):
    settings = SupervisedSettings(**small_sizes, policy=policy)
    agent = Agent.untrained(restaurant_corpus, hold_out(restaurant_corpus)[0], settings.architecture()).cuda()
    supervised = Supervised(agent, restaurant_corpus, settings)
    for epoch in range(1, settings.epochs + 1):
        supervised.run_epoch(0, epoch)
    Reinforcement(agent, restaurant_corpus, ReinforceSettings()).run_epoch(0, 1)
    assert supervised.validate().metrics()["act_accuracy"] > 90
