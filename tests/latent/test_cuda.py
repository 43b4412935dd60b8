import warnings

import numpy as np
import pytest
import torch

from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.greedy import GreedyDecoder
from tcup.latent.model import LatentActionModel
from tcup.latent.reinforce import ReinforceTrainer
from tcup.latent.settings import ReinforceSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime
from tcup.nets.vocabulary import END
from tcup.nets.workers import Workers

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
    losses = [validation.metrics["loss"] for _, validation in training.validations(0)]
    assert training.data.tokens.is_cuda
    assert losses[-1] < 0.7 * losses[0]
    training.save(tmp_path)
    assert not next(LatentActionModel.load(tmp_path).parameters()).is_cuda


@pytest.mark.parametrize("rule", [{"credit": "turn"}, {"credit": "dialogue", "train": "encoder"}], ids=str)
def test_the_rl_stage_runs_and_resumes_on_the_gpu(parent, small_corpus, rule, tmp_path):
    settings = ReinforceSettings(epochs=2, replay_fraction=0.3, kl_to="supervised", **rule)
    first, second = (
        ReinforceTrainer(settings, parent, small_corpus, Runtime.start("cuda"), Workers()) for _ in range(2)
    )
    next(first.validations(0))
    first.save(tmp_path)
    first.save_state(tmp_path)
    second.restore(tmp_path, tmp_path)
    [(epoch, (metrics, _))] = second.validations(0, 1)
    assert epoch == 2
    assert metrics["kl"] > 0


def test_decoding_does_not_wait_for_the_gpu_at_every_token(parent):
    model = LatentActionModel.load(parent).to("cuda")
    decode = GreedyDecoder(model.decoder)
    decode.bias[END] = -torch.inf  # So every step runs.
    latents = torch.zeros(32, model.family.width, device="cuda")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            decode(latents)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0 < len(waits) < MAX_LENGTH / 4
