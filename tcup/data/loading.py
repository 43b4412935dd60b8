"""Opens a corpus of either form: MultiWOZ's own, or ConvLab-3's unified format."""

from pathlib import Path

from tcup.data import multiwoz
from tcup.data.corpus import SUMMARY, Corpus
from tcup.data.unified import reader
from tcup.data.unified.ontology import UnifiedCorpus
from tcup.files import read_json


def prepare_corpus(source: Path) -> Corpus:
    """Read it, unless the cache has it already."""
    source = Path(source).expanduser()
    if (source / SUMMARY).is_file():
        return load_corpus(source)
    return reader.prepare_corpus(source) if reader.is_unified(source) else multiwoz.prepare_corpus(source)


def load_corpus(folder: Path) -> Corpus:
    """Open a folder that `prepare_corpus` made, or a copy of one."""
    summary = read_json(Path(folder, SUMMARY))
    return (UnifiedCorpus if isinstance(summary, dict) and "understood" in summary else multiwoz.Corpus).load(
        folder
    )
