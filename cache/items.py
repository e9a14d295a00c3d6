"""The items of a stage that is running: finding each in the stores, or else making and keeping it."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ipuflow.base.items import ItemFunction, items_from
from ipuflow.cache.fingerprint import class_digest, encode, fingerprint
from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.results import ValueHandle
from ipuflow.cache.storage.packs import Index
from ipuflow.cache.storage.store import Store
from ipuflow.cache.values import Encoded, Encoder, text_digest

AnyItemFunction: TypeAlias = ItemFunction[*tuple[Any, ...], Any]
Arguments: TypeAlias = tuple[Any, ...]

_PLAIN = (int, str, bool, type(None))


@dataclass
class _Kind:
    """The items of one function that a stage has asked for, encoded and by key."""

    indexes: list[Index]
    known: dict[str, bytes] = field(default_factory=dict)
    made: dict[str, bytes] = field(default_factory=dict)


class StageItems:
    def __init__(self, stores: Sequence[Store]) -> None:
        self.ran: Counter[str] = Counter()  # by noun
        self.cached: Counter[str] = Counter()
        self._stores = stores
        self._kinds: dict[AnyItemFunction, _Kind] = {}

    def results(self, function: AnyItemFunction, items: Sequence[Arguments]) -> list[Any]:
        """A result that has just been made is decoded too, so that a cold build sees just what a rebuild sees."""
        if function not in self._kinds:
            self._kinds[function] = _Kind([Index(store, _code_digest(function)) for store in self._stores])
        kind = self._kinds[function]
        keys = _item_keys(function, items)
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in kind.known}
        missing = dict(new)
        for index in kind.indexes:
            for key, pack in index.find(missing).items() if missing else ():
                kind.known[key] = pack.piece(key)
                del missing[key]
        self.ran[function.noun] += sum(key in missing for key in keys)
        self.cached[function.noun] += sum(key in new and key not in missing for key in keys)
        for key, item in missing.items():
            kind.known[key] = kind.made[key] = make_item(function, item)
        return [_decoded(key, kind.known[key]) for key in keys]

    def save(self, warnings: list[str]) -> int:
        """Store the items that were made. Returns the bytes written."""
        size = 0
        for function, kind in self._kinds.items():
            try:
                kind.indexes[0].add(kind.made)
                size += kind.indexes[0].bytes_written
            except OSError as error:
                warnings.append(self._stores[0].write_warning(error))
            for index in kind.indexes:
                warnings += [f"some {function.noun} were made again, because {reason}" for reason in index.damage]
                warnings += filter(None, [index.store.outage])
        return size


@functools.cache
def _code_digest(function: AnyItemFunction) -> str:
    return text_digest(fingerprint(function.function, function.__name__).digest, version_of(__name__))


def _item_keys(function: AnyItemFunction, items: Sequence[Arguments]) -> list[str]:
    """An argument that several items share is hashed once."""
    distinct = {id(argument): argument for item in items for argument in item}
    parts = {
        identity: argument if type(argument) in _PLAIN else [encode(argument).digest]
        for identity, argument in distinct.items()
    }
    code = _code_digest(function)
    return [text_digest(code, [parts[id(argument)] for argument in item])[:32] for item in items]


def make_item(function: AnyItemFunction, item: Arguments) -> bytes:
    """Its result as three lines: the classes, the tree, and all that is packed."""
    with items_from(None):
        result = function.function(*item)
    encoder = Encoder(packs_all_arrays=True)
    content = encoder.finish(encoder.encode(result), class_digest)
    return b"\n".join((json.dumps(content.classes).encode(), content.tree, content.packed))


def _decoded(key: str, data: bytes) -> Any:
    classes, tree, packed = data.split(b"\n", 2)
    return ValueHandle(key, key=key, content=Encoded(tree, packed, (), _parsed_classes(classes))).value(writable=False)


@functools.lru_cache(256)
def _parsed_classes(text: bytes) -> tuple[tuple[str, str, str], ...]:
    return tuple((module, name, digest) for module, name, digest in json.loads(text))
