"""The supervised stage: equation 4 of the paper, or the lite ELBO of equation 2.

The paper gives the KL terms no weights; here each has one, against the response's summed token loss.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tcup.data.corpus import Corpus
from tcup.latent.dataset import Indices, build_vocabulary, chunks
from tcup.latent.inference import save_policy
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.latent.settings import SupervisedSettings
from tcup.latent.trainer import LatentTrainer, Prepared
from tcup.nets.optimisers import Muon
from tcup.nets.runtime import Graphed, Runtime, Workers

_WARM_UP = 0.1
_PRETRAINED = ("decoder.body", "decoder.embedding", "decoder.output")


class _WeightedCrossEntropy(torch.autograd.Function):
    """The gradient is written out, which saves passes over the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        probs = logits.softmax(1, dtype=torch.float32)
        chosen = probs.gather(1, targets[:, None])
        ctx.kept = probs.scatter_(1, targets[:, None], chosen - 1), weights, logits.dtype
        return -(chosen[:, 0].clamp_min(torch.finfo(torch.float32).tiny).log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        residuals, weights, dtype = ctx.kept
        return residuals.mul_((d_loss * weights)[:, None]).to(dtype), None, None


def weighted_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The sum over tokens of weight × cross-entropy, for logits [tokens, words]."""
    return _WeightedCrossEntropy.apply(logits, targets, weights)


class Noise(NamedTuple):
    """All the random draws of a step, one row per turn."""

    latent: Tensor
    use_prior: Tensor
    """[turns, 1]: the coin flip. Where it is true, the prior's sample reconstructs the response."""
    keep_utterances: Tensor
    keep_inputs: Tensor
    keep_states: Tensor


class SupervisedTrainer(LatentTrainer):
    settings: SupervisedSettings
    logged = ("loss", "reconstruction", "kl", "prior_kl")

    def __init__(
        self, settings: SupervisedSettings, corpus: Corpus, seed: int, runtime: Runtime, workers: Workers
    ) -> None:
        vocabulary = build_vocabulary(corpus, settings.vocabulary)
        torch.manual_seed(seed)
        model = LatentActionModel.untrained(settings.architecture(), vocabulary, corpus)
        super().__init__(Prepared(model, corpus, runtime.device), settings, runtime, workers)
        weights = [
            settings.placeholder_weight if word in corpus.placeholders else 1.0 for word in vocabulary.words
        ]
        self.word_weights = torch.tensor(weights, device=runtime.device)
        trained = [
            (name, weights)
            for name, weights in self.model.named_parameters()
            if weights.requires_grad and (settings.elbo == "full" or not name.startswith("posterior"))
        ]
        gentle = {
            name: weights
            for name, weights in trained
            if settings.pretrained_decoder and name.startswith(_PRETRAINED)
        }
        adam: dict[str, Any] = {"betas": (0.9, 0.98), "weight_decay": settings.weight_decay}
        self.graphed: Graphed | None = None
        if runtime.device.type == "cuda" and workers.size == 1 and not gentle:
            self.graphed = Graphed(self.fixed_shape_step)
            adam |= {"capturable": True, "lr": torch.zeros((), device=runtime.device)}
        others = (pair for pair in trained if pair[0] not in gentle)
        self.optimiser = Muon.of(others, settings.optimiser, runtime.dtype, **adam)
        if gentle:
            rate = settings.decoder_rate or (2e-3 if settings.lora_rank else 2e-4)
            self.optimiser.add_param_group(
                {"params": list(gentle.values()), "share": rate / settings.learning_rate}
            )

    def full_elbo(self, utterances: Indices, noise: Noise) -> dict[str, Tensor]:
        """`utterances` [turns, k] has each turn's context, and last its response."""
        model, family, settings = self.model, self.model.family, self.settings
        responses = utterances[:, -1]
        with_response = model.encoder.read(self.data, utterances) * noise.keep_utterances
        features = self.data.features[self.data.on_device(responses // 2)]
        prior = model.prior(with_response[:, : model.context_width], features)
        posterior = model.posterior(with_response, features)

        source = torch.where(noise.use_prior, prior, posterior) if settings.coin_flip else posterior
        reconstruction = self.reconstruction(family.sample(source, noise.latent), responses, noise)
        kl = 0.5 * (family.kl(posterior, prior) + family.kl(prior, posterior)).sum()
        prior_kl = family.kl(prior, torch.zeros_like(prior)).sum()
        loss = reconstruction + settings.kl_weight * kl + settings.prior_kl_weight * prior_kl
        return {"loss": loss, "reconstruction": reconstruction, "kl": kl, "prior_kl": prior_kl}

    def lite_elbo(self, utterances: Indices, noise: Noise) -> dict[str, Tensor]:
        model, family, responses = self.model, self.model.family, utterances[:, -1]
        context = (
            model.encoder.read(self.data, utterances[:, :-1])
            * noise.keep_utterances[:, : model.context_width]
        )
        prior = model.prior(context, self.data.features[self.data.on_device(responses // 2)])

        reconstruction = self.reconstruction(family.sample(prior, noise.latent), responses, noise)
        prior_kl = family.kl(prior, torch.zeros_like(prior)).sum()
        loss = reconstruction + self.settings.kl_weight * prior_kl
        return {"loss": loss, "reconstruction": reconstruction, "prior_kl": prior_kl}

    def reconstruction(self, latent: Tensor, utterances: Indices, noise: Noise) -> Tensor:
        """The cross-entropy of these responses, summed, with more weight on placeholders."""
        responses = self.data.text(utterances)
        logits = self.model.decoder(latent, responses, noise.keep_inputs, noise.keep_states)
        weights = self.word_weights[responses.tokens] * responses.packing.real
        return weighted_cross_entropy(logits, responses.tokens, weights)

    def mean_elbo(self, utterances: Indices, noise: Noise, turns: int) -> dict[str, Tensor]:
        elbo = self.full_elbo if self.settings.elbo == "full" else self.lite_elbo
        return {name: total / turns for name, total in elbo(utterances, noise).items()}

    def terms(self, batch: np.ndarray) -> dict[str, Tensor]:
        share = self.workers.share(len(batch))
        noise = self.draw(len(batch), share, self.noise)
        return self.mean_elbo(self.utterances(batch[share]), noise, len(batch)) if len(batch[share]) else {}

    def step(self, batch: np.ndarray) -> dict[str, Tensor]:
        """`batch` is one of `batches`, as the graph has room only for the utterances of a run of turns."""
        if self.graphed is None or len(batch) != self.settings.batch_size:
            return super().step(batch)
        noise = self.draw(len(batch), slice(None), self.noise)
        return self.graphed(self.data.on_device(self.utterances(batch)), *noise)

    def fixed_shape_step(self, utterances: Tensor, *noise: Tensor) -> dict[str, Tensor]:
        return self.descend(lambda: self.mean_elbo(utterances, Noise(*noise), len(utterances)))

    def utterances(self, turns: np.ndarray) -> np.ndarray:
        return np.column_stack([self.data.context_utterances(turns, self.settings.history), 2 * turns + 1])

    def draw(self, turns: int, share: slice, generator: torch.Generator) -> Noise:
        """One share of the noise for a global batch."""
        settings = self.settings
        widths = [1, self.model.context_width + self.model.encoder.width, settings.embedding, settings.hidden]
        coin, *masks = torch.rand(turns, sum(widths), generator=generator, device=generator.device)[
            share
        ].split(widths, 1)
        keep = [(mask >= settings.dropout) / (1 - settings.dropout) for mask in masks]
        return Noise(self.model.family.noise(turns, generator)[share], coin < 0.5, *keep)

    def save(self, folder: Path, trial: int = 0) -> None:
        save_policy(folder, self.model, self.corpus)

    def priors(self) -> PriorHeads:
        return PriorHeads.copies(self.model.prior)

    def batches(self, seed: int, epoch: int) -> list[np.ndarray]:
        random = self.seed_epoch(seed, epoch)
        # A dialogue's turns stay together, so a response is encoded once: as itself and as history.
        orders = (random.permutation(self.data.dialogues) for _ in range(self.passes))
        return chunks(self.data.turns_of(np.concatenate(list(orders))), self.settings.batch_size)

    def learning_rate(self, progress: float) -> float:
        """A linear warm-up, then a cosine down to zero."""
        cooled = max(0.0, progress - _WARM_UP) / (1 - _WARM_UP)
        return self.settings.learning_rate * min(progress / _WARM_UP, 0.5 + 0.5 * math.cos(math.pi * cooled))
