"""MultiWOZ's standard rules: how a response is read, and what Inform and Success ask of it."""

from tcup.scoring.multiwoz.normalisation import ADDRESS, NAME, PHONE, POST, REFERENCE, TRAINID, key_bits

__all__ = ["ADDRESS", "NAME", "PHONE", "POST", "REFERENCE", "TRAINID", "key_bits"]
