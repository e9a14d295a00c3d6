"""The items of a stage that is running: finding each in the stores, or else making and keeping it."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ipuflow.base.items import ItemFunction, items_from
from ipuflow.cache.catalogue import Catalogue
from ipuflow.cache.keys.fingerprint import class_digest, encode, fingerprint
from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.problems import DamageError, StaleHitError
from ipuflow.cache.results import class_named
from ipuflow.cache.storage.packs import PackIndex
from ipuflow.cache.values import DECODING_ERRORS, Encoded, Encoder, decode, text_digest
from ipuflow.cache.workers.backlog import Arguments, Backlog, Pace, Workers

AnyItemFunction: TypeAlias = ItemFunction[*tuple[Any, ...], Any]

_PLAIN = (int, str, bool, type(None))
_VIEW = b"\n\n"
_ITEMS_AT_ONCE = 64  # of a batched function, so that its arrays stay in the processor's cache


@dataclass
class _Kind:
    """The items of one function that a stage has asked for, encoded and by key."""

    function: AnyItemFunction
    indexes: list[PackIndex]
    known: dict[str, bytes] = field(default_factory=dict)
    made: dict[str, bytes] = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)


@dataclass(frozen=True)
class _Maker:
    function: AnyItemFunction
    code: str  # its digest, in the stage's process

    @property
    def noun(self) -> str:
        return self.function.noun

    @property
    def is_needed_late(self) -> bool:
        return self.function.is_needed_late

    def has_same_code_here(self) -> bool:
        return _code_digest(self.function) == self.code

    def __call__(self, arguments: Arguments) -> bytes:
        (result,) = make_items(self.function, [arguments])
        return result


class StageItems:
    def __init__(self, catalogue: Catalogue, workers: Workers | None) -> None:
        self.ran: Counter[str] = Counter()  # by noun
        self.cached: Counter[str] = Counter()
        self._catalogue = catalogue
        self._workers = workers
        self._kinds: dict[AnyItemFunction, _Kind] = {}

    def results(self, function: AnyItemFunction, items: Sequence[Arguments]) -> list[Any]:
        """A result that has just been made is decoded too, so that a cold build sees just what a rebuild sees."""
        if function not in self._kinds:
            indexes = [PackIndex(store, _code_digest(function)) for store in self._catalogue.stores]
            self._kinds[function] = _Kind(function, indexes)
        kind = self._kinds[function]
        keys = _item_keys(function, items)
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in kind.known}
        hits: dict[str, bytes] = {}
        for index in kind.indexes:
            if missing := [key for key in new if key not in hits]:
                hits |= {key: pack.piece(key) for key, pack in index.find(missing).items()}
        kind.known |= hits

        wanted = {key: item for key, item in new.items() if key not in hits or self._catalogue.verifies_hits}
        self.ran[function.noun] += sum(key in wanted for key in keys)
        self.cached[function.noun] += sum(key in new and key not in wanted for key in keys)
        self._make(kind, wanted)
        values = {key: _decoded(key, kind.known[key]) for key in set(keys)}
        return [values[key] for key in keys]

    def _make(self, kind: _Kind, items: Mapping[str, Arguments]) -> None:
        if kind.function.is_batched:  # sending these to a worker would take as long as making them
            keys = list(items)
            for first in range(0, len(keys), _ITEMS_AT_ONCE):
                batch = keys[first : first + _ITEMS_AT_ONCE]
                for key, result in zip(batch, make_items(kind.function, [items[key] for key in batch]), strict=True):
                    _keep(kind, key, result)
            return
        backlog = Backlog(_Maker(kind.function, _code_digest(kind.function)), items, kind.pace)
        try:
            if self._workers and len(items) > 1:
                self._workers.work_off(backlog)
            backlog.make_the_rest()
        finally:
            for key in filter(backlog.results.__contains__, items):
                _keep(kind, key, backlog.results[key])

    def save(self, warnings: list[str]) -> int:
        """Store the items that were made. Returns the bytes written."""
        for function, kind in self._kinds.items():
            try:
                kind.indexes[0].add(kind.made)
            except OSError as error:
                warnings.append(kind.indexes[0].store.write_warning(error))
            for index in kind.indexes:
                warnings += [f"some {function.noun} may be made again, because {reason}" for reason in index.damage]
                warnings += filter(None, [index.store.outage])
        return sum(kind.indexes[0].bytes_written for kind in self._kinds.values())


def _keep(kind: _Kind, key: str, result: bytes) -> None:
    if key not in kind.known:
        kind.known[key] = kind.made[key] = result
    elif kind.known[key] != result:
        raise StaleHitError(f"one of the {kind.function.noun}")


@functools.cache
def _code_digest(function: AnyItemFunction) -> str:
    return text_digest(fingerprint(function.function, function.__name__).digest, version_of(__name__))


def _item_keys(function: AnyItemFunction, items: Sequence[Arguments]) -> list[str]:
    """An argument that several items share is hashed once."""
    distinct = {id(argument): argument for item in items for argument in item}
    lines = {identity: _line_for(argument) for identity, argument in distinct.items()}
    code = _code_digest(function)
    texts = ("\n".join([code, *(lines[id(argument)] for argument in item)]) for item in items)
    return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts]


def _line_for(argument: Any) -> str:
    """What stands for an argument in a key. The commonest types take a short cut."""
    if type(argument) in (bytes, memoryview):
        return f"bytes {hashlib.sha256(argument).hexdigest()}"
    if type(argument) in _PLAIN:
        return ascii(argument)
    return f"value {encode(argument).digest}"


def make_items(function: AnyItemFunction, items: Sequence[Arguments]) -> list[bytes]:
    with items_from(None):
        return list(map(_encoded, function.make(items)))


def _encoded(result: Any) -> bytes:
    """Three lines: the classes, the tree, and all that is packed. A view of bytes needs only the last."""
    if type(result) is memoryview:
        return _VIEW + result
    encoder = Encoder(packs_all_arrays=True)
    content = encoder.finish(encoder.encode(result), class_digest)
    return b"\n".join((json.dumps(content.classes).encode(), content.tree, content.packed))


def _decoded(key: str, data: bytes) -> Any:
    if data.startswith(_VIEW):
        return memoryview(data)[len(_VIEW) :]
    classes, tree, packed = data.split(b"\n", 2)
    try:
        return decode(Encoded(tree, packed, (), ()), _classes_named(classes), writable=False)
    except DECODING_ERRORS as error:
        raise DamageError(key, f"its value cannot be decoded ({error})") from None


@functools.lru_cache(256)
def _classes_named(text: bytes) -> list[type | str]:
    return [class_named("", *described) for described in json.loads(text)]
