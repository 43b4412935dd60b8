"""How much of a card's memory a pack may take."""

import gc
import sys

_USABLE = 0.85
"""The rest is for what a pack's trials share, and for the allocator's gaps."""


def release() -> None:
    """Give back what an earlier batch held."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def budget(device: str, gpus: float) -> int | None:
    """In bytes, for a worker that was given `gpus` cards. None on a CPU."""
    if not device.startswith("cuda"):
        return None
    import torch

    release()
    free, total = torch.cuda.mem_get_info(torch.device(device).index)
    return int(_USABLE * min(free, total * (gpus or 1)))
