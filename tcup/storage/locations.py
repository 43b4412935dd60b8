"""From a path or a URI to the store behind it."""

import os
from pathlib import Path

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.storage.stores import FolderStore, Store

Location = str | os.PathLike[str]


def open_store(location: Location) -> Store:
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not separator:
        return FolderStore(Path(text))
    if scheme == "file":
        return FolderStore(Path(rest))
    if scheme != "s3":
        raise InputError(f"{without_credentials(text)}: a sweep lives in a folder or at an s3:// URI")
    if without_credentials(text) != text:
        raise InputError(
            f"{without_credentials(text)}: give the credentials in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, not in the URI, which is shown and logged"
        )
    if "#" in text:
        raise InputError(f"{text}: a URI ends at `#`; leave that part out, or write %23 for the character")
    from tcup.storage.s3 import S3Store

    return S3Store(text)
