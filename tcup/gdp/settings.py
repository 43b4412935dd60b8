"""The settings of the generative policy and its baselines."""

from typing import Literal

from pydantic import Field

from tcup.data.acts.corpus import Kind
from tcup.data.store import ShareSettings
from tcup.nets.hub import Pretrained
from tcup.nets.settings import Precision, TrainingSettings
from tcup.protocol.settings import FiniteSettings


class DataSettings(ShareSettings):
    corpus: Kind | None = None
    """The corpus that `--data` must be. If it is left out, either is accepted."""


class Architecture(FiniteSettings):
    policy: Literal["gdp", "e2ecm", "cdm"] = "gdp"
    """The action decoder, or one of the two classifiers."""
    user_text: Literal["transcript", "recognised"] = "transcript"
    """What the user said, or the speech recogniser's best guess (DSTC2 only)."""
    cues: Literal["count", "all"] = "all"
    """The result count alone, or also facts about the state, the matches and the earlier turns."""
    embedding: int = Field(64, ge=1)
    """The paper has 300."""
    hidden: int = Field(96, ge=1)
    """Of the encoder and the tracker. The paper has 350."""
    policy_hidden: int = Field(96, ge=1)
    """The paper has 150."""
    dropout: float = Field(0.1, ge=0, lt=1)
    min_count: int = Field(3, ge=1)
    """A word is known if this many training dialogues hold it. The tracker can copy the others."""
    pretrained_encoder: Pretrained | None = None
    """A frozen model whose vector of the user's turn the policy gets beside its cues."""


class SupervisedSettings(Architecture, TrainingSettings):
    precision: Precision = "fp32"
    learning_rate: float = Field(5e-3, gt=0)
    """The peak of one cycle."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalises the updates of the hidden matrices."""
    weight_decay: float = Field(0.05, ge=0)
    """Decoupled, as in AdamW."""
    batch_size: int = Field(32, ge=1)
    """In turns."""

    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class ReinforceSettings(TrainingSettings):
    precision: Precision = "fp32"
    epochs: int = Field(2, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    batch_size: int = Field(64, ge=1)
    """In turns."""
    rollouts: int = Field(4, ge=1)
    """Sampled endings for each token; sampled actions for each turn of a classifier."""
    discount: float = Field(0.8, gt=0, le=1)
    """The paper's λ, for each token between a choice and the reward."""
    baseline: bool = True
    """Subtract the reward expected before each choice. The paper's rule has no baseline."""
