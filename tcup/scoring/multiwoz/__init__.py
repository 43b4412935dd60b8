"""Inform, Success, BLEU and richness on MultiWOZ, by the standard evaluator's rules."""

from tcup.scoring.multiwoz.normalisation import (
    ADDRESS,
    KEY_TAGS,
    NAME,
    PHONE,
    POST,
    REFERENCE,
    TRAINID,
    key_bits,
)
from tcup.scoring.multiwoz.scorer import Scorer
from tcup.scoring.multiwoz.success import SuccessTables, success_tables

__all__ = [
    "ADDRESS",
    "KEY_TAGS",
    "NAME",
    "PHONE",
    "POST",
    "REFERENCE",
    "TRAINID",
    "Scorer",
    "SuccessTables",
    "key_bits",
    "success_tables",
]
