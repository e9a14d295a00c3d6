"""Cap'n Proto messages, to and from frozen dataclasses that have the same fields in snake case."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from operator import attrgetter
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ipuflow.errors import Error

_Value = TypeVar("_Value")
_lock = Lock()

# Pointers may share their targets, so a message may be read over a few times, but not without end.
_READS_PER_WORD = 16


class FormatError(Error):
    """A file is not what it should be."""


class FormatWarning(UserWarning):
    """A file is read, though it is not quite as expected."""


@contextmanager
def naming(name: str, advice: bool = True) -> Iterator[None]:
    """Put a file's name on the errors of a block."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{name}: {error}{'; check the file, or make it again' * advice}") from None


def take_message(data: bytes | memoryview, packed: bool, limit: int = 256 << 20) -> tuple[bytes, int]:
    """The unpacked message at the start of `data`, and how many bytes it took. pycapnp cannot tell the latter."""
    message, used = bytearray(), 0

    def fill(size: int) -> None:
        nonlocal used
        if size > limit:
            raise FormatError(f"a message is malformed, or has over {limit:,} bytes")
        while len(message) < size:
            piece, count = _unpack_word(data, used) if packed else (data[used:size], size - used)
            used += count
            if used > len(data):
                raise FormatError("a message is cut short")
            message.extend(piece)

    fill(8)
    segments = 1 + int.from_bytes(message[:4], "little")
    table = (segments + 2) // 2 * 8
    fill(table)
    size = table + 8 * sum(struct.unpack_from(f"<{segments}I", message, 4))
    fill(size)
    return bytes(message[:size]), used


def _unpack_word(data: bytes | memoryview, start: int) -> tuple[bytes, int]:
    """A tag says which bytes of a word are stored. After 00 and ff, a count of zero or verbatim words follows."""
    tag, *stored = bytes(data[start : start + 10]).ljust(10, b"\0")
    if tag == 0:
        return bytes(8 + 8 * stored[0]), 2
    if tag == 0xFF:
        return bytes(stored[:8]) + bytes(data[start + 10 : start + 10 + 8 * stored[8]]), 10 + 8 * stored[8]
    present = iter(stored)
    return bytes(next(present) if tag >> bit & 1 else 0 for bit in range(8)), 1 + tag.bit_count()


@cache
def schema(name: str) -> Any:
    import capnp

    with _lock:
        return capnp.load(str(Path(__file__).with_name(name)))


@contextmanager
def opened(root: Any, data: bytes | memoryview, what: str) -> Iterator[Any]:
    import capnp

    try:
        if len(data) % 8 or not data:
            raise FormatError("its length is not a whole number of 8-byte words")
        with root.from_bytes(data, traversal_limit_in_words=_READS_PER_WORD * len(data) // 8 + 1024) as reader:
            yield reader
    except (capnp.KjException, UnicodeDecodeError, OverflowError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rpartition(": ")[2]
        raise FormatError(f"it is damaged, or is not {what} ({cause})") from None


def _camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


@cache
def _fields(cls: Any) -> list[tuple[str, str, Any]]:
    hints = get_type_hints(cls, include_extras=True)
    return [(field.name, _camel(field.name), hints[field.name]) for field in fields(cls)]


@cache
def _decoder(annotation: Any) -> Callable[[Any], Any]:
    """`Annotated[Ints, "a b"]` is a list of structs as a table, with a column for each field named."""
    if get_origin(annotation) is Annotated:
        columns = get_args(annotation)[1].split()
        row = attrgetter(*columns) if columns else int
        return lambda reader: np.array(list(map(row, reader)), np.int64).reshape(-1, *[len(columns)] * bool(columns))
    if get_origin(annotation) is tuple:
        item = _decoder(get_args(annotation)[0])
        return lambda reader: tuple(map(item, reader))
    if isinstance(annotation, type) and is_dataclass(annotation):
        parts = [(theirs, _decoder(kind)) for _, theirs, kind in _fields(annotation)]
        return lambda reader: annotation(*[decode(getattr(reader, theirs)) for theirs, decode in parts])
    converter: Callable[[Any], Any] = annotation
    return converter


def decode(cls: type[_Value], reader: Any) -> _Value:
    annotation: Any = cls
    value: _Value = _decoder(annotation)(reader)
    return value


def encode(builder: Any, value: Any) -> None:
    for ours, theirs, annotation in _fields(value.__class__):
        part = getattr(value, ours)
        if isinstance(part, np.ndarray) and part.ndim == 2:
            columns = get_args(annotation)[1].split()
            for item, row in zip(builder.init(theirs, len(part)), part.tolist(), strict=True):
                for column, number in zip(columns, row, strict=True):
                    setattr(item, column, number)
        elif isinstance(part, np.ndarray):
            setattr(builder, theirs, part.tolist())
        elif is_dataclass(part):
            encode(builder.init(theirs), part)
        elif isinstance(part, tuple) and part and is_dataclass(part[0]):
            for item, each in zip(builder.init(theirs, len(part)), part, strict=True):
                encode(item, each)
        elif part != ():
            setattr(builder, theirs, list(part) if isinstance(part, tuple) else part)
