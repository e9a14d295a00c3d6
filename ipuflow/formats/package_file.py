"""Reading and writing .ipuexe files. Both validate."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.base.files import read_view
from ipuflow.base.pieces import Pieces
from ipuflow.formats import messages
from ipuflow.formats.capnproto.records import Reader, Schema, schema_of, write_records
from ipuflow.formats.capnproto.wire import Message, with_text
from ipuflow.formats.manifest import FIRST_LINE, parse_manifest
from ipuflow.formats.messages import FormatError
from ipuflow.formats.package import (
    EVERY_TILE,
    REQUEST_BYTES,
    REQUEST_KINDS,
    REQUEST_OFFSET,
    SEED_BYTES,
    SEED_OFFSET,
    BindingLayout,
    HostCall,
    HostExchange,
    Package,
    StoredBinding,
    StoredTile,
    View,
    extent,
    sources_text,
)
from ipuflow.formats.tiles import FlatTiles
from ipuflow.target import chip, memory
from ipuflow.target.dtypes import LONG_NAMES, stored_size
from ipuflow.target.layout import LINE, in_lines

VERSION = 5
EXTENSION_VERSION = 2
MAX_BYTES = 2 << 30

_OLDEST_VERSION = 3
_LARGEST_NUMBER = 1 << 48
_MOST_AXES = 24
_NUMBER_DTYPE = re.compile(r"bool|(u?int|b?float)\d+|float8_e\dm\dfnuz")


@dataclass(frozen=True)
class _Heading:
    schema_version: int = VERSION
    target: str = "ipu21"
    tile_memory_base: int = memory.BASE
    tile_memory_size: int = memory.SIZE


@dataclass(frozen=True)
class _Versioned:
    version: int


@dataclass(frozen=True)
class _Extended:
    """All that is read of an extension before its version is known."""

    ipuflow: _Versioned


@cache
def _schema() -> Schema:
    return schema_of(messages.schema("package.capnp").Application.schema)


def write_package(package: Package) -> bytes:
    return bytes(package_pieces(package))


def package_pieces(package: Package) -> Pieces:
    _validate(package)
    return write_records(_schema(), _Heading(), package)


def with_sources(data: bytes | memoryview, sources: Mapping[str, str]) -> bytes:
    """Add the source line of each operation to a package that `write_package` made, without reading the rest.

    They come last, so that moving a line of the user's program builds nothing again.
    """
    message = Message(data)
    field = _schema().fields["ipuflow"]
    extension = message.struct(message.root, field.offset)
    return with_text(data, extension, field.schema.fields["sources"].offset, sources_text(sources))


def package_of_image(tiles: FlatTiles, manifest: str | None, manifest_name: str) -> bytes:
    host = parse_manifest(FIRST_LINE if manifest is None else manifest, manifest_name)
    with messages.naming(manifest_name, advice=False):
        _require(host.startup_mark or not host.calls, "it has calls, so it needs a startup-mark line that is not 0")
        _validate_host_exchange(host)
    return write_package(tiles.as_package(producer(), host))


def producer() -> str:
    return f"ipuflow {metadata.version('ipuflow')}"


def is_package(data: memoryview) -> bool:
    """Whether this is a message whose root has as many pointers as a package's."""
    table = (int.from_bytes(data[:4], "little") + 3) // 2 * 8
    root = data[table : table + 8]
    return (
        len(root) == 8 and root[0] & 3 == 0 and bytes(root[4:]) in [bytes([2, 0, count, 0]) for count in range(9, 32)]
    )


def read_package(path: Path) -> Package:
    data = read_view(path, MAX_BYTES)
    with messages.naming(str(path)):
        return parse_package(data)


def parse_package(data: bytes | memoryview) -> Package:
    try:
        reader = Reader(data)
        heading = reader.record(_Heading, _schema())
    except FormatError as error:
        raise FormatError(f"it is damaged, or is not a package ({error})") from None
    version = heading.schema_version
    _require(
        _OLDEST_VERSION <= version <= VERSION,
        f"its version is {version}, and {_OLDEST_VERSION} to {VERSION} can be read",
    )
    _require(heading == _Heading(version), "it is not for the IPU21")
    _require(reader.record(_Extended, _schema()).ipuflow.version <= EXTENSION_VERSION, "a newer ipuflow wrote it")
    package = reader.record(Package, _schema())
    if version == _OLDEST_VERSION:
        calls = tuple(map(_with_explicit_batches, package.host_exchange.calls))
        package = replace(package, host_exchange=replace(package.host_exchange, calls=calls))
    _validate(package)
    return package


def _with_explicit_batches(call: HostCall) -> HostCall:
    """In version 3, no list of batches means one for each slice."""
    return replace(
        call,
        input_batch_ends=call.input_batch_ends or tuple(range(1, len(call.inputs) + 1)),
        output_batch_ends=call.output_batch_ends or tuple(range(1, len(call.outputs) + 1)),
    )


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise FormatError(complaint)


def _distinct(values: Iterable[object]) -> bool:
    listed = list(values)
    return len(set(listed)) == len(listed)


def _in_memory(address: int | Ints, size: int | Ints) -> bool:
    return bool(np.all((address >= memory.BASE) & (address + size <= memory.END)))


def _is_modest(slices: Ints) -> bool:
    """Small enough that sums cannot overflow."""
    return bool(((slices >= 0) & (slices < _LARGEST_NUMBER)).all())


def _validate(package: Package) -> None:
    tiles = [tile.physical_tile for tile in package.tiles]
    _require(tiles, "it has no tiles")
    _require(_distinct(tiles), "a tile appears twice")
    for tile in package.tiles:
        _validate_segments(tile)

    offsets = [write.offset for write in package.device_config_writes]
    _require(
        _distinct(offsets) and not any(offset % 4 for offset in offsets),
        "its register writes are repeated or misaligned",
    )
    names = [binding.name for binding in package.bindings]
    _require(all(names) and _distinct(names), "its bindings do not all have names of their own")
    for binding in package.bindings:
        number, address, _, size = binding.slices.T
        valid = _is_modest(binding.slices) and set(number.tolist()) <= set(tiles) and _in_memory(address, size)
        _require(valid, f'binding "{binding.name}" lies outside the memory of its tiles')
    _validate_host_exchange(package.host_exchange)

    planned = [plan.physical_tile for plan in package.profile_tiles]
    _require(_distinct(planned) and set(planned) <= set(tiles), "a profile plan is repeated, or is for no tile")
    for plan in package.profile_tiles:
        numbers = [step.local_index for step in plan.steps]
        _require(numbers == list(range(len(numbers))), "a profile plan is out of order")
    _require(all(symbol.name for symbol in package.debug_symbols), "a debug symbol has no name")
    regions = package.debug_regions
    _require(all(regions.name), "a debug region has no name")
    is_valid = (regions.size > 0) & (regions.size < 2**32 - regions.address)
    for row in np.flatnonzero(~(is_valid & np.isin(regions.physical_tile, [*tiles, EVERY_TILE]))).tolist():
        raise FormatError(f'debug region "{regions.name[row]}" has a wrong size or tile')

    _validate_extension(package)


def _validate_segments(tile: StoredTile) -> None:
    end = 0
    for segment in sorted(tile.segments, key=attrgetter("address")):
        size = segment.memory_size
        if not memory.BASE <= segment.address <= memory.END - size or len(segment.data) > size:
            raise FormatError(f"tile {tile.physical_tile} has a segment at {segment.address:#x} that does not fit")
        if size:
            if segment.address < end:
                raise FormatError(f"tile {tile.physical_tile} has overlapping segments")
            end = segment.address + size


def _validate_extension(package: Package) -> None:
    extension = package.ipuflow
    bindings = {binding.name: binding for binding in package.bindings}
    for layout in extension.layouts:
        is_right = layout.name in bindings and _describes(layout, bindings[layout.name])
        is_right = is_right and _views_fit(layout.views, math.prod(bindings[layout.name].shape))
        _require(is_right, f'the layout of "{layout.name}" is wrong')
    _require(set(extension.tiles) <= {tile.physical_tile for tile in package.tiles}, "it lacks one of its own tiles")
    buffers = {buffer.name: buffer for buffer in extension.host_buffers}
    for buffer in buffers.values():
        is_sound = buffer.dtype in LONG_NAMES and 0 < len(buffer.shape) <= _MOST_AXES
        _require(is_sound and 0 < math.prod(buffer.shape) < _LARGEST_NUMBER, f'host buffer "{buffer.name}" is wrong')
    weights = {binding.name: binding for binding in package.weights}
    for joined in extension.joined:
        width = sum(part.size for part in joined.parts)
        shape = weights[joined.name].shape if joined.name in weights else ()
        is_right = bool(joined.parts and shape) and shape[joined.axis] == width
        _require(is_right, f'the parts of "{joined.name}" are wrong')
    accepted = {other.dtype for entry in extension.entries for other in entry.accepted}
    _require(all(map(_NUMBER_DTYPE.fullmatch, accepted)), "an input accepts a dtype that is no number")
    members = [member for fused in extension.fused for member in fused.members]
    _require(max(members, default=-1) < len(extension.operations), "a kernel computes a node that it does not have")
    pages = {page.index: page.size for page in package.host_exchange.pages}
    command_bytes = pages.get(package.host_exchange.command_page, 0)
    _require(not extension.takes_seed or command_bytes >= SEED_OFFSET + SEED_BYTES, "its seed is in no page")
    for number, request in enumerate(extension.requests, 1):
        binding = request.binding
        call = request.call
        _validate_call(call, pages)
        is_sound = request.kind in REQUEST_KINDS and _is_modest(binding.slices) and _describes(request.layout, binding)
        if request.kind in ("read", "write"):
            host = buffers.get(binding.name)
            is_sound &= bool(
                host and host.dtype == binding.dtype and not math.prod(binding.shape) % math.prod(host.shape[1:])
            )
        is_to_tiles = request.kind in ("receive", "read")
        used = call.inputs if is_to_tiles else call.outputs
        unused = call.outputs if is_to_tiles else call.inputs
        is_sound &= extent(used) == extent(binding.slices) > 0 and not len(unused)
        has_room = command_bytes >= REQUEST_OFFSET + REQUEST_BYTES
        _require(is_sound and has_room, f"request {number} is wrong")


def _validate_host_exchange(host: HostExchange) -> None:
    pages = {page.index: page.size for page in host.pages}
    _require(
        len(pages) == len(host.pages) and set(host.attach_order) <= set(pages), "a host page is repeated or missing"
    )
    _require(
        not host.calls or host.command_offset + 4 <= pages.get(host.command_page, 0), "its command word is in no page"
    )
    for call in host.calls:
        _validate_call(call, pages)


def _validate_call(call: HostCall, pages: dict[int, int]) -> None:
    _require(call.invocations >= 1, f'call "{call.name}" may never be made')
    for slices, ends in ((call.inputs, call.input_batch_ends), (call.outputs, call.output_batch_ends)):
        in_order = all(low < high for low, high in pairwise((0, *ends))) and (0, *ends)[-1] == len(slices)
        _require(in_order, f'the batches of call "{call.name}" do not match its slices')
        used, which = np.unique(slices[:, 0], return_inverse=True)
        sizes = np.array([min(pages.get(page, -1), _LARGEST_NUMBER) for page in used.tolist()], np.int64)
        inside = _is_modest(slices) and (slices[:, 1] + slices[:, 3] <= sizes[which]).all()
        _require(inside, f'call "{call.name}" has a slice outside its pages')


def _views_fit(views: Sequence[View], size: int) -> bool:
    """Whether each takes what the one before gives, and the last gives `size` elements."""
    for view in reversed(views):
        rank = len(view.shape)
        if not view.axis < rank <= _MOST_AXES or not 0 < math.prod(view.shape) <= chip.TILES * memory.SIZE:
            return False
        is_sound = max(view.positions, default=0) <= view.shape[view.axis] and view.result_size == size
        if not is_sound or sorted(view.permutation) not in ([], list(range(rank))):
            return False
        size = math.prod(view.shape)
    return True


def _describes(layout: BindingLayout, binding: StoredBinding) -> bool:
    """Whether the layout's boxes cover the tensor exactly, and its shards are the binding's bytes."""
    if binding.dtype not in LONG_NAMES or max(len(binding.shape), len(layout.shape)) > _MOST_AXES:
        return False
    elements = math.prod(binding.shape)
    element = stored_size(LONG_NAMES[binding.dtype])
    if not layout.axes:
        return extent(binding.slices) == elements * element <= chip.TILES * memory.SIZE
    if not 0 < -layout.minor <= len(layout.axes) == len(layout.shape) or math.prod(layout.shape) != elements:
        return False
    for axis, size in zip(layout.axes, in_lines(layout.shape, layout.minor), strict=True):
        if not (np.array_equal([0, *axis.stops.tolist()], [*axis.starts.tolist(), size]) and size):
            return False
        if not 0 <= (axis.stops - axis.starts).min() <= (axis.stops - axis.starts).max() <= axis.block:
            return False
    shards = math.prod(int(np.count_nonzero(axis.stops - axis.starts)) for axis in layout.axes)
    shard = math.prod(axis.block for axis in layout.axes) * LINE * element
    boxes = math.prod(len(axis.starts) for axis in layout.axes)
    return (
        boxes <= chip.TILES**2
        and shards * shard <= chip.TILES * memory.SIZE
        and shard <= memory.SIZE
        and shards * shard == extent(binding.slices)
    )
