"""MultiWOZ: reading it, delexicalising it, and the context of each turn."""

from tcup.data.multiwoz.context import FEATURE_NAMES, FEATURES, encode_turn
from tcup.data.multiwoz.corpus import Corpus, load_corpus
from tcup.data.multiwoz.database import Database
from tcup.data.multiwoz.reader import prepare_corpus
from tcup.data.multiwoz.state import is_placeholder

__all__ = [
    "FEATURES",
    "FEATURE_NAMES",
    "Corpus",
    "Database",
    "encode_turn",
    "is_placeholder",
    "load_corpus",
    "prepare_corpus",
]
