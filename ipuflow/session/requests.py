"""The host's answers to what the tiles ask for in the middle of a call."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.base.errors import Error
from ipuflow.driver.operation_errors import OperationError
from ipuflow.formats.package import Extension, Request, StoredHostBuffer
from ipuflow.session.packing import Packer
from ipuflow.target.dtypes import LONG_NAMES, DataError, checked_array, numpy_dtype

Stream: TypeAlias = Iterable[AnyArray] | Callable[[AnyArray], object]


class DeviceAssertionError(Error):
    """An assertion failed on the tiles."""


def new_buffer(declared: StoredHostBuffer, first_axes: tuple[int, ...] = ()) -> AnyArray:
    """Zeros, which take no memory until they are written."""
    dtype = numpy_dtype(LONG_NAMES[declared.dtype])
    shape = (*first_axes, *declared.shape)
    try:
        return np.zeros(shape, dtype)
    except MemoryError:
        return np.broadcast_to(np.zeros((), dtype), shape)  # for the user to replace


def check_buffers(extension: Extension, buffers: Mapping[str, AnyArray], first_axes: tuple[int, ...] = ()) -> None:
    for buffer in extension.host_buffers:
        shape = (*first_axes, *buffer.shape)
        checked_array(f'host buffer "{buffer.name}"', buffers.get(buffer.name), shape, LONG_NAMES[buffer.dtype])


def stream_kinds(extension: Extension) -> dict[str, str]:
    """By name, "receive" for a stream to the tiles, and "send" for one from them."""
    return {request.binding.name: request.kind for request in extension.requests if request.kind in _STREAMS}


def check_streams(streams: Mapping[str, Stream], kinds: Mapping[str, str]) -> None:
    if not isinstance(streams, Mapping):
        raise DataError('streams must be a dict, such as {"samples": iterator, "results": results.append}')
    for name, stream in streams.items():
        if name not in kinds:
            known = ", ".join(f'"{other}"' for other in kinds) or "none"
            raise DataError(f'there is no stream "{name}"; the streams are {known}')
        if not (isinstance(stream, Iterable) if kinds[name] == "receive" else callable(stream)):
            raise DataError(f'stream "{name}" is given a {type(stream).__name__}; {_STREAMS[kinds[name]]}')


class Host:
    """For one call. Whatever can be checked is checked before the call starts, so that the session goes on."""

    def __init__(
        self,
        extension: Extension,
        streams: Mapping[str, Stream],
        buffers: Mapping[str, AnyArray],
        on_checkpoint: Callable[[int], object] | None,
    ) -> None:
        self._extension = extension
        self._buffers = buffers
        self._on_checkpoint = on_checkpoint
        self._packers: dict[int, Packer] = {}
        self._feeds: dict[str, Iterator[AnyArray]] = {}
        self._drains: dict[str, Callable[[AnyArray], object]] = {}
        self.collected: dict[str, list[AnyArray]] = {}  # the items of the streams that nothing drains
        self.bytes_sent = 0
        kinds = stream_kinds(extension)
        check_streams(streams, kinds)
        check_buffers(extension, buffers)
        for name, stream in streams.items():
            if kinds[name] == "receive" and isinstance(stream, Iterable):
                self._feeds[name] = iter(stream)
            elif callable(stream):
                self._drains[name] = stream

    def note_request(self, seconds: float) -> None:
        """Only the time model of several cards needs to know."""

    def supply(self, request: Request, index: int) -> Bytes:
        name = request.binding.name
        packer = self._packer(request)
        self.bytes_sent += int(request.call.inputs[:, 3].sum())
        if request.kind == "read":
            return packer.pack(self._rows(request, index).reshape(packer.shape))
        if name not in self._feeds:
            fix = f'call session.run(..., streams={{"{name}": iterable}}), in a Pipeline from its drive function'
            raise DataError(f'{self._place(request)}nothing feeds stream "{name}"; {fix}')
        if (item := next(self._feeds[name], None)) is None:
            raise DataError(f'{self._place(request)}stream "{name}" has run dry, and the tiles want another item')
        return packer.pack(
            checked_array(f'{self._place(request)}an item of "{name}"', item, packer.shape, packer.dtype)
        )

    def accept(self, request: Request, index: int, data: Bytes) -> None:
        name = request.binding.name
        array = self._packer(request).unpack(data)
        match request.kind:
            case "send" if name in self._drains:
                self._drains[name](array)
            case "send":
                self.collected.setdefault(name, []).append(array)
            case "write":
                if not (rows := self._rows(request, index)).flags.writeable:
                    raise DataError(f'{self._place(request)}host buffer "{name}" is read-only; give a writable array')
                rows[...] = array.reshape(rows.shape)
            case "print":
                print(f"{name}: {array}" if name else array, flush=True)
            case "assert" if not array.all():
                where = f", first at {tuple(np.argwhere(array == 0)[0].tolist())}" if array.size > 1 else ""
                raise DeviceAssertionError(f"{self._place(request)}an assertion failed on the tiles{where}: {name}")
            case "checkpoint" if self._on_checkpoint:
                self._on_checkpoint(index)

    def _rows(self, request: Request, index: int) -> Any:
        array = self._buffers[request.binding.name]
        count = math.prod(request.binding.shape) // math.prod(array.shape[1:])
        if not 0 <= index <= len(array) - count:
            raise OperationError(
                self._extension.source_of(request.node),
                self._extension.operation_of(request.node),
                f"the tiles {request.kind} rows {index:,} to {index + count - 1:,} of "
                f'host buffer "{request.binding.name}", which has {len(array):,}; keep the index in range',
            )
        return array[index : index + count]

    def _packer(self, request: Request) -> Packer:
        if id(request) not in self._packers:
            self._packers[id(request)] = Packer(request.binding, request.layout)
        return self._packers[id(request)]

    def _place(self, request: Request) -> str:
        source = self._extension.source_of(request.node)
        return f"{source}: " if source else ""


_STREAMS = {
    "receive": "feed it from an iterable of arrays",
    "send": "drain it with a function that takes each array, such as a list's append",
}
