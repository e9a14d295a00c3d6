"""Values as a JSON tree and some arrays. The one form is hashed, stored and copied from, and is never pickled.

In the tree, None, booleans, integers and text stand for themselves. Anything else is a list that starts with a tag.
"""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, TypeAlias, cast

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.chunking import WORD, hashed_chunks
from ipuflow.cache.dtypes import describe_dtype, dtype_from, is_plain, suits_zarr

MAX_DEPTH = 100
DECODING_ERRORS = (ValueError, LookupError, TypeError, RecursionError, ImportError)

Tree: TypeAlias = Any

# Each array of a store costs milliseconds, so all but the first few and the large ones are packed together.
_FIRST_ARRAYS = 4
_LARGE_ARRAY = 1 << 18
_CHUNKED_BYTES = 1 << 18  # the least that is worth the search for chunks
_SEQUENCES: dict[str, Callable[[Iterable[Any]], Any]] = {
    "tuple": tuple,
    "list": list,
    "set": set,
    "frozenset": frozenset,
}
_PLAIN = frozenset({type(None), bool, str})
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UnencodableError(Exception):
    """`path` leads to the part of a value that has no encoding. It is filled in as the error passes up."""

    def __init__(self, description: str) -> None:
        self.description = description
        self.path: list[str] = []

    def location(self, root: str) -> str:
        return root + "".join(reversed(self.path[-12:]))


def text_digest(*parts: Tree) -> str:
    return hashlib.sha256(_to_json(parts).encode()).hexdigest()


def content_digests(*parts: bytes | AnyArray) -> list[str]:
    """Arrays must be contiguous."""
    return [hashlib.sha256(part if isinstance(part, bytes) else part.data).hexdigest() for part in parts]


@dataclasses.dataclass(frozen=True)
class Encoded:
    tree: bytes
    packed: bytes
    arrays: tuple[AnyArray, ...]
    classes: tuple[tuple[str, str, str], ...]  # module, name and a digest of the code
    class_objects: tuple[type, ...] = ()  # keeps alive a class that was made for this value alone

    @property
    def nbytes(self) -> int:
        return len(self.tree) + len(self.packed) + sum(array.nbytes for array in self.arrays)

    @property
    def is_worth_chunks(self) -> bool:
        return self.nbytes >= _CHUNKED_BYTES

    @cached_property
    def chunks(self) -> list[list[tuple[bytes, memoryview]]]:
        """Of the tree, of all that is packed, and of each array."""
        parts = [np.frombuffer(self.tree, np.uint8), np.frombuffer(self.packed, np.uint8)]
        return list(map(hashed_chunks, parts + [array.reshape(-1).view(np.uint8) for array in self.arrays]))

    @cached_property
    def digest(self) -> str:
        classes = [(name, digest) for _, name, digest in self.classes]
        if not self.is_worth_chunks:
            return text_digest(content_digests(self.tree, self.packed, *self.arrays), classes)
        listings = (b"".join(digest for digest, _ in part) for part in self.chunks)
        return text_digest("chunks", content_digests(*listings), classes)

    def __getstate__(self) -> dict[str, Any]:
        """The chunks are views, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "chunks"}


@dataclasses.dataclass(frozen=True)
class RetiredRecord:
    """A stored instance of one of ipuflow's classes, from a release in which that class was different or elsewhere."""

    class_name: str
    fields: tuple[Any, ...]


@cache
def field_reader(cls: type) -> tuple[tuple[str, ...], Callable[[Any], Any]] | None:
    """The fields of a dataclass or named tuple, and a function that gets their values."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple(cls._fields), tuple
    if not dataclasses.is_dataclass(cls):
        return None
    names = tuple(field.name for field in dataclasses.fields(cls))
    return names, attrgetter(*names) if len(names) > 1 else lambda value: [getattr(value, name) for name in names]


class Encoder:
    unseen_types: frozenset[type] = _PLAIN  # of the parts of a value that need not be given to `encode`

    def __init__(self, packs_all_arrays: bool = False) -> None:
        self.packs_all_arrays = packs_all_arrays
        self._pieces: list[bytes | AnyArray] = []
        self._packed_size = 0
        self.arrays: list[AnyArray] = []
        self.classes: dict[type, int] = {}
        self.depth = 0

    def encode(self, value: Any) -> Tree:
        kind: Any = type(value)
        if kind in _PLAIN:
            return value
        if kind is np.ndarray and describe_dtype(value.dtype):
            return self._array(value)
        if kind is int:
            return value if value.bit_length() < 64 else ["int", hex(value)]
        if kind is float:
            return ["float", value.hex()]
        if kind is bytes:
            return ["bytes", self._pack(value, len(value)), len(value)]
        if kind is tuple or kind is list:
            return [kind.__name__, *self.encode_all(value, "[{}]".format)]
        if (fields := field_reader(kind)) and not self._has_more_than_fields(value, fields[0]):
            return [
                "record",
                self.refer(kind),
                *self.encode_all(fields[1](value), lambda index: f".{fields[0][index]}"),
            ]
        return self._rarer(value)

    def encode_all(self, values: Iterable[Any], name: Callable[[int], str]) -> list[Tree]:
        """Encode the parts of a value. `name` says how the part with some index is reached."""
        trees: list[Tree] = []
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH:
                raise UnencodableError(f"nested more than {MAX_DEPTH} deep, or contains itself")
            unseen = self.unseen_types
            for value in values:
                kind = type(value)
                trees.append(
                    value if kind in unseen or (kind is int and -(2**63) < value < 2**63) else self.encode(value)
                )
        except UnencodableError as error:
            error.path.append(name(len(trees)))
            raise
        finally:
            self.depth -= 1
        return trees

    def refer(self, cls: type) -> Tree:
        return self.classes.setdefault(cls, len(self.classes))

    def unknown(self, value: Any) -> Tree:
        raise UnencodableError(f"a {type(value).__module__}.{type(value).__qualname__}".replace("builtins.", ""))

    def is_derived(self, cls: type, attribute: str) -> bool:
        """Whether an attribute follows from the fields, so that it need not be kept."""
        return isinstance(getattr(cls, attribute, None), cached_property)

    def _has_more_than_fields(self, value: Any, names: tuple[str, ...]) -> bool:
        attributes = getattr(value, "__dict__", None)
        if not attributes or (len(attributes) == len(names) and names[0] in attributes):
            return False
        return not all(name in names or self.is_derived(type(value), name) for name in attributes)

    def _pack(self, data: bytes | AnyArray, size: int) -> int:
        """Each piece starts on a word, so that its chunks do not depend on the pieces before it."""
        if gap := -self._packed_size % WORD:
            self._pieces.append(bytes(gap))
        self._pieces.append(data)
        start = self._packed_size + gap
        self._packed_size = start + size
        return start

    @property
    def packed(self) -> bytes:
        return b"".join(cast(list[bytes], self._pieces))

    def _rarer(self, value: Any) -> Tree:
        kind = type(value)
        if kind is dict:
            keys = list(value)
            return [
                "dict",
                self.encode_all(keys, lambda _: " (a key)"),
                self.encode_all(value.values(), lambda index: f"[{keys[index]!r}]"),
            ]
        if kind is set or kind is frozenset:
            return [kind.__name__, *self.encode_all(sorted(value, key=self.sort_key), lambda _: " (a member)")]
        if (kind is np.memmap or isinstance(value, np.generic)) and describe_dtype(value.dtype):
            return self._array(value)
        if kind is complex:
            return ["complex", value.real.hex(), value.imag.hex()]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if isinstance(value, Enum):
            return ["enum", self.refer(kind), *self.encode_all([value.value], lambda _: ".value")]
        return self.unknown(value)

    def sort_key(self, member: Any) -> str:
        """An order for a set that no hash seed changes."""
        encoder = type(self)()
        return text_digest(encoder.encode(member), encoder.packed.hex(), [cls.__qualname__ for cls in encoder.classes])

    def _array(self, value: AnyArray | np.generic) -> Tree:
        dtype = value.dtype
        description = [describe_dtype(dtype), value.shape]
        is_worth_files = not self.packs_all_arrays and (
            len(self.arrays) < _FIRST_ARRAYS or value.nbytes >= _LARGE_ARRAY
        )
        if is_worth_files and value.ndim and value.size and suits_zarr(dtype):
            # The view makes C's `long long` the equal type that zarr knows.
            self.arrays.append(np.ascontiguousarray(value).view(dtype.str))
            return ["array", *description, len(self.arrays) - 1]
        if isinstance(value, np.generic):
            return ["scalar", *description, self._pack(data := np.asarray(value).tobytes(), len(data))]
        is_buffer = value.flags.c_contiguous and is_plain(dtype)  # so that it is copied only once, with the rest
        return ["packed", *description, self._pack(value if is_buffer else value.tobytes(), value.nbytes)]

    def finish(self, tree: Tree, fingerprint: Callable[[type], str]) -> Encoded:
        classes = tuple((cls.__module__, cls.__qualname__, fingerprint(cls)) for cls in self.classes)
        text = _to_json(tree).encode()
        return Encoded(text, self.packed, tuple(self.arrays), classes, tuple(self.classes))


def find_class(module: str, name: str) -> type | None:
    """Only among what is imported already."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = vars(found).get(part) if found is not None else None
    return found if isinstance(found, type) else None


def decode(encoded: Encoded, classes: list[Any], writable: bool) -> Any:
    """A fresh value. Its arrays are copies if they must be writable, and otherwise read-only views.

    In `classes`, a name stands in for a class that is retired.
    """

    def array(values: AnyArray) -> AnyArray:
        result = values.copy() if writable else values.view()
        result.flags.writeable = writable
        return result

    def parts(trees: list[Tree]) -> list[Any]:
        return [value(tree) if type(tree) is list else tree for tree in trees]

    def packed(description: Tree, shape: list[int], start: int) -> AnyArray:
        dtype = dtype_from(description)
        if dtype.hasobject:
            raise ValueError("an array of objects")
        found: AnyArray = np.ndarray(shape, dtype, encoded.packed, start)  # read-only, since that is bytes
        if not found.flags.aligned:
            return array(found.copy())
        return found.copy() if writable else found

    def value(tree: list[Tree]) -> Any:
        """The commonest tags come first."""
        tag = tree[0]
        if tag == "packed":
            return packed(*tree[1:])
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](parts(tree[1:]))
        if tag in ("record", "enum") and isinstance(classes[tree[1]], str):
            return RetiredRecord(classes[tree[1]], tuple(parts(tree[2:])))
        if tag == "record":
            return _record(classes[tree[1]], parts(tree[2:]))
        match tree:
            case ["bytes", start, size]:
                return encoded.packed[start : start + size]
            case ["dict", keys, values]:
                return dict(zip(parts(keys), parts(values), strict=True))
            case ["array", _, _, index]:
                return array(encoded.arrays[index])
            case ["scalar", description, shape, start]:
                return packed(description, shape, start).copy()[()]
            case ["float", text]:
                return float.fromhex(text)
            case ["int", text]:
                return int(text, 16)
            case ["complex", real, imaginary]:
                return complex(float.fromhex(real), float.fromhex(imaginary))
            case ["range", *limits]:
                return range(*limits)
            case ["enum", index, member] if issubclass(classes[index], Enum):
                return classes[index](*parts([member]))
        raise ValueError(f"an unknown tag, {tree[0]!r}")

    return parts([json.loads(encoded.tree)])[0]


def _record(cls: Any, values: list[Any]) -> Any:
    """Made without running any of the class's code."""
    fields = field_reader(cls)
    if fields is None or len(fields[0]) != len(values):
        raise ValueError(f"a {cls.__name__} with other fields")
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values)
    result = object.__new__(cls)
    for name, value in zip(fields[0], values, strict=True):
        object.__setattr__(result, name, value)
    return result
