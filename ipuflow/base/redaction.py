"""Keeping passwords and tokens out of messages and out of the cache."""

import os
import re
from collections.abc import Mapping

HIDDEN = "***"

_SECRET_NAME = re.compile(r"token|secret|passw|credential|signature|(^|[\W_]|api|access)(key|auth|pass|pwd.)", re.I)
_SHORTEST_SECRET = 8  # shorter values, such as the 128 of `tokens`, would blank out ordinary words and numbers
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/:]*:\S*|[^\s/@]*)@")
_URL_QUERY = re.compile(r"""(://[^\s?]*\?)\S*[^\s'",;:)]""")

_secret_settings: set[str] = set()


def is_secret_name(name: str) -> bool:
    """Whether an option or environment variable of this name is likely to hold a secret."""
    return bool(_SECRET_NAME.search(name))


def remember_secrets(settings: Mapping[str, str]) -> None:
    """From now on, hide the values of those settings whose names suggest a secret."""
    _secret_settings.update(_secrets_among(settings))


def _secrets_among(settings: Mapping[str, str]) -> set[str]:
    return {
        value
        for name, value in settings.items()
        if len(value) >= _SHORTEST_SECRET and is_secret_name(name) and not os.path.isabs(value)
    }


def redacted(text: str) -> str:
    """Hide the user, password and query of every URL, and the values of secret options and environment variables."""
    for secret in sorted(_secret_settings | _secrets_among(os.environ), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _URL_CREDENTIALS.sub(f"{HIDDEN}@", _URL_QUERY.sub(rf"\1{HIDDEN}", text))
