"""A reward for giving a venue's phone number, address and postcode, asked for or not.

Goals often hold a request that the user never voices, or voices once another domain is active. Task
reward alone meets such dialogues too seldom to learn from them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tcup.latent.dataset import Batch
from tcup.scoring.multiwoz import ADDRESS, PHONE, POST

_VENUE_DOMAINS = ("attraction", "hotel", "restaurant")


class Details:
    def __init__(self, domains: Sequence[str], device: torch.device) -> None:
        """`domains` has the active domain of every turn of the split."""
        numbers = {domain: number for number, domain in enumerate(_VENUE_DOMAINS, 1)}
        self.domains = torch.tensor([numbers.get(domain, 0) for domain in domains], device=device)
        self.details = torch.tensor([ADDRESS, PHONE, POST], dtype=torch.uint8, device=device)

    def given(self, batch: Batch, bits: Tensor, others: Tensor) -> Tensor:
        """[..., turns] how many details a turn's domain gets, if it says `bits` and the rest say `others`."""
        domains, per_dialogue = self.domains[batch.turns], len(_VENUE_DOMAINS) + 1
        topics = batch.dialogue_of_turn * per_dialogue + domains
        in_turn = (others[..., None] & self.details).bool().int()
        in_topic = in_turn.new_zeros(
            *others.shape[:-1], len(batch.dialogues) * per_dialogue, len(self.details)
        )
        by_others = in_topic.index_add_(-2, topics, in_turn).index_select(-2, topics) > in_turn
        return (by_others | (bits[..., None] & self.details).bool()).sum(-1) * (domains > 0)
