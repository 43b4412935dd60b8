"""Two workers against one, on the same global batches and noise."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed

from tcup.data.multiwoz import load_corpus
from tcup.latent import inference
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers

RL = {"replay_fraction": 0.5, "variety_weight": 0.2, "overlap_weight": 0.2, "samples": 2}
# Even shares, uneven ones, and a worker with nothing. RL's later steps replay the first.
TURNS = {"even": [np.arange(32)], "uneven": [np.arange(31)], "empty": [np.arange(1)]}
DIALOGUES = {
    "even": [np.arange(24)] * 2,
    "uneven": [np.array([*range(0, 40, 2), 1, 3, 5])] * 2,
    "empty": [np.arange(0, 24, 2)] * 2,
}


def outcomes(corpus, parent, workers):
    """The weights after each case's steps, and the validation responses."""
    runtime = Runtime.start(precision="fp32")
    supervised = SupervisedSettings(embedding=8, encoder=8, hidden=16, head=16, history=1)
    rules = {
        "turn credit": [
            ReinforceSettings(credit="turn", kl_to=each, **RL) for each in ("supervised", "standard")
        ],
        "dialogue credit": [ReinforceSettings(credit="dialogue", train="encoder", **RL)],
    }
    results = {}
    for shares in TURNS:
        trainers = {"sl": SupervisedTrainer(supervised, corpus, 0, runtime, workers)}
        for name, rule in rules.items():
            trainers[name] = ReinforceTrainer(rule, parent, corpus, runtime, workers)
        for name, trainer in trainers.items():
            # Adam would blow rounding errors up to full size wherever a gradient is near zero.
            trained = trainer.optimiser.param_groups[0]["params"]
            trainer.optimiser = torch.optim.SGD(trained, lr=0.02)
            before = torch.nn.utils.parameters_to_vector(trained).detach()
            trainer.noise.manual_seed(1)
            for batch in (TURNS if name == "sl" else DIALOGUES)[shares]:
                trainer.step(batch)
            results[name, shares] = torch.nn.utils.parameters_to_vector(trained).detach() - before
    trainer = ReinforceTrainer([ReinforceSettings()], parent, corpus, runtime, workers)
    assert len(trainer.data) > inference.CHUNK
    results["responses"] = inference.Responder(trainer.model, trainer.data).responses(workers)
    return results


@pytest.fixture(scope="module")
def results(small_corpus, parent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    ranks = [
        subprocess.Popen([sys.executable, __file__, small_corpus.folder, parent, folder, rank])
        for rank in "01"
    ]
    try:
        alone = outcomes(small_corpus, parent, Workers())
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return alone, [torch.load(folder / rank) for rank in "01"]


@pytest.mark.parametrize("shares", TURNS)
@pytest.mark.parametrize("stage", ["sl", "turn credit", "dialogue credit"])
def test_a_step_on_two_workers_equals_the_step_on_one(results, stage, shares):
    alone, (first, second) = results
    expected = alone[stage, shares]
    assert torch.equal(first[stage, shares], second[stage, shares])
    assert expected.norm() > 0
    assert (first[stage, shares] - expected).norm() < 1e-3 * expected.norm()


def test_sharded_validation_gives_the_same_responses(results):
    alone, (first, second) = results
    assert first["responses"] == second["responses"] == alone["responses"]


if __name__ == "__main__":
    corpus_folder, checkpoint, shared, own_rank = map(Path, sys.argv[1:])
    number = int(own_rank.name)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    distributed.init_process_group(
        "gloo", init_method=(shared / "meeting").as_uri(), rank=number, world_size=2
    )
    torch.save(outcomes(load_corpus(corpus_folder), checkpoint, Workers(number, 2)), shared / own_rank)
    distributed.destroy_process_group()
