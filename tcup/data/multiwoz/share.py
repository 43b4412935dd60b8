"""A prepared corpus with only a share of its training dialogues."""

import json
import shutil
from itertools import compress
from pathlib import Path

from tcup.cache import cache_folder
from tcup.data.multiwoz.corpus import Corpus, load_corpus
from tcup.data.share import ShareSettings
from tcup.data.store import build_once, digest, read_lines, write_lines


def training_share(corpus: Corpus, share: ShareSettings) -> Corpus:
    """Validation and test stay whole."""
    if share.train_fraction == 1:
        return corpus
    fingerprint = digest(corpus.fingerprint, share.train_fraction, share.train_seed)

    def build(draft: Path) -> None:
        lengths = corpus.split("train").lengths()
        chosen = share.chosen(list(lengths))
        shutil.copytree(corpus.folder, draft, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for file in corpus.folder.glob("train.*.jsonl.gz"):  # Each has a line for each dialogue.
            write_lines(draft / file.name, compress(read_lines(file), (name in chosen for name in lengths)))
        summary = json.loads((draft / "corpus.json").read_bytes()) | {"fingerprint": fingerprint}
        summary["sizes"]["train"] = {"dialogues": len(chosen), "turns": sum(lengths[name] for name in chosen)}
        (draft / "corpus.json").write_text(json.dumps(summary, indent=2))

    return load_corpus(build_once(cache_folder() / "corpora" / f"share-{fingerprint}", build))
