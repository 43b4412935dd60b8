"""What one run of a driver is asked to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tcup.search.proposals import Proposer
from tcup.spec.options import Resources
from tcup.spec.spec import Spec
from tcup.storage.sweep import SweepStorage

ROUNDS = 4
"""A sampler that learns sees results before it has spent this part of its trials."""
_LOOKAHEAD = 2
"""Open trials for each slot. With more, the sampler would spend its budget before it saw a result."""
_PACKS_AHEAD = 8
"""Open trials are spread over parents and shapes, so it takes several packs' worth to fill one."""


@dataclass(frozen=True)
class Work:
    spec: Spec
    proposer: Proposer
    trials: int | None
    """The total, with those already in the record. None leaves it to the proposer."""
    searching: bool = False
    reuse: Sequence[SweepStorage] = ()
    retry_failed: bool = False
    source: str | None = None
    """The hash of the plug-in's code."""

    @property
    def keeps_front_only(self) -> bool:
        """Variants and lone runs are scored afterwards, so only a search lets weights go."""
        return self.searching and self.spec.keep == "front"

    def window(self, request: Resources, slots: int, room: int, finished: int) -> int:
        """How many trials may be open at once, for a stage of which `room` jobs fit."""
        least, pack = _LOOKAHEAD * slots, request.largest_pack
        if pack == 1:
            return least
        window = min(_PACKS_AHEAD * pack * room, self.trials or math.inf)
        if self.searching and self.spec.sampler not in ("random", "grid"):
            # Without a total, a round is as large as all those before it.
            a_round = math.ceil(self.trials / ROUNDS) if self.trials else max(pack, finished)
            window = min(window, max(a_round, (request.pack or 0) * room))
        return max(least, int(window))

    def pack_size(self, request: Resources, window: int, room: int) -> int:
        """`auto` makes smaller packs rather than leave a card idle."""
        return request.pack or min(request.largest_pack, math.ceil(window / room))
