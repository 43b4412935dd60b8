"""Lets commands that start together use a store one after the other."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tcup.files import cache_folder, file_lock


@contextmanager
def turn(subject: Path | str) -> Iterator[None]:
    """Wait for other users of a file, or of a name. Only commands that share a cache see a name's lock."""
    if isinstance(subject, str):
        subject = cache_folder() / "mlflow" / hashlib.sha256(subject.encode()).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache must not keep a sweep from its server
            subject.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(file_lock(subject))
        yield
