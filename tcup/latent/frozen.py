"""The fastest way to run a model's encoder and decoder while they do not change.

On an x86 processor that is compiled code, which takes some seconds to compile on its first use on a machine.
Numba is imported only then, so a live policy does not load it.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import Dataset
from tcup.latent.greedy import greedy_decoder
from tcup.latent.model import Encoder, LatentActionModel
from tcup.latent.pretrained import TransformerDecoder
from tcup.latent.settings import CategoricalLatent
from tcup.nets.runtime import Runtime, has_avx2

Decode = Callable[[Tensor], Tensor]
"""From latents [..., width] to tokens [..., length], with PAD in place of END and after it."""


class Frozen:
    """It may hold copies of the weights, so make a new one after the encoder or decoder has been trained."""

    def __init__(self, model: LatentActionModel, runtime: Runtime, compiled: bool = True) -> None:
        self.history = model.architecture.history
        self.read: Callable[[Dataset, np.ndarray], Tensor] = model.encoder.read
        self.decode: Decode
        compiled = compiled and _can_compile(runtime)
        if compiled and isinstance(model.encoder, Encoder):
            from tcup.latent.compiled import CompiledEncoder

            self.read = CompiledEncoder(model.encoder).read
        if isinstance(model.decoder, TransformerDecoder):
            self.decode = model.decoder.greedy
        elif compiled:
            from tcup.latent.compiled import CompiledDecoder

            self.decode = CompiledDecoder(model.decoder, runtime.int8)
            if isinstance(model.architecture.latent, CategoricalLatent):
                self.decode = CachedDecoder(self.decode)
        else:
            decoder = model.decoder
            if runtime.exact != torch.float32:
                decoder = deepcopy(decoder).to(runtime.exact)
            self.decode = greedy_decoder(decoder, runtime.dtype)

    @torch.no_grad()
    def read_context(self, data: Dataset, turns: np.ndarray) -> Tensor:
        """[turns, context_width]"""
        return self.read(data, data.context_utterances(turns, self.history))


def _can_compile(runtime: Runtime) -> bool:
    if not has_avx2(runtime.device.type) or not (runtime.int8 or runtime.dtype == torch.float32):
        return False
    from tcup.latent import kernels

    return kernels.AVAILABLE


class CachedDecoder:
    """For categorical latents on a CPU, which often come again. Each is decoded once, and then looked up."""

    def __init__(self, decode: Decode, capacity: int = 200_000) -> None:
        self._decode, self._capacity = decode, capacity
        self._responses: dict[bytes, bytes] = {}

    def __call__(self, latents: Tensor) -> Tensor:
        if len(self._responses) > self._capacity:
            self._responses.clear()
        rows = latents.flatten(0, -2)
        keys = [bits.tobytes() for bits in np.packbits((rows == 1).numpy(), axis=1)]
        new = {key: row for row, key in enumerate(keys) if key not in self._responses}
        said = self._decode(rows[list(new.values())]).int().numpy()
        self._responses.update(zip(new, (tokens.tobytes() for tokens in said), strict=True))
        found = [self._responses[key] for key in keys]
        padded = np.array(found, f"S{max(map(len, found), default=4)}")  # Padded with zeros, which is PAD.
        tokens = padded.view(np.int32).reshape(*latents.shape[:-1], padded.itemsize // 4)
        return torch.from_numpy(tokens).long()
