"""The cache's errors and warnings."""

from ipuflow.base.errors import Error


class CacheError(Error):
    """The store cannot be used."""


class UnhashableError(Error):
    """Something that a stage depends on, or returns, has no content to hash or store."""


class StageError(Error):
    """A stage raised an exception."""


class CacheWarning(UserWarning):
    """Some work cannot be found or kept in the cache. The results are still right."""


class DamageError(Exception):
    """A stored entry does not match its digests. The executor answers by running its stage again."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key = key
        self.reason = reason
