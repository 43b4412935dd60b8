"""The settings of the system's stages. Importing them does not import torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tcup.latent.settings import Fraction, SupervisedSettings
from tcup.nets.hub import Pretrained
from tcup.nets.settings import TrainingSettings
from tcup.protocol.settings import FiniteSettings

ATTENTION_HEADS = 4


class TrackerSizes(FiniteSettings):
    width: int = Field(128, gt=0, multiple_of=ATTENTION_HEADS)
    """Of the embeddings, of each direction of the GRU, and of each slot's vector."""
    layers: PositiveInt = 1
    """Of the GRU."""
    rounds: PositiveInt = 2
    """How often each slot attends to the words."""
    dropout: float = Field(0.15, ge=0, lt=1)
    pretrained_encoder: Pretrained | None = None
    """A frozen model that also reads the user's turn."""


class TrackerSettings(TrackerSizes, TrainingSettings):
    batch_size: PositiveInt = 128
    """Turns per step, over all workers."""
    learning_rate: PositiveFloat = 4e-3
    """The peak of the schedule."""
    optimiser: Literal["adamw", "muon"] = "muon"
    weight_decay: NonNegativeFloat = 0.1
    word_dropout: Fraction = 0.05
    """The share of words that training hides."""
    response_dropout: Fraction = 0.25
    """The share of turns whose previous response training hides."""
    augmentation: NonNegativeFloat = 0.0
    """How many turns are made up for each recorded one."""

    def sizes(self) -> TrackerSizes:
        return TrackerSizes(**{name: getattr(self, name) for name in TrackerSizes.model_fields})


class PolicySettings(SupervisedSettings):
    history: Literal[0] = 0
    """Earlier utterances would include the human's responses, which a live system does not have."""
    pretrained_encoder: None = None
    pretrained_decoder: None = None
