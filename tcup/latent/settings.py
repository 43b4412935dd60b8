"""The settings of TCUP's two stages. Importing them does not import torch."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from tcup.data.store import ShareSettings
from tcup.nets.hub import Pretrained, PretrainedDecoder
from tcup.nets.settings import TrainingSettings
from tcup.protocol.settings import FiniteSettings
from tcup.protocol.source import Function

Fraction = Annotated[float, Field(ge=0, le=1)]


class GaussianLatent(FiniteSettings):
    kind: Literal["gaussian"] = "gaussian"
    size: PositiveInt = 64
    """Dimensions."""


class CategoricalLatent(FiniteSettings):
    kind: Literal["categorical"] = "categorical"
    variables: PositiveInt = 10
    classes: int = Field(30, ge=2)


class Architecture(FiniteSettings):
    latent: GaussianLatent | CategoricalLatent = Field(GaussianLatent(), discriminator="kind")
    vocabulary: int = Field(1000, ge=10)
    """How many words the model knows. Placeholders are always among them."""
    embedding: PositiveInt = 100
    encoder: PositiveInt = 128
    """The GRU's units in each direction."""
    hidden: PositiveInt = 256
    """The decoder's units."""
    head: PositiveInt = 512
    """The hidden units of the prior and posterior heads."""
    history: int = Field(0, ge=0, le=16)
    """How many utterances before the user's turn the context holds."""
    attention: bool = False
    """Let the decoder attend to projections of the latent."""
    pretrained_encoder: Pretrained | None = None
    """A frozen model in place of the GRU."""
    pretrained_decoder: PretrainedDecoder | None = None
    """A language model in place of the LSTM."""
    lora_rank: NonNegativeInt = 16
    """Of the pretrained decoder's adapters. With 0, all its weights are trained."""


class LatentTraining(TrainingSettings):
    min_dialogues: NonNegativeInt = 0
    """An epoch goes over the train split as often as it takes to see this many dialogues."""


class SupervisedSettings(Architecture, LatentTraining):
    batch_size: PositiveInt = 128
    """Turns per step, over all workers."""
    learning_rate: PositiveFloat = 4e-3
    """The peak of the schedule."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalises the updates of the hidden matrices, and learns more in an epoch."""
    weight_decay: NonNegativeFloat = 0.05
    dropout: float = Field(0.1, ge=0, lt=1)
    elbo: Literal["full", "lite"] = "full"
    """`lite` has no posterior: the prior alone reconstructs the response."""
    coin_flip: bool = True
    """Reconstruct from the prior or the posterior by a fair coin, and not always from the posterior."""
    kl_weight: NonNegativeFloat = 0.1
    """Of the symmetric KL between posterior and prior. In the lite ELBO, of the prior's KL."""
    prior_kl_weight: NonNegativeFloat = 0.02
    """Of the KL from the prior to N(0, I), or to uniform, in the full ELBO."""
    placeholder_weight: PositiveFloat = 2.0
    """How much more a placeholder counts in the cross-entropy than a word."""
    decoder_rate: PositiveFloat | None = None
    """The peak rate of a pretrained decoder. Unset, it is 2e-3 with LoRA and 2e-4 in full."""

    def active(self) -> dict[str, Any]:
        unused = {"coin_flip", "prior_kl_weight"} if self.elbo == "lite" else set()
        unused |= {"encoder"} if self.pretrained_encoder else set()
        unused |= {"attention"} if self.pretrained_decoder else {"lora_rank", "decoder_rate"}
        return self.model_dump(mode="json", exclude=unused)

    def architecture(self) -> Architecture:
        return Architecture(**{name: getattr(self, name) for name in Architecture.model_fields})


class ReinforceSettings(LatentTraining):
    batch_size: PositiveInt = 32
    """Dialogues per step, over all workers."""
    samples: PositiveInt = 1
    """Latents drawn for each turn. They share the turn's greedy response."""
    learning_rate: PositiveFloat = 3e-4
    decay: bool = False
    """Lower the rate linearly to zero."""
    train: Literal["heads", "encoder"] = "heads"
    """The prior head alone, or the encoder with it."""
    credit: Literal["dialogue", "turn"] = "dialogue"
    """`dialogue` gives every turn the dialogue's Success; `turn` gives each the difference that it makes."""
    kl_weight: NonNegativeFloat = 1e-3
    """β."""
    kl_to: Literal["standard", "supervised"] = "standard"
    """What the penalty holds the policy to: N(0, I) or uniform, or the supervised policy."""
    replay_fraction: Fraction = 0.0
    """λ: the chance that a sample is swapped for a stored one from a successful dialogue."""
    detail_weight: NonNegativeFloat = 0.0
    """Reward for each of a venue's phone number, address and postcode that is given, asked for or not."""
    overlap_weight: NonNegativeFloat = 0.0
    """Reward for 1-to-4-gram F1 against the human response."""
    variety_weight: NonNegativeFloat = 0.0
    """Reward for trigrams that people use and the policy has seldom used of late."""
    placeholder_cost: NonNegativeFloat = 0.0
    """Cost of each key placeholder beyond those of the human response."""
    length_cost: NonNegativeFloat = 0.0
    """Cost of each token more or fewer than the human response has."""
    repetition_cost: NonNegativeFloat = 0.0
    """Cost of each trigram or key placeholder that a response repeats."""
    reward: Function | None = None
    """A reward of your own, as `module:function`. It gives a number for each of some responses."""
    reward_weight: float = 1.0

    @field_validator("reward", mode="wrap")
    @classmethod
    def _check_reward(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Function | None:
        reward: Function | None = validate(given)
        if reward and isinstance(given, str):
            from tcup.latent.user_reward import check_reward

            check_reward(reward)
        return reward

    def active(self) -> dict[str, Any]:
        unused = {"kl_to": not self.kl_weight, "reward": not self.reward, "reward_weight": not self.reward}
        return self.model_dump(mode="json", exclude={name for name in unused if unused[name]})

    def precision_on(self, device: str) -> str:
        from tcup.nets.runtime import has_avx2  # Here, because it imports torch.

        int8 = self.precision == "auto" and has_avx2(device)
        return super().precision_on(device) + ("+int8" if int8 else "")

    def pack_key(self) -> tuple[Any, ...] | None:
        """What the trials of a pack have in common. One that trains the encoder shares nothing."""
        if self.train == "encoder":
            return None
        return (
            self.epochs,
            self.validate_every,
            self.min_dialogues,
            self.precision,
            self.batch_size,
            self.samples,
            self.credit,
            self.reward,
        )


class CorpusSettings(ShareSettings):
    demo_dialogues: NonNegativeInt = 0
    """Without `--data`, train on a generated corpus of this many dialogues. With 0, `--data` is needed."""
