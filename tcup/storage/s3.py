"""A store in S3, through boto3. It touches nothing outside its own prefix."""

import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

import boto3
from botocore import exceptions
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError

from tcup.errors import InputError
from tcup.protocol.stage import Writer
from tcup.storage import stores
from tcup.storage.stores import StorageError, Store, storage_errors

_OPTIONS = ("region", "endpoint_override", "scheme")
_REQUESTS_AT_ONCE = 16
_DELETES_AT_ONCE = 1000
_NO_ANSWER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
)

T = TypeVar("T")
R = TypeVar("R")


class _Outage(StorageError):
    """S3 did not answer, or asked to be tried later."""


@functools.lru_cache(maxsize=8)
def _client(region: str | None, endpoint: str | None, variables: frozenset[tuple[str, str]]) -> Any:
    """Making one is slow. It reads the `AWS_*` variables itself; they are given to tell clients apart."""
    config = Config(
        connect_timeout=10,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=2 * _REQUESTS_AT_ONCE,
        # Some other makers' servers refuse the optional ones, and every file has a checksum of tcup's own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client("s3", region_name=region, endpoint_url=endpoint, config=config)


def _status(error: exceptions.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


class S3Store(Store):
    def __init__(self, uri: str) -> None:
        self.location = uri.rstrip("/")
        place, _, query = self.location.removeprefix("s3://").partition("?")
        self._bucket, *self._root = [unquote(part) for part in place.split("/") if part] or [""]
        if not self._bucket:
            raise InputError(f"{uri}: expected s3://BUCKET/FOLDER")
        options = dict(parse_qsl(query, keep_blank_values=True))
        if unknown := options.keys() - _OPTIONS:
            raise InputError(f"{uri}: {min(unknown)} is not an option; there are {', '.join(_OPTIONS)}")
        endpoint = options.get("endpoint_override")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        try:
            self._s3 = _client(options.get("region") or os.environ.get("AWS_REGION"), endpoint, variables)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"{uri}: {error}") from None
        self._fetched: dict[int, tuple[Path, str]] = {}
        """By inode, each file that was downloaded, and its key."""

    def read(self, name: str) -> bytes | None:
        return self._ask(lambda: self._get(name))

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        return self._ask_each(self._get, names)

    def write(self, name: str, content: bytes) -> None:
        self._ask(lambda: self._s3.put_object(Bucket=self._bucket, Key=self._key(name), Body=content))

    def names(self, folder: str = "") -> list[str]:
        prefix = self._prefix(folder)
        keys = self._ask(lambda: self._list(prefix, Delimiter="/"))
        return sorted({key.removeprefix(prefix).rstrip("/") for key in keys} - {""})

    def delete(self, name: str) -> None:
        own = self._key(name)
        keys = [key for key in self._ask(lambda: self._list(own)) if f"{key}/".startswith(f"{own}/")]
        batches = [keys[start : start + _DELETES_AT_ONCE] for start in range(0, len(keys), _DELETES_AT_ONCE)]
        self._ask_each(self._delete, batches)

    def put_folder(self, name: str, writer: Writer) -> None:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            writer(Path(scratch))
            paths = [path for path in Path(scratch).rglob("*") if path.is_file() or not any(path.iterdir())]
            prefix = self._prefix(name)
            self._ask_each(lambda path: self._put(path, prefix + path.relative_to(scratch).as_posix()), paths)

    def fetch(self, name: str, into: Path) -> Path:
        prefix = self._prefix(name)
        keys = self._ask(lambda: self._list(prefix))
        if not keys:
            raise FileNotFoundError(f"{self.shown(name)}: no such folder")
        self._ask_each(lambda key: self._download(key, into, key.removeprefix(prefix)), keys)
        return into

    # Waiting out an outage

    def _ask(self, request: Callable[[], R]) -> R:
        """Every request comes through here, and must be safe to repeat."""

        def attempt() -> R:
            try:
                with storage_errors():
                    return request()
            except _NO_ANSWER as error:
                raise _Outage(str(error)) from error
            except exceptions.ClientError as error:
                is_away = _status(error) >= 500 or _status(error) in (408, 429)
                raise (_Outage if is_away else StorageError)(str(error)) from error
            except exceptions.BotoCoreError as error:
                raise StorageError(str(error)) from error

        return stores.retry(self.location, attempt, lambda error: isinstance(error, _Outage))

    def _ask_each(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Several requests at once. The waiting is done in this thread, where Ctrl-C can end it."""
        if len(items) < 2:
            return [self._ask(functools.partial(request, item)) for item in items]
        answers: list[R] = []

        def ask_the_rest() -> None:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                answers.extend(pool.map(request, items[len(answers) :]))

        self._ask(ask_the_rest)
        return answers

    # The requests

    def _key(self, name: str) -> str:
        return "/".join([*self._root, name]).strip("/")

    def _prefix(self, folder: str) -> str:
        return f"{self._key(folder)}/".lstrip("/")

    def _get(self, name: str) -> bytes | None:
        key = self._key(name)
        try:
            return bytes(self._s3.get_object(Bucket=self._bucket, Key=key)["Body"].read())
        except self._s3.exceptions.NoSuchKey:
            return None
        except exceptions.ClientError as error:
            # To someone who may not list the whole bucket, S3 says "forbidden" for a missing key too.
            if _status(error) == 403 and key not in self._list(key):
                return None
            raise

    def _list(self, prefix: str, **options: str) -> list[str]:
        keys = []
        pages = self._s3.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **options):
            keys += [each["Key"] for each in page.get("Contents", ())]
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
        return keys

    def _delete(self, keys: list[str]) -> None:
        objects = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        refused = self._s3.delete_objects(Bucket=self._bucket, Delete=objects).get("Errors")
        if refused:
            raise StorageError(f"cannot delete {refused[0]['Key']}: {refused[0].get('Message')}")

    def _put(self, path: Path, key: str) -> None:
        if path.is_dir():
            self._s3.put_object(Bucket=self._bucket, Key=f"{key}/")
        elif not self._copy_on_server(path, key):
            with path.open("rb") as file:
                self._s3.upload_fileobj(file, self._bucket, key)

    def _copy_on_server(self, file: Path, key: str) -> bool:
        """A hard link to a file that came from here need not be uploaded."""
        if found := self._fetched.get(file.stat().st_ino):
            with suppress(OSError, exceptions.ClientError):  # Either copy of the original may be gone by now.
                if file.samefile(found[0]):
                    source = {"Bucket": self._bucket, "Key": found[1]}
                    self._s3.copy_object(Bucket=self._bucket, Key=key, CopySource=source)
                    return True
        return False

    def _download(self, key: str, into: Path, name: str) -> None:
        path = into / name
        if not path.resolve().is_relative_to(into.resolve()):
            raise StorageError(f"the key {key} leads out of its folder")
        if key.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            self._s3.download_fileobj(self._bucket, key, file)
        self._fetched[path.stat().st_ino] = path, key
