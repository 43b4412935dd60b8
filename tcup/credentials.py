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
_OPTION = re.compile(r"([?&;]([\w-]{1,64})=)([^?&;\s]+)")
_PASSWORD = re.compile(r"(://[^\s/:@]{0,255}:(?!\d+/))(\S{1,4096})(?=@)")
_TOKEN_AS_USER = re.compile(r"(https?://)([^\s/:@]{1,4096})(?=@)")

_loaded: set[str] = set()
"""The secrets that this process has seen, in each form that a message may show."""


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True of `hf_token`, `apiKey` and `db_password`, but not of `pad_token` or `password_file`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name[-100:]).lower()
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY_TOKEN.search(words)


def _is_secret_option(name: str) -> bool:
    return is_secret_name(name) or bool(re.fullmatch(r"(?i)key|sig|.*signature", name))


def with_masked_passwords(text: str) -> str:
    """`text` with MASK for the secrets of each URI in it. The host stays, since it can change a result."""
    if "://" not in text:
        return text
    text = _TOKEN_AS_USER.sub(rf"\g<1>{MASK}", _PASSWORD.sub(rf"\g<1>{MASK}", text))
    return _OPTION.sub(lambda found: found[1] + MASK if _is_secret_option(found[2]) else found[0], text)


def remember_secret(secret: str) -> None:
    """From now on, `without_credentials` takes this value out. Of a URI it takes only the secret parts."""
    parts = []
    if "://" in secret:
        parts += [found[2] for pattern in (_PASSWORD, _TOKEN_AS_USER) for found in pattern.finditer(secret)]
        parts += [value for _, name, value in _OPTION.findall(secret) if _is_secret_option(name)]
    for part in parts or [secret]:
        forms = {part, part.strip(), repr(part)[1:-1], quote(part, safe="", errors="replace"), unquote(part)}
        _loaded.update(form for form in forms if form.strip(" *"))


def without_uri_credentials(text: str) -> str:
    """`text` without the user and password of any URI in it, or any option that may be a secret."""

    def hidden(option: re.Match[str]) -> str:
        may_be_secret = re.search("(?i)password|passwd|pwd|secret|token|key|signature|^sig$", option[2])
        return f"{option[1]}***" if may_be_secret else option[0]

    return _OPTION.sub(hidden, _USER.sub("", text))


def without_credentials(text: str) -> str:
    """`text` without the credentials of its URIs, and without any secret that this process has loaded."""
    for secret in sorted(_loaded.copy(), key=len, reverse=True):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
        elif secret in text:  # So short a secret is also a part of ordinary words.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return without_uri_credentials(text)
