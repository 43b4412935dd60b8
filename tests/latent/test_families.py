import pytest
import torch
from torch import distributions

from tcup.latent.families import Categorical, Gaussian


def normal(parameters):
    mean, log_variance = parameters.chunk(2, dim=-1)
    return distributions.Independent(distributions.Normal(mean, (log_variance / 2).exp()), 1), lambda z: z


def one_hot(parameters):
    variables = distributions.OneHotCategorical(logits=parameters.unflatten(-1, (3, 4)))
    return distributions.Independent(variables, 1), lambda z: z.unflatten(-1, (3, 4))


pytestmark = pytest.mark.parametrize(
    ("family", "reference"),
    [(Gaussian(5), normal), (Categorical(3, 4), one_hot)],
    ids=["gaussian", "categorical"],
)


def test_densities_and_modes_agree_with_torch(family, reference):
    p, q = torch.randn(2, 7, family.parameters)
    (torch_p, shaped), (torch_q, _) = reference(p), reference(q)
    latent = family.sample(p, family.noise(7, torch.Generator().manual_seed(1)))
    torch.testing.assert_close(family.log_prob(p, latent), torch_p.log_prob(shaped(latent)))
    torch.testing.assert_close(family.kl(p, q), distributions.kl_divergence(torch_p, torch_q))
    torch.testing.assert_close(shaped(family.mode(p)), torch_p.mode.float())


def test_samples_have_the_distributions_moments(family, reference):
    p = 0.5 * torch.randn(1, family.parameters)
    expected, shaped = reference(p)
    samples = shaped(
        family.sample(p.expand(20_000, -1), family.noise(20_000, torch.Generator().manual_seed(1)))
    )
    torch.testing.assert_close(samples.mean(0), expected.mean[0], atol=0.04, rtol=0)
    torch.testing.assert_close(samples.var(0), expected.variance[0], atol=0.01, rtol=0.05)


def test_gradients_pass_through_a_sample(family, reference):
    p = torch.randn(2, family.parameters, requires_grad=True)
    latent = family.sample(p, family.noise(2, torch.Generator().manual_seed(1)))
    (latent * torch.randn_like(latent)).sum().backward()
    assert (p.grad != 0).all()


def test_memory_has_a_row_for_each_latent(family, reference):
    memory = family.memory(6)(family.mode(torch.randn(2, family.parameters)))
    assert (memory.shape[0], memory.shape[2]) == (2, 6)
