"""Inform, Success, BLEU and richness on MultiWOZ, by the standard evaluator's rules."""

from tcup.scoring.scorer import Scorer
from tcup.scoring.tables import SuccessTables, success_tables
from tcup.scoring.treatment import ADDRESS, KEY_TAGS, NAME, PHONE, POST, REFERENCE, TRAINID, key_bits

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
