import warnings

import numpy as np
import pytest
import torch

from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.greedy import FusedGreedyDecoder
from tcup.latent.model import LatentActionModel
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.vocabulary import END

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@torch.no_grad()
def test_the_gpu_computes_the_cpus_logits(parent, small_corpus):
    def logits(device):
        model = LatentActionModel.load(parent).to(device)
        data = Dataset.of(small_corpus.split("validation"), model.vocabulary, torch.device(device))
        turns, keep = np.arange(20), torch.ones(20, 1, device=device)
        prior = model.prior(model.read_context(data, turns), data.features[:20])
        text = data.text(2 * turns + 1)
        return prior.cpu(), text.packing.unpack(
            model.decoder(model.family.mode(prior), text, keep, keep)
        ).cpu()

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(logits("cuda"), logits("cpu"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_the_supervised_stage_learns_on_the_gpu(small_corpus, small_settings, precision, tmp_path):
    runtime = Runtime.start("cuda", precision=precision)
    training = SupervisedTrainer(small_settings(epochs=4), small_corpus, 0, runtime, Workers())
    losses = [validation.metrics["loss"] for _, [validation] in training.validations(0)]
    assert training.data.tokens.is_cuda
    assert losses[-1] < 0.7 * losses[0]
    training.save(tmp_path)
    assert not next(LatentActionModel.load(tmp_path).parameters()).is_cuda


@pytest.mark.parametrize("rule", [{"credit": "turn"}, {"credit": "dialogue", "train": "encoder"}], ids=str)
def test_the_rl_stage_runs_and_resumes_on_the_gpu(parent, small_corpus, rule, tmp_path):
    settings = ReinforceSettings(epochs=2, replay_fraction=0.3, kl_to="supervised", **rule)
    first, second = (
        ReinforceTrainer([settings], parent, small_corpus, Runtime.start("cuda"), Workers()) for _ in range(2)
    )
    next(first.validations(0))
    first.save(tmp_path)
    first.save_state(tmp_path)
    second.restore(tmp_path, tmp_path)
    [(epoch, [(metrics, _)])] = second.validations(0, 1)
    assert epoch == 2
    assert metrics["kl"] > 0


def waits_in(work):
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as heard:
            work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in heard)


@pytest.mark.parametrize("credit", ["turn", "dialogue"])
def test_an_rl_step_waits_for_the_gpu_only_to_drop_finished_responses(parent, small_corpus, credit):
    rewards = {"replay_fraction": 0.3, "variety_weight": 0.1, "overlap_weight": 0.1, "repetition_cost": 0.1}
    settings = [ReinforceSettings(credit=credit, **rewards)] * 4
    trainer = ReinforceTrainer(settings, parent, small_corpus, Runtime.start("cuda"), Workers())
    trainer.decode = FusedGreedyDecoder(trainer.model.decoder)  # Other trials share the one that it has.
    trainer.decode.bias[END] = -torch.inf  # So every step runs.
    assert 0 < waits_in(lambda: trainer.step(np.arange(16))) < MAX_LENGTH / 4


@pytest.mark.parametrize(
    "changes", [{}, {"family": "categorical", "attention": True, "optimiser": "adamw"}], ids=str
)
def test_the_graph_trains_as_the_plain_step_does_resumes_and_never_waits(
    small_corpus, small_settings, changes, tmp_path
):
    settings, runtime = (
        small_settings(epochs=2, learning_rate=3e-3, **changes),
        Runtime.start("cuda", precision="fp32"),
    )
    graphed, plain, resumed = (
        SupervisedTrainer(settings, small_corpus, 0, runtime, Workers()) for _ in range(3)
    )
    plain.graphed = None
    assert graphed.run_epoch(0, 1)[0]["loss"] == pytest.approx(plain.run_epoch(0, 1)[0]["loss"], rel=2e-3)
    graphed.save(tmp_path)
    graphed.save_state(tmp_path)
    resumed.restore(tmp_path, tmp_path)
    losses = [each.run_epoch(0, 2)[0]["loss"] for each in (graphed, resumed, plain)]
    assert losses[:2] == pytest.approx([losses[2]] * 2, rel=5e-3)
    assert graphed.graphed.graph is not None
    assert waits_in(lambda: graphed.set_learning_rate(1e-3)) == 0
    assert waits_in(lambda: graphed.step(np.arange(settings.batch_size))) == 0
