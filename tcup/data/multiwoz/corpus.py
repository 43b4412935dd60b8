"""A prepared MultiWOZ corpus."""

from functools import cached_property
from pathlib import Path

from tcup.data import corpus
from tcup.data.multiwoz.context import FEATURES
from tcup.data.multiwoz.database import Database
from tcup.data.multiwoz.state import PLACEHOLDERS


class Corpus(corpus.Corpus):
    features = FEATURES
    placeholders = PLACEHOLDERS

    @cached_property
    def database(self) -> Database:
        return Database.load(self.folder / corpus.DATABASE)


def load_corpus(folder: Path) -> Corpus:
    return Corpus.load(folder)
