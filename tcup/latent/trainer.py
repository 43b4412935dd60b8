"""What TCUP's two stages have in common: their data, their noise and their validation."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tcup.data.corpus import Corpus
from tcup.latent.dataset import MAX_LENGTH, Dataset
from tcup.latent.inference import Responder
from tcup.latent.model import LatentActionModel, PriorHeads
from tcup.latent.rewards import matches, ngram_counts
from tcup.latent.settings import LatentTraining
from tcup.latent.tasks import Tasks
from tcup.nets.runtime import Runtime, Workers
from tcup.nets.training import Trainer, Validation
from tcup.nets.vocabulary import PAD, UNKNOWN, Vocabulary
from tcup.protocol.trainable import Breakdown
from tcup.scoring.audit import gaming_flags, reference_rows
from tcup.scoring.bleu import bleu_tokens
from tcup.scoring.scorer import Richness, Scorer
from tcup.scoring.success import success_tables

_KEPT_RESPONSES = 100_000


class PackScorer:
    """Gives the scores of `Scorer` for several trials at once.

    Trials say much the same things, so each distinct response is turned into text and normalised once.
    BLEU's n-grams and the tasks are then counted on the device.
    """

    def __init__(self, corpus: Corpus, data: Dataset, vocabulary: Vocabulary) -> None:
        """`data` is the corpus's validation split."""
        self.data, self.vocabulary = data, vocabulary
        self.batch = data.batch(np.arange(data.dialogues))
        tables, self.scorer = success_tables(corpus, "validation"), Scorer(corpus, "validation")
        self.tasks = Tasks(tables, data.device)
        self.judged = data.on_device(np.array(list(map(bool, tables.tasks))))
        references = [text.split() for text in self.scorer.references]
        words = dict.fromkeys(word for reference in references for word in reference)
        self._bleu_ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
        self.references = self._padded([self._encoded(reference) for reference in references])
        # Two of a million distinct responses get the same fingerprint about once in 10**7 packs.
        factors = np.random.default_rng(0).integers(-(2**63), 2**63, MAX_LENGTH) | 1
        self._factors = data.on_device(factors)
        self._forget()

    def _forget(self) -> None:
        self._numbers: dict[int, int] = {}
        """By fingerprint, the number of each response that has been read. It indexes the next three."""
        self._bleu_rows: list[np.ndarray] = []
        self._bits: list[int] = []
        self._richness = Richness(self.scorer.rules.key_tags)

    def __call__(self, tokens: Tensor) -> list[Validation]:
        """tokens [trials, turns, MAX_LENGTH]"""
        if len(self._numbers) > _KEPT_RESPONSES:
            self._forget()
        numbers, said = self._distinct(tokens)
        bits = self.data.on_device(np.array([self._bits[number] for number in numbers], np.int64))[said]
        words = self._padded([self._bleu_rows[number] for number in numbers])[said]
        ngrams, base = ngram_counts(words), UNKNOWN + 1 + len(self._bleu_ids)
        lengths = [ngrams[..., :1], ngram_counts(self.references)[:, :1].expand(len(said), -1, -1)]
        by_turn = torch.cat([*lengths, matches(words, self.references, base), ngrams], dim=-1)
        worst = self.tasks.worst(self.batch, bits)
        bleu = by_turn.new_zeros(*worst.shape, by_turn.shape[-1]).index_add_(
            1, self.batch.dialogue_of_turn, by_turn
        )
        outcomes = torch.stack([worst >= 0, worst >= 1, worst == 2], dim=-1) & self.judged[:, None]
        counts = torch.cat([outcomes, bleu], dim=-1)
        return [
            Validation(
                self.scorer.scores(own.sum(0)) | self._richness.measure(responses),
                Breakdown(own, self.scorer.scores, self.scorer.many_scores),
            )
            for own, responses in zip(
                counts.cpu().numpy(), np.array(numbers)[said.cpu().numpy()], strict=True
            )
        ]

    def _distinct(self, tokens: Tensor) -> tuple[list[int], Tensor]:
        """The numbers of the distinct responses, and [trials, turns] which of those each response is."""
        found, said = (tokens * self._factors).sum(-1).unique(return_inverse=True)
        rows = torch.arange(said.numel(), device=said.device)
        examples = torch.empty_like(found).scatter_(0, said.flatten(), rows)
        fingerprints = found.tolist()
        new = [index for index, fingerprint in enumerate(fingerprints) if fingerprint not in self._numbers]
        for index, row in zip(new, tokens.flatten(0, 1)[examples[new]].tolist(), strict=True):
            self._numbers[fingerprints[index]] = self._read(" ".join(self.vocabulary.decode(row)))
        return [self._numbers[fingerprint] for fingerprint in fingerprints], said

    def _read(self, response: str) -> int:
        text = self.scorer.rules.normalise(response)
        self._bleu_rows.append(self._encoded(bleu_tokens(text).split()))
        self._bits.append(self.scorer.rules.key_bits(response))
        return self._richness.add(text)

    def _encoded(self, words: Sequence[str]) -> np.ndarray:
        """Words that no reference has can never match, so they share a number."""
        return np.array([self._bleu_ids.get(word, UNKNOWN) for word in words], np.int32)

    def _padded(self, rows: Sequence[np.ndarray]) -> Tensor:
        lengths = np.array([len(row) for row in rows])
        padded = np.full((len(rows), lengths.max(initial=1)), PAD, np.int64)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(rows)
        return self.data.on_device(padded)


class Prepared:
    """A model on its device, with the splits in the form that it reads them."""

    def __init__(
        self, model: LatentActionModel, corpus: Corpus, device: torch.device, frozen_encoder: bool = False
    ) -> None:
        model.check_fits(corpus)
        self.model, self.corpus, self.frozen_encoder = model.to(device), corpus, frozen_encoder
        self.data = Dataset.of(corpus.split("train"), model.vocabulary, device)

    @cached_property
    def validation(self) -> tuple[Responder, PackScorer]:
        vocabulary = self.model.vocabulary
        data = Dataset.of(self.corpus.split("validation"), vocabulary, self.data.device)
        return Responder(self.model, data, self.frozen_encoder), PackScorer(self.corpus, data, vocabulary)


class LatentTrainer(Trainer):
    model: LatentActionModel

    def __init__(
        self, prepared: Prepared, settings: LatentTraining, runtime: Runtime, workers: Workers
    ) -> None:
        super().__init__(settings, runtime, workers)
        self.prepared = prepared
        self.model, self.corpus, self.data = prepared.model, prepared.corpus, prepared.data
        self.passes = max(1, math.ceil(settings.min_dialogues / self.data.dialogues))
        self.turns = self.passes * len(self.data)
        self.noise = torch.Generator(runtime.device)

    def seed_epoch(self, seed: int, epoch: int) -> np.random.Generator:
        """Seed the noise, and give the generator of the epoch's order."""
        order = np.random.default_rng([seed, epoch])
        self.noise.manual_seed(int(order.integers(1 << 62)))
        return order

    @abstractmethod
    def priors(self) -> PriorHeads:
        """Each trial's prior as it is now."""

    @property
    def recorded(self) -> Corpus:
        """The corpus whose human responses the audit compares with."""
        return self.corpus

    @cached_property
    def _human_scores(self) -> dict[str, float]:
        return reference_rows(Scorer(self.recorded, "validation"))["human"]

    def validate(self) -> list[Validation]:
        """Adds `audit_flags`, so that a checkpoint that games the metrics is not chosen as the best."""
        return [
            Validation(metrics | {"audit_flags": len(gaming_flags(metrics, self._human_scores))}, breakdown)
            for metrics, breakdown in self.scores()
        ]

    def scores(self) -> list[Validation]:
        responder, score = self.prepared.validation
        return [each for tokens in responder.tokens(self.priors(), self.workers) for each in score(tokens)]
