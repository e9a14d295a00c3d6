"""Handles on values: those that stages gave, and those that were passed to them."""

import contextlib
import copy
import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ipuflow.cache.keys import origins
from ipuflow.cache.keys.fingerprint import KNOWN_CLASSES, encode, fingerprint
from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.problems import DamageError
from ipuflow.cache.storage.store import Record, Store
from ipuflow.cache.storage.stored_values import read_value
from ipuflow.cache.values import DECODING_ERRORS, Encoded, UnencodableError, decode, find_class

_LARGE_BYTES = 4 << 20


@dataclass(eq=False)
class ValueHandle:
    """A value by its digest. Its content is in memory, in a store, or both."""

    digest: str
    record: Record = field(default_factory=dict)
    key: str = ""  # of its entry
    store: Store | None = None
    content: Encoded | None = None
    _shared: Any = None

    @staticmethod
    def holding(content: Encoded, value: Any) -> "ValueHandle":
        array = [value.shape, value.dtype.name] if isinstance(value, np.ndarray | np.generic) else None
        return ValueHandle(content.digest, {"digest": content.digest, "array": array}, content=content)

    @property
    def is_rejection(self) -> bool:
        return bool(self.record.get("rejection"))

    @property
    def count(self) -> int:
        """What it stands for in reports: one run of its stage, or so many items."""
        return int(self.record.get("count", 1))

    @property
    def is_large(self) -> bool:
        if self.content is None:
            return False
        return self.content.nbytes > _LARGE_BYTES

    @property
    def has_user_code(self) -> bool:
        """Whether its value, once read, holds an instance of one of the user's classes."""
        return self.content is not None and any(digest in KNOWN_CLASSES for _, _, digest in self.content.classes)

    def __dask_tokenize__(self) -> str:
        return self.digest

    def __getstate__(self) -> dict[str, Any]:
        """Between processes, content goes through the store whenever it is there."""
        return vars(self) | {"_shared": None} | ({"content": None} if self.store else {})

    def shared_value(self) -> Any:
        """One read-only copy for all of our own stages, which change nothing that they are given."""
        if self._shared is not None:
            return self._shared
        value = self.value(writable=False)
        if not self.has_user_code:
            self._shared = value
        return value

    def value(self, writable: bool) -> Any:
        """A fresh copy, so that nothing done to it can reach the store or another stage."""
        if self.content is None:
            assert self.store is not None
            self.content = read_value(self.store, self.key, self.record)
        classes = [class_named(self.key, *described) for described in self.content.classes]
        try:
            return decode(self.content, classes, writable)
        except DECODING_ERRORS as error:
            raise DamageError(self.key, f"its value cannot be decoded ({error})") from None


def class_named(key: str, module: str, name: str, digest: str) -> type | str:
    """Just the name, for a class of ipuflow's that is no longer as it was when the value of entry `key` was stored."""
    if origins.owner_of(module) == "ipuflow":
        if "._" in module or digest != version_of(module):
            return f"{module}.{name}"
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    found = KNOWN_CLASSES.get(digest) or find_class(module, name)
    if found is None:
        raise DamageError(key, f"its value is a {module}.{name}, which is not defined here")
    return found


@dataclass(eq=False)
class Opaque:
    """An argument that can be hashed but not stored, such as a function or a random generator."""

    digest: str
    original: Any
    is_live: bool = False
    has_user_code: bool = False
    is_rejection = False

    def __dask_tokenize__(self) -> str:
        return self.digest

    def value(self, writable: bool) -> Any:
        with contextlib.suppress(TypeError, RuntimeError):  # a module cannot be copied, and nor can some tensors
            return self.original if self.is_live else copy.deepcopy(self.original)
        return self.original


def is_live(value: object) -> bool:
    return isinstance(value, Opaque) and value.is_live


def literal(value: Any, what: str) -> ValueHandle | Opaque:
    """A storable value gets the digest that it would have as a stage's result."""
    try:
        return ValueHandle.holding(encode(value), value)
    except UnencodableError:
        digest, reach = fingerprint(value, what)
        return Opaque(digest, value, has_user_code=reach.has_user_code)
