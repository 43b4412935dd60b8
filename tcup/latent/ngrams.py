"""N-gram arithmetic on the device, for token rows [..., length] with PAD after each row's end."""

import torch
from torch import Tensor
from torch.nn import functional

from tcup.nets.vocabulary import PAD

ORDERS = 4
NO_NGRAM = torch.iinfo(torch.int64).max


def ngram_codes(tokens: Tensor, order: int, base: int) -> Tensor:
    """[..., length - order + 1] each n-gram as a number in this base, which is above every token.

    Where an n-gram runs past its row's end, the code is NO_NGRAM.
    """
    last = tokens[..., order - 1 :]
    codes = tokens[..., : last.shape[-1]]
    for offset in range(1, order):
        codes = tokens[..., offset : offset + last.shape[-1]].add(codes, alpha=base)
    return codes.masked_fill(last == PAD, NO_NGRAM)


def ngram_counts(tokens: Tensor) -> Tensor:
    """[..., ORDERS] how many n-grams of each order a row has."""
    lengths = (tokens != PAD).sum(-1, keepdim=True)
    return (lengths - torch.arange(ORDERS, device=tokens.device)).clamp_min(0)


def matches(tokens: Tensor, references: Tensor, base: int) -> Tensor:
    """[..., turns, ORDERS] the n-grams that tokens [..., turns, a] share with references [turns, b].

    As in BLEU, an n-gram counts no more often than the reference has it.
    """
    by_turn = tokens.flatten(0, -3).transpose(0, 1).contiguous()
    references = functional.pad(references, (0, ORDERS))  # So every search ends inside its row.
    shared = []
    for order in range(1, ORDERS + 1):
        ours = ngram_codes(by_turn, order, base)
        theirs = ngram_codes(references, order, base).sort().values
        # Equal n-grams meet at the first place that they have in the sorted reference.
        allowed = torch.zeros_like(theirs, dtype=torch.int32)
        allowed.scatter_add_(1, torch.searchsorted(theirs, theirs), (theirs != NO_NGRAM).int())
        places = torch.searchsorted(theirs, ours.flatten(1))
        found = theirs.gather(1, places).view_as(ours) == ours
        said = allowed.new_zeros(*ours.shape[:2], theirs.shape[1])
        said.scatter_add_(2, places.view_as(ours), found.int())
        shared.append(torch.minimum(said, allowed[:, None]).sum(-1))
    return torch.stack(shared, dim=-1).transpose(0, 1).reshape(*tokens.shape[:-1], ORDERS)


def overlap(tokens: Tensor, references: Tensor, base: int, dtype: torch.dtype) -> Tensor:
    """[..., turns] the F1 of each row's n-grams against its turn's reference, averaged over n from 1 to 4."""
    both = (ngram_counts(tokens) + ngram_counts(references)).clamp_min(1)
    return (2 * matches(tokens, references, base).to(dtype) / both).mean(-1)


def repeats(tokens: Tensor, order: int, base: int) -> Tensor:
    """[...] how many of a row's n-grams it has said before."""
    codes = ngram_codes(tokens, order, base).sort().values
    return ((codes[..., 1:] == codes[..., :-1]) & (codes[..., 1:] != NO_NGRAM)).sum(-1)
