"""The cache's errors and warnings."""

from ipuflow.base.errors import Error


class CacheError(Error):
    """The store cannot be used."""


class StaleHitError(CacheError):
    """Making something again did not give what the cache holds."""

    def __str__(self) -> str:
        return (
            f"making {self.args[0]} again gave another result than the cache holds, so it depends on something that is "
            "not in its key. Use an empty cache until that is passed in as an argument"
        )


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
