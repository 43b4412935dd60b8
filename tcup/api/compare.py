"""Sets checkpoints side by side."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tcup.analysis.evaluations import check_split
from tcup.analysis.files import checked_file, write_file
from tcup.analysis.pool import listed
from tcup.analysis.sheets import system_tables
from tcup.analysis.side_by_side import side_by_side
from tcup.analysis.tables import DOCUMENTS
from tcup.protocol.trainable import Split
from tcup.record.locations import Location


def compare(
    checkpoints: Sequence[Location],
    *,
    split: Split = "test",
    to: Sequence[Location] | Location = (),
    examples: int = 0,
    data: Location | None = None,
    references: Location | None = None,
    trainable: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Score checkpoints on the same dialogues, and give each one's difference from the first.

    `to` names files for the tables: LaTeX, Markdown or JSON. Of the dialogues that one solves and the
    other fails, the first `examples` come with their turns.
    """
    check_split(split)
    targets = [checked_file(name, (".tex", ".md", ".json")) for name in listed(to)]
    file = None if references is None else Path(references).expanduser()
    result = side_by_side(listed(checkpoints), split, data, file, trainable, examples, say)
    for target in targets:
        kind = target.suffix.lower()[1:]
        text = json.dumps(result, indent=2) if kind == "json" else DOCUMENTS[kind](system_tables(result))
        write_file(target, text.encode(errors="replace"))
    return result
