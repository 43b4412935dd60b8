"""Each fast path against the plain PyTorch that it replaces."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_rewards import counted, plain_overlap
from torch.nn import functional

from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.greedy import FusedGreedyDecoder, GreedyDecoder
from tcup.latent.model import NEVER_SAID, LatentActionModel
from tcup.latent.rewards import compiled_matches, matches, overlap, repeats
from tcup.latent.supervised import weighted_cross_entropy
from tcup.nets.vocabulary import END, PAD, START


@pytest.fixture
def model(parent):
    return LatentActionModel.load(parent)


@pytest.fixture
def data(model, small_corpus, cpu):
    return Dataset.of(small_corpus.split("validation"), model.vocabulary, cpu.device)


def words_of(data, utterance):
    return data.tokens[utterance, : data.lengths[utterance]].long()


def plain_vector(encoder, words):
    states, final = encoder.gru(encoder.embedding(words))
    weights = (10 * (encoder.score(states) / 10).tanh()).softmax(0)
    return (weights * states).sum(0) + final.flatten()


def plain_logits(decoder, latent, previous):
    hidden = decoder.initial(latent)[None]
    inputs = torch.cat([decoder.embedding(previous), latent.expand(len(previous), -1)], dim=1)
    states = decoder.lstm(inputs, (hidden, torch.zeros_like(hidden)))[0]
    if decoder.attention:
        memory = decoder.attention.memory(latent[None])[0]
        states = states + functional.scaled_dot_product_attention(states, memory, memory)
    return decoder.output(states)


def plain_greedy(decoder, latent):
    said = [START]
    while len(said) < MAX_LENGTH and said[-1] != END:
        logits = plain_logits(decoder, latent, torch.tensor(said))[-1]
        logits[NEVER_SAID] = -torch.inf
        said.append(int(logits.argmax()))
    return [word for word in said[1:] if word != END]


def some_latents(model, rows):
    standard = torch.zeros(rows, model.family.parameters)
    return model.family.sample(standard, model.family.noise(rows, torch.Generator().manual_seed(0)))


@torch.no_grad()
def test_a_context_is_the_users_turn_and_the_response_before_it(model, data):
    turns = np.array([1, 0, data.offsets[1], data.offsets[1] + 2, 2])
    for turn, context in zip(turns, model.read_context(data, turns), strict=True):
        user = plain_vector(model.encoder, words_of(data, 2 * turn))
        first = turn in data.offsets
        before = (
            torch.zeros_like(user) if first else plain_vector(model.encoder, words_of(data, 2 * turn - 1))
        )
        torch.testing.assert_close(context, torch.cat([user, before]), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_packed_logits_equal_those_of_each_response_alone(model, data):
    utterances, latents = 2 * np.arange(9) + 1, some_latents(model, 9)
    text = data.text(utterances)
    keep = torch.ones(9, 1)
    logits = text.packing.unpack(model.decoder(latents, text, keep, keep))
    for row, utterance in enumerate(utterances):
        previous = torch.cat([torch.tensor([START]), words_of(data, utterance)[:-1]])
        expected = plain_logits(model.decoder, latents[row], previous)
        torch.testing.assert_close(logits[row, : len(previous)], expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("kind", [GreedyDecoder, FusedGreedyDecoder])
def test_greedy_decoding_equals_decoding_one_row_at_a_time(model, kind):
    latents, decode = some_latents(model, 40), kind(model.decoder)
    said = [[word for word in row if word != PAD] for row in decode(latents).tolist()]
    assert said == [plain_greedy(model.decoder, latent) for latent in latents]
    assert len({len(row) for row in said}) > 2, "rows must finish at different steps"


@pytest.mark.parametrize("kind", [GreedyDecoder, FusedGreedyDecoder])
def test_a_diverged_trial_says_nothing_and_keeps_no_other_waiting(model, kind):
    latents, decode = some_latents(model, 16), kind(model.decoder)
    expected = decode(latents[:8])
    latents[8:] = torch.nan
    said = decode(latents)
    assert torch.equal(said[:8], expected)
    assert (said[8:] == PAD).all()


def test_the_gpus_decoder_says_nearly_the_same_in_half_precision(model):
    latents = some_latents(model, 100)
    with torch.autocast("cpu", torch.bfloat16):  # As in a training step.
        half = FusedGreedyDecoder(model.decoder, torch.bfloat16)(latents).tolist()
    exact = GreedyDecoder(model.decoder)(latents).tolist()
    words = model.vocabulary.decode
    assert sum(words(a) == words(b) for a, b in zip(half, exact, strict=True)) >= 95


def test_weighted_cross_entropy_equals_torch():
    logits, targets, weights = torch.randn(6, 9, requires_grad=True), torch.randint(9, (6,)), torch.rand(6)
    ours = 3 * weighted_cross_entropy(logits, targets, weights)
    theirs = 3 * (functional.cross_entropy(logits, targets, reduction="none") * weights).sum()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


ROW = st.lists(st.sampled_from([4, 5, 999]), max_size=9)


@settings(max_examples=50)
@given(st.lists(st.tuples(ROW, ROW), min_size=1, max_size=5))
def test_ngram_arithmetic_equals_counting_by_hand(pairs):
    rows, references = (
        torch.tensor([row + [PAD] * (9 - len(row)) for row in side]) for side in zip(*pairs, strict=True)
    )
    assert overlap(rows[None], references, 1000, torch.float64)[0].tolist() == pytest.approx(
        [plain_overlap(*pair) for pair in pairs]
    )
    assert torch.equal(matches(rows[None], references, 1000), compiled_matches(rows[None], references))
    assert repeats(rows, 3, 1000).tolist() == [
        counted(row, 3).total() - len(counted(row, 3)) for row, _ in pairs
    ]
