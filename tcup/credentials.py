"""Recognises secrets, and keeps them out of files and messages."""

import functools
import re
from urllib.parse import quote, unquote

MASK = "**********"
"""Stands for a secret setting. It is pydantic's mask, which the keys of stored stages cover."""

_SECRET_NAME = re.compile(
    r"(^|_)(\w*(password|passwd|passphrase)s?|pwd|secrets?|credentials|authorization|(api|auth|access)?token"
    r"|(api|access|account|auth|secret|private|licen[cs]e|wandb|openai|anthropic)_?keys?|(api|access)_tokens)$"
)
_VOCABULARY_TOKEN = re.compile(
    r"(^|_)(pad|padding|unk|unknown|oov|[bes]o[stu]|sep|separator|cls|mask|start|begin|end|stop|special|blank"
    r"|null|empty|placeholder|prefix|suffix|first|last|next|per|speaker|system|assistant|image)_token$"
)

# A password may hold `/` and `@`. But a bucket has no `:`, so an `@` after its name is part of the path.
_USER = re.compile(r"(?<=://)(?!/|(?<=s3://)[^\s/:@]{1,255}/)\S{0,4096}@")
_PASSWORD = re.compile(r"(://[^\s/:@]{0,255}:(?!\d+/))(\S{1,4096})(?=@)")
_TOKEN_AS_USER = re.compile(r"(https?://)([^\s/:@]{1,4096})(?=@)")
_SECRET_OPTION = re.compile(
    r"(?i)([?&;][\w-]{0,64}(?:password|passwd|pwd|secret|token|key|sig|signature)(?:[_-][\w-]{0,64})?=)([^&;\s]*)"
)

_loaded: set[str] = set()
"""The secrets that this process has seen, in each form that a message may show."""


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True of `hf_token`, `apiKey` and `db_password`, but not of `pad_token` or `password_file`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name[-100:]).lower()
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY_TOKEN.search(words)


def with_masked_passwords(text: str) -> str:
    """`text` with MASK for the secrets of each URI in it. The host stays, since it can change a result."""
    if "://" in text:
        for pattern in (_PASSWORD, _TOKEN_AS_USER, _SECRET_OPTION):
            text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def remember_secret(secret: str) -> None:
    """From now on, `without_credentials` takes this value out. Of a URI it takes only the secret parts."""
    patterns = (_PASSWORD, _TOKEN_AS_USER, _SECRET_OPTION) if "://" in secret else ()
    parts = [found[2] for pattern in patterns for found in pattern.finditer(secret)]
    for part in parts or [secret]:
        forms = {part, part.strip(), repr(part)[1:-1], quote(part, safe="", errors="replace"), unquote(part)}
        _loaded.update(form for form in forms if form.strip(" *"))


def without_uri_credentials(text: str) -> str:
    """`text` with the user, the password and secret options taken out of every URI in it."""
    return _SECRET_OPTION.sub(r"\1***", _USER.sub("", text))


def without_credentials(text: str) -> str:
    """`text` without the credentials of its URIs, and without any secret that this process has loaded."""
    for secret in sorted(_loaded.copy(), key=len, reverse=True):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
        elif secret in text:  # So short a secret is also a part of ordinary words.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return without_uri_credentials(text)
