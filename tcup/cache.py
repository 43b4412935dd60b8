"""Where downloads and prepared corpora are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$TCUP_CACHE`, or `tcup` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("TCUP_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tcup"
