import numpy as np
import pytest
import torch
from operators import Operators
from torch import distributions

from tcup.latent.model import _distinct_in_fixed_shapes
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Graphed, Workers


@pytest.fixture
def trainer_with(small_corpus, small_settings, cpu):
    return lambda **changes: SupervisedTrainer(small_settings(**changes), small_corpus, 0, cpu, Workers())


def terms_of(trainer, turns=24):
    batch = trainer.data.turns_of(torch.arange(10).numpy())[:turns]
    trainer.noise.manual_seed(3)
    return trainer.terms(batch)


def outputs_of(*modules):
    seen = []
    for module in modules:
        module.register_forward_hook(lambda module, inputs, output: seen.append((inputs, output)))
    return seen


def normal(parameters):
    mean, log_variance = parameters.chunk(2, dim=-1)
    return distributions.Independent(distributions.Normal(mean, (log_variance / 2).exp()), 1)


def test_the_full_elbo_weighs_a_symmetric_kl_and_the_priors_own(trainer_with):
    trainer = trainer_with(kl_weight=0.7, prior_kl_weight=0.2)
    seen = outputs_of(trainer.model.prior, trainer.model.posterior)
    terms = terms_of(trainer)
    prior, posterior = (normal(output) for _, output in seen)
    kl = distributions.kl_divergence
    symmetric = (kl(posterior, prior) + kl(prior, posterior)).mean() / 2
    own = kl(prior, normal(torch.zeros_like(seen[0][1]))).mean()
    torch.testing.assert_close(terms["loss"], terms["reconstruction"] + 0.7 * symmetric + 0.2 * own)


@pytest.mark.parametrize(
    ("changes", "prior_learns", "posterior_learns"),
    [({}, True, True), ({"coin_flip": False}, False, True), ({"elbo": "lite"}, True, False)],
    ids=["coin flip", "posterior alone", "lite"],
)
def test_which_heads_reconstruct_the_response(trainer_with, changes, prior_learns, posterior_learns):
    trainer = trainer_with(**changes)
    terms_of(trainer)["reconstruction"].backward()
    gradients = [head.layers[0].weight.grad for head in (trainer.model.prior, trainer.model.posterior)]
    assert [g is not None and bool(g.any()) for g in gradients] == [prior_learns, posterior_learns]


def test_only_placeholders_get_the_extra_weight(trainer_with):
    plain, heavy = trainer_with(placeholder_weight=1), trainer_with(placeholder_weight=3)
    seen = outputs_of(plain.model.decoder)
    extra = terms_of(heavy)["reconstruction"] - terms_of(plain)["reconstruction"]
    (_, text, *_), logits = seen[0]
    words = plain.model.vocabulary.words
    targets = text.tokens[: text.packing.tokens].tolist()
    expected = sum(
        -logits[i].log_softmax(0)[word] for i, word in enumerate(targets) if words[word].startswith("[")
    )
    torch.testing.assert_close(extra, 2 * expected / 24, atol=1e-3, rtol=1e-4)


def test_the_prior_never_sees_the_turns_own_response(trainer_with):
    trainer = trainer_with(dropout=0)
    seen = outputs_of(trainer.model.prior)
    terms_of(trainer, turns=2)
    trainer.data.tokens[3, 0] += 1
    terms_of(trainer, turns=2)
    torch.testing.assert_close(seen[0][1], seen[1][1])


def test_settings_that_the_lite_elbo_ignores_do_not_split_a_stage(small_settings):
    assert small_settings(elbo="lite", coin_flip=False).active() == small_settings(elbo="lite").active()
    assert small_settings(coin_flip=False).active() != small_settings().active()


@pytest.mark.parametrize(
    "changes", [{}, {"family": "categorical", "attention": True}, {"elbo": "lite", "history": 2}], ids=str
)
def test_fixed_shapes_give_the_same_loss_and_gradients(trainer_with, changes):
    trainer = trainer_with(**changes)
    utterances, noise = trainer.utterances(np.arange(3, 27)), trainer.draw(24, slice(None), trainer.noise)
    parameters = trainer.optimiser.param_groups[0]["params"]
    packed, padded = (
        trainer.mean_elbo(each, noise, 24) for each in (utterances, torch.from_numpy(utterances))
    )
    torch.testing.assert_close(padded, packed)
    gradients = [torch.autograd.grad(terms["loss"], parameters) for terms in (padded, packed)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("history", [0, 1, 2, 5])
def test_fixed_shapes_have_room_for_the_utterances_of_every_batch(trainer_with, history):
    trainer = trainer_with(history=history, batch_size=5)
    for batch in trainer.batches(0, 1):
        utterances = torch.from_numpy(trainer.utterances(batch)).clamp_min(0)
        for read in (utterances, utterances[:, :-1]):
            distinct, rows = _distinct_in_fixed_shapes(read)
            assert torch.equal(distinct[rows], read.flatten())


def test_the_captured_step_keeps_its_shapes_and_never_waits(trainer_with):
    trainer = trainer_with()

    def operators_of(turns):
        inputs = torch.from_numpy(trainer.utterances(turns)), *trainer.draw(8, slice(None), trainer.noise)
        with Operators() as operators:
            trainer.fixed_shape_step(*inputs)
        return operators

    _, first, second = (operators_of(np.arange(start, start + 8)) for start in (0, 8, 21))
    assert first.calls == second.calls
    assert first.waits == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which capturing fails")
def test_without_a_graph_training_goes_on_with_a_warning(trainer_with, caplog):
    plain, fallen_back = trainer_with(batch_size=128), trainer_with(batch_size=128)
    fallen_back.graphed = Graphed(fallen_back.fixed_shape_step)
    [terms] = fallen_back.run_epoch(0, 1)
    assert "no CUDA graph could be captured" in caplog.text
    assert terms["loss"] == pytest.approx(plain.run_epoch(0, 1)[0]["loss"], rel=1e-3)
