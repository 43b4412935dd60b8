"""The compiled encoder and decoder against torch's."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from tcup.data.corpus import training_share
from tcup.data.multiwoz import prepare_corpus
from tcup.data.store import ShareSettings
from tcup.latent import kernels
from tcup.latent.compiled import CompiledDecoder, CompiledEncoder, Layer
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.families import Categorical, Gaussian
from tcup.latent.frozen import CachedDecoder, Frozen
from tcup.latent.greedy import GreedyDecoder
from tcup.latent.inference import Responder
from tcup.latent.model import Decoder, Encoder, LatentActionModel
from tcup.latent.settings import ReinforceSettings, SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.vocabulary import PAD

pytestmark = pytest.mark.skipif(not kernels.AVAILABLE, reason="needs an x86 processor with AVX2")


def whole(tokens):
    return functional.pad(tokens, (0, MAX_LENGTH - tokens.shape[-1]))


def agreement(first, second, latents):
    return (whole(first(latents)) == whole(second(latents))).all(-1).float().mean().item()


def some_latents(model, rows):
    standard = torch.zeros(rows, model.family.parameters)
    return model.family.sample(standard, model.family.noise(rows, torch.Generator().manual_seed(0)))


@pytest.fixture
def model(parent):
    return LatentActionModel.load(parent)


@pytest.mark.parametrize(("int8", "least"), [(False, 1), (True, 0.97)])
def test_it_says_what_torch_says_in_fp32(model, small_corpus, cpu, int8, least):
    data = Dataset.of(small_corpus.split("train"), model.vocabulary, cpu.device)
    latents = torch.from_numpy(Responder(model, data).latents())
    assert agreement(CompiledDecoder(model.decoder, int8), GreedyDecoder(model.decoder), latents) >= least


@pytest.mark.parametrize("attention", [False, True])
def test_sizes_need_not_be_round_and_a_response_may_reach_the_limit(attention):
    decoder, latents = Decoder(67, 5, 13, Gaussian(7), attention), 3 * torch.randn(2, 101, 7)
    exact = GreedyDecoder(decoder)
    assert exact(latents).shape[-1] == MAX_LENGTH - 1
    assert agreement(CompiledDecoder(decoder, int8=False), exact, latents) == 1
    assert agreement(CompiledDecoder(decoder, int8=True), exact, latents) > 0.9


def test_a_response_depends_on_its_latent_alone(model, cpu):
    decode, latents = CompiledDecoder(model.decoder, int8=True), some_latents(model, 1100)
    together = whole(decode(latents))
    assert torch.equal(together[:40], torch.cat([whole(decode(each[None])) for each in latents[:40]]))
    torch.set_num_threads(3)
    try:
        assert torch.equal(together, whole(decode(latents.flip(0))).flip(0))
    finally:
        torch.set_num_threads(1)

    latents[3], latents[7] = torch.nan, torch.inf
    together[[3, 7]] = PAD
    assert torch.equal(together, whole(decode(latents)))
    assert len(decode(latents[:0])) == 0


def test_a_categorical_latent_is_decoded_once_while_there_is_room():
    family, decoded = Categorical(2, 3), []
    decode = CompiledDecoder(Decoder(30, 5, 8, family, attention=False), int8=True)
    cached = CachedDecoder(lambda latents: decoded.append(len(latents)) or decode(latents), capacity=8)
    latents = family.mode(torch.randn(2, 100, 6))
    for some in (latents[0, [0, 0]], latents[0, :1], latents[:, :0], latents, latents):
        assert torch.equal(whole(cached(some)), whole(decode(some)))
    assert decoded == [1, 0, 0, 8, 9]


@torch.no_grad()
@pytest.mark.parametrize("units", [5, 64])
def test_the_encoder_gives_torchs_vectors(model, small_corpus, cpu, units):
    data = Dataset.of(small_corpus.split("train"), model.vocabulary, cpu.device)
    encoder, utterances = (
        Encoder(len(model.vocabulary), 7, units),
        data.context_utterances(np.arange(len(data)), 2),
    )
    encoder.score.weight *= 30
    ours = CompiledEncoder(encoder).read(data, utterances)
    torch.testing.assert_close(ours, encoder.read(data, utterances), atol=1e-5, rtol=0)


def test_tanh_is_within_a_millionth():
    points = np.linspace(-12, 12, 2001, dtype=np.float32)
    assert [kernels._tanh(each) for each in points] == pytest.approx(np.tanh(points), abs=1e-6)


def test_only_auto_precision_takes_int8(model):
    for precision, is_int8 in (("auto", True), ("fp32", False), ("bf16", False)):
        runtime = Runtime.start(precision=precision)
        assert runtime.int8 == is_int8
        assert ReinforceSettings(precision=precision).precision_on("cpu").endswith("+int8") == is_int8
        assert isinstance(Frozen(model, runtime).decode, GreedyDecoder) == (precision == "bf16")


def products_are_exact():
    """With the inputs that come nearest to overflowing the 16 bits in which AVX2 adds two products."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(70, 32)).astype(np.float32)
    weights[:2] = [[1], [-1]]
    layer = Layer(torch.from_numpy(weights), torch.zeros(1, 70), int8=True).with_room(11)
    inputs, scale = random.choice(np.float32([-127, 127]), (11, 32)), layer.scale[:70]
    kernels.linear(layer, inputs)
    return np.array_equal(layer.out[:11, :70], inputs @ np.rint(weights / scale[:, None]).T * scale)


def test_int8_products_are_exact_here_and_with_avx2_alone():
    assert products_are_exact()
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    subprocess.run([sys.executable, __file__], env=os.environ | older, check=True)


def test_int8_gives_the_fp32_response_in_97_percent_of_real_validation_turns(real_data):
    corpus = prepare_corpus(real_data / "multiwoz" / "multiwoz-2.1-rebuilt.zip")
    corpus = training_share(corpus, ShareSettings(train_fraction=0.25))
    sizes = {"vocabulary": 800, "encoder": 32, "head": 128}  # The decoder is that of multiwoz-cpu.
    settings = SupervisedSettings(**sizes, epochs=1, batch_size=64, optimiser="muon", learning_rate=8e-3)
    trainer = SupervisedTrainer(settings, corpus, 0, Runtime.start(), Workers())
    trainer.run_epoch(0, 1)
    responder, decoder = trainer.prepared.validation[0], trainer.model.decoder
    latents, int8 = torch.from_numpy(responder.latents()), CompiledDecoder(decoder, int8=True)
    assert len(int8(latents).unique(dim=0)) > 100
    assert agreement(int8, GreedyDecoder(decoder), latents) >= 0.97


if __name__ == "__main__":
    assert not kernels._VNNI
    assert products_are_exact()
