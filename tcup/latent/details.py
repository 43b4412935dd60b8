"""A reward for giving a venue's phone number, address and postcode, asked for or not.

Goals often hold a request that the user never voices, or voices once another domain is active. Task
reward alone meets such dialogues too seldom to learn from them.
"""

from collections.abc import Sequence

import numpy as np

from tcup.scoring.multiwoz import ADDRESS, PHONE, POST

_VENUE_DOMAINS = ("attraction", "hotel", "restaurant")
_DETAILS = np.array([ADDRESS, PHONE, POST], np.uint8)


class Details:
    def __init__(self, domains: Sequence[str]) -> None:
        """`domains` has the active domain of every turn of the split."""
        numbers = {domain: number for number, domain in enumerate(_VENUE_DOMAINS, 1)}
        self.domains = np.array([numbers.get(domain, 0) for domain in domains])

    def given(
        self, turns: np.ndarray, sizes: np.ndarray, base_bits: np.ndarray, bits: np.ndarray
    ) -> np.ndarray:
        """[turns] how many details a turn's domain gets, if it says `bits` and the other turns `base_bits`.

        `turns` are those of some dialogues, one after another, and `sizes` the dialogues' lengths.
        """
        domains = self.domains[turns]
        topics = np.repeat(np.arange(len(sizes)), sizes) * (len(_VENUE_DOMAINS) + 1) + domains
        given = np.zeros(len(turns))
        for detail in _DETAILS:
            in_base = (base_bits & detail) > 0
            by_others = np.bincount(topics, in_base)[topics] > in_base
            given += by_others | ((bits & detail) > 0)
        return given * (domains > 0)
