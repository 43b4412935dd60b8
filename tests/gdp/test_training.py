import math
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from act_corpora import write_dstc2, write_frames
from safetensors.torch import load_file

from tcup.data.acts.corpus import hold_out
from tcup.data.acts.prepared import prepare_corpus
from tcup.errors import InputError
from tcup.gdp.agent import Agent, load_agent
from tcup.gdp.conversation import Results
from tcup.gdp.settings import ReinforceSettings, SupervisedSettings
from tcup.gdp.tracker import reading_of
from tcup.gdp.training import ReinforceTrainer, SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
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
        SimpleNamespace(
            data=data,
            seed=seed,
            rank=0,
            world_size=1,
            device="cpu",
            threads=1,
            resume=resume,
            report=report,
            progress=lambda position: None,
        ),
    )
    return folder / f"checkpoint-{settings.epochs}"


def on_cpu(precision="fp32", workers=None):
    return Runtime.start(precision=precision), workers or Workers()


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


def supervised(corpus, machinery, **changes):
    settings = SupervisedSettings(hidden=8, dropout=0, **changes)
    torch.manual_seed(0)
    agent = Agent.untrained(corpus, hold_out(corpus)[0], settings.architecture())
    return SupervisedTrainer(agent, corpus, settings, *machinery)


@pytest.mark.parametrize("policy", ["gdp", "e2ecm"])
@pytest.mark.parametrize("turns", [1, 7])
def test_the_workers_gradients_add_up_to_that_of_the_whole_batch(policy, turns, restaurant_corpus):
    def gradient(workers):
        training = supervised(restaurant_corpus, on_cpu(workers=workers), policy=policy)
        if terms := training.terms(np.arange(turns)):
            training.backward(terms["loss"])
        parameters = training.model.parameters()
        return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])

    training = supervised(restaurant_corpus, on_cpu(), policy=policy)
    agent, batch = training.model, training.examples.select(np.arange(turns), "cpu")
    encoding = agent.tracker.encode(batch.contexts)
    states = agent.tracker.follow(encoding, batch.spans)
    loss = agent.tracker.loss(encoding, states, batch.spans)
    loss += agent.policy.loss(reading_of(encoding, states, batch.spans, batch.cues), batch.targets)
    whole = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(agent.parameters()))])
    torch.testing.assert_close(gradient(Workers()), whole)
    torch.testing.assert_close(gradient(Workers(0, 2)) + gradient(Workers(1, 2)), whole)


@pytest.mark.parametrize("policy", ["gdp", "e2ecm", "cdm"])
def test_both_stages_train_in_bf16(policy, restaurant_corpus):
    exact, half = (supervised(restaurant_corpus, on_cpu(each), policy=policy) for each in ("fp32", "bf16"))
    batch = np.arange(16)
    losses = [training.step(batch)["loss"].item() for training in (exact, half)]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)
    assert half.model.seconds["sl_policy"] > 0
    terms = ReinforceTrainer(half.model, restaurant_corpus, ReinforceSettings(), *on_cpu("bf16")).step(batch)
    assert terms["loss"].isfinite()


def test_training_needs_no_split_but_train(restaurant_corpus, trained_gdp):
    only_train = replace(restaurant_corpus, splits={"train": restaurant_corpus.splits["train"]})
    training = ReinforceTrainer(
        load_agent(Path(trained_gdp["checkpoint"])), only_train, ReinforceSettings(), *on_cpu()
    )
    [reported] = training.run_epoch(0, 1)
    held_out = sum(len(dialogue.turns) for dialogue in training.held_out)
    assert len(training.examples.cues) + held_out == sum(len(d.turns) for d in only_train.splits["train"])
    assert training.validate()[0].metrics["apra"] == 100
    assert 0 < reported["policy_cpu_seconds"] < reported["cpu_seconds"]


def test_rl_refuses_a_checkpoint_of_the_other_corpus(trained_gdp, tmp_path):
    frames = prepare_corpus(write_frames(tmp_path / "frames.json", dialogues=20))
    with pytest.raises(InputError, match="this is Frames, but the checkpoint is for DSTC2"):
        run(reinforce, ReinforceSettings(), Path(trained_gdp["checkpoint"]), frames, tmp_path)


def waits_in(step):
    """How often `step` makes the host wait for the GPU."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("policy", ["gdp", "e2ecm", "cdm"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_both_stages_run_on_a_gpu_as_on_a_cpu_and_seldom_wait(policy, precision, restaurant_corpus, tmp_path):
    on_gpu, batch = (Runtime.start("cuda", precision=precision), Workers()), np.arange(16)
    cpu, gpu = (supervised(restaurant_corpus, each, policy=policy) for each in (on_cpu(), on_gpu))
    for _ in range(3):
        assert gpu.step(batch)["loss"].item() == pytest.approx(cpu.step(batch)["loss"].item(), rel=0.02)
    assert waits_in(lambda: gpu.step(batch)) <= 3

    rl = ReinforceTrainer(gpu.model, restaurant_corpus, ReinforceSettings(), *on_gpu)
    assert -5 <= rl.step(batch)["reward"].item() <= 2
    checks = math.ceil(gpu.model.policy.longest / 4) if policy == "gdp" else 0
    assert waits_in(lambda: rl.step(batch)) <= 4 + 2 * checks

    rl.save(tmp_path)
    saved = Results.of(load_agent(tmp_path), rl.held_out).metrics()
    assert rl.validate()[0].metrics == pytest.approx(saved, abs=5)  # A GPU rounds differently.
