"""The whole model, and its checkpoint."""

from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import Tensor, nn

from tcup.errors import InputError
from tcup.latent.dataset import Dataset
from tcup.latent.decoder import Decoder
from tcup.latent.encoder import Encoder
from tcup.latent.families import family_of
from tcup.latent.heads import Head
from tcup.latent.settings import Architecture
from tcup.nets.checkpoint import DESCRIPTION, load_description, load_weights, save_model
from tcup.nets.vocabulary import Vocabulary

_KIND = "tcup"


class LatentActionModel(nn.Module):
    """One encoder under two heads, the prior q(z|c) and the posterior q(z|x,c), and a decoder p(x|z)."""

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.architecture, self.vocabulary = architecture, vocabulary
        self.family = family_of(architecture.latent)
        self.encoder = Encoder(len(vocabulary), architecture.embedding, architecture.encoder)
        self.context_width = (1 + architecture.history) * self.encoder.width
        self.prior = Head(self.context_width, architecture.head, self.family.parameters)
        self.posterior = Head(
            self.context_width + self.encoder.width, architecture.head, self.family.parameters
        )
        self.decoder = Decoder(
            len(vocabulary), architecture.embedding, architecture.hidden, self.family, architecture.attention
        )

    def read_context(self, data: Dataset, turns: np.ndarray) -> Tensor:
        """[turns, context_width]"""
        return self.encoder.read(data, data.context_utterances(turns, self.architecture.history))

    def save(self, folder: Path) -> None:
        description = {
            "architecture": self.architecture.model_dump(mode="json"),
            "vocabulary": self.vocabulary.words,
        }
        save_model(folder, _KIND, self, description)

    @classmethod
    def load(cls, folder: Path) -> "LatentActionModel":
        description = load_description(folder, _KIND)
        try:
            model = cls(Architecture(**description["architecture"]), Vocabulary(description["vocabulary"]))
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{folder / DESCRIPTION}: damaged ({error})") from error
        load_weights(folder, model)
        return model
