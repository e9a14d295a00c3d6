"""What an .ipuexe package holds. The fields are those of package.capnp, and tile numbers are physical."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ints
from ipuflow.base.text import one_line
from ipuflow.formats.profile import Step
from ipuflow.formats.watch_tables import kernel_line_key
from ipuflow.target.layout import Cuts, Layout

EVERY_TILE = 0xFFFFFFFF

# The calls of a package that was compiled from a graph.
INITIALIZE = "initialize"
RUN = "run"

# Its host pages: one for the command word and the tiles' requests, and one with a slot for each tile.
COMMAND_PAGE = 0
DATA_PAGE = 1
SEED_OFFSET = 32
SEED_BYTES = 8
REQUEST_OFFSET = 64
REQUEST_BYTES = 12
REQUEST_KINDS = ("receive", "send", "read", "write", "print", "assert", "checkpoint")

Numbers: TypeAlias = Annotated[Ints, ""]
RegionSlices: TypeAlias = Annotated[Ints, "tile tileAddress fileOffset size"]
HostSlices: TypeAlias = Annotated[Ints, "page pageOffset fileOffset size"]


def extent(slices: Ints) -> int:
    """The length of the data that some slices of either kind are cut from."""
    return int((slices[:, 2] + slices[:, 3]).max(initial=0))


@dataclass(frozen=True)
class StoredSegment:
    address: int
    memory_size: int
    data: bytes
    flags: int
    order: int = field(default=0, compare=False)  # of its data among that of all tiles in the file. It is not stored


@dataclass(frozen=True)
class StoredTile:
    physical_tile: int
    entry_point: int
    segments: tuple[StoredSegment, ...]
    command_address: int = 0
    diagnostic_address: int = 0

    @property
    def base(self) -> int:
        return min((segment.address for segment in self.segments), default=0)

    @property
    def size(self) -> int:
        return max((segment.address + segment.memory_size for segment in self.segments), default=0) - self.base

    def flattened(self) -> bytes:
        """All the memory from `base` to the end of the last segment."""
        base = self.base
        image = bytearray(self.size)
        for segment in self.segments:
            image[segment.address - base : segment.address - base + len(segment.data)] = segment.data
        return bytes(image)


@dataclass(frozen=True)
class StoredBinding:
    name: str
    dtype: str
    shape: tuple[int, ...]
    slices: RegionSlices


@dataclass(frozen=True)
class StoredHostPage:
    index: int
    size: int


@dataclass(frozen=True)
class HostCall:
    name: str
    command: int
    phases: int
    inputs: HostSlices
    outputs: HostSlices
    invocations: int
    input_batch_ends: tuple[int, ...]
    output_batch_ends: tuple[int, ...]


@dataclass(frozen=True)
class HostExchange:
    startup_mark: int
    command_page: int
    command_offset: int
    pages: tuple[StoredHostPage, ...]
    attach_order: tuple[int, ...]
    calls: tuple[HostCall, ...]


@dataclass(frozen=True)
class EntryPoint:
    name: str
    command: int
    external_syncs: int


@dataclass(frozen=True)
class ConfigWrite:
    offset: int
    value: int


@dataclass(frozen=True)
class ProfilePlan:
    physical_tile: int
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class DebugSymbol:
    name: str
    address: int


@dataclass(frozen=True)
class DebugRegions:
    """Named ranges of the tiles' memory. A package may have 100,000, so they are kept as columns."""

    physical_tile: Ints
    address: Ints
    size: Ints
    name: Sequence[str]

    @staticmethod
    def none() -> "DebugRegions":
        return DebugRegions(ints([]), ints([]), ints([]), ())

    def rows_of(self, tile: int) -> Ints:
        return np.flatnonzero((self.physical_tile == tile) | (self.physical_tile == EVERY_TILE))


@dataclass(frozen=True)
class Axis:
    starts: Numbers
    stops: Numbers
    block: int


@dataclass(frozen=True)
class View:
    """One step from the user's array to a binding's tensor. It only permutes and pads."""

    shape: tuple[int, ...]
    axis: int
    positions: tuple[int, ...]  # to take along the axis, if any. The one past the end gives zeros
    permutation: tuple[int, ...]  # of the axes, if they move

    @property
    def result_size(self) -> int:
        size = math.prod(self.shape)
        return size // self.shape[self.axis] * len(self.positions) if self.positions else size

    def applied_to(self, array: AnyArray) -> AnyArray:
        array = array.reshape(self.shape)
        if self.positions:
            array = np.insert(array, self.shape[self.axis], 0, self.axis).take(self.positions, self.axis)
        return array.transpose(self.permutation) if self.permutation else array


@dataclass(frozen=True)
class BindingLayout:
    name: str
    minor: int
    axes: tuple[Axis, ...]  # none if the binding's bytes are the array's own
    shape: tuple[int, ...]
    views: tuple[View, ...] = ()

    def as_layout(self) -> Layout:
        """One that can pack and unpack. Which tiles hold the shards is for the binding's slices to say."""
        cuts = tuple(Cuts(axis.starts, axis.stops, axis.block) for axis in self.axes)
        tiles = np.zeros([*(len(axis.starts) for axis in self.axes), 1], dtype=np.int64)
        return Layout(self.shape, self.minor, cuts, tiles)


@dataclass(frozen=True)
class Accepted:
    name: str
    dtype: str


@dataclass(frozen=True)
class EntrySignature:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    makes_requests: bool
    accepted: tuple[Accepted, ...] = ()


@dataclass(frozen=True)
class Request:
    kind: str
    node: int
    binding: StoredBinding
    layout: BindingLayout
    call: HostCall


@dataclass(frozen=True)
class StoredHostBuffer:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Part:
    name: str
    size: int


@dataclass(frozen=True)
class Joined:
    name: str
    parts: tuple[Part, ...]
    by_rows: bool = False

    @property
    def axis(self) -> int:
        return 0 if self.by_rows else -1


@dataclass(frozen=True)
class Fused:
    node: int
    members: tuple[int, ...]


@dataclass(frozen=True)
class Rolled:
    first: int
    stop: int
    counter: int
    layers: int
    operations: tuple[str, ...]

    def in_layer(self, operation: str, layer: int) -> str:
        """What one of the first layer's operations stands for in another."""
        count = len(self.operations) // max(self.layers, 1)
        renamed = dict(zip(self.operations[:count], self.operations[layer * count :], strict=False))
        return renamed.get(operation, operation)


@dataclass(frozen=True)
class Extension:
    version: int = 0
    tiles: tuple[int, ...] = ()
    cycle_estimate: int = 0
    layouts: tuple[BindingLayout, ...] = ()
    amp_flags: tuple[int, ...] = ()
    entries: tuple[EntrySignature, ...] = ()
    requests: tuple[Request, ...] = ()
    host_buffers: tuple[StoredHostBuffer, ...] = ()
    operations: tuple[str, ...] = ()
    operation_spans: bytes = b""
    tiles_used: int = 0
    takes_seed: bool = False
    joined: tuple[Joined, ...] = ()
    fused: tuple[Fused, ...] = ()
    sources: str = ""
    rolled: tuple[Rolled, ...] = ()

    def source_of(self, node: int, layer: int = 0) -> str:
        """The user's file and line, or "" if the package does not have them. Joined operations may have several."""
        sources = (self._source_by_operation.get(part) for part in self.operation_of(node, layer).split("+"))
        return ", ".join(dict.fromkeys(filter(None, sources)))

    def operation_of(self, node: int, layer: int = 0) -> str:
        """`layer` is the pass of the rolled loop around the node, if there is one."""
        operation = self.operations[node] if node < len(self.operations) else ""
        loop = self.rolled_around(node)
        return loop.in_layer(operation, layer) if loop else operation

    def rolled_around(self, node: int) -> Rolled | None:
        return next((loop for loop in self.rolled if loop.first <= node < loop.stop), None)

    def source_in_kernel(self, symbol: str, line: int) -> str:
        """The user's file and line, for a line of the text that a kernel was compiled from."""
        return self._source_by_operation.get(kernel_line_key(symbol, line), f"<{kernel_name(symbol)}>:{line}")

    @cached_property
    def _source_by_operation(self) -> dict[str, str]:
        lines = (line.partition("\t") for line in self.sources.split("\n"))
        return {operation: source for operation, _, source in lines}


def kernel_name(symbol: str) -> str:
    """The user's name for the kernel that is linked as `user.name`, or as `user.name.2`."""
    return symbol.removeprefix("user.").partition(".")[0]


def sources_text(sources: Mapping[str, str]) -> str:
    """The field `sources`, from the source line of each operation."""
    return "\n".join(f"{one_line(operation)}\t{one_line(source)}" for operation, source in sources.items())


@dataclass(frozen=True)
class Package:
    compiler_version: str
    tiles: tuple[StoredTile, ...]
    inputs: tuple[StoredBinding, ...]
    outputs: tuple[StoredBinding, ...]
    weights: tuple[StoredBinding, ...]
    host_exchange: HostExchange
    entry_points: tuple[EntryPoint, ...] = ()
    device_config_writes: tuple[ConfigWrite, ...] = ()
    profile_tiles: tuple[ProfilePlan, ...] = ()
    debug_symbols: tuple[DebugSymbol, ...] = ()
    debug_regions: DebugRegions = field(default_factory=DebugRegions.none)
    ipuflow: Extension = Extension()

    @property
    def bindings(self) -> tuple[StoredBinding, ...]:
        return (*self.inputs, *self.outputs, *self.weights)

    def name_of(self, tile: int, pc: int) -> str | None:
        """An address as `symbol+0x8`."""
        regions = self.debug_regions
        rows = regions.rows_of(tile)
        offsets = pc - regions.address[rows]
        rows = rows[(offsets >= 0) & (offsets < regions.size[rows])]
        if not len(rows):
            return None
        region = DebugSymbol(regions.name[rows[0]], int(regions.address[rows[0]]))
        symbols = self.debug_symbols if regions.physical_tile[rows[0]] == EVERY_TILE else ()
        before = [symbol for symbol in reversed(symbols) if symbol.address <= pc]
        nearest = max(before, key=lambda symbol: symbol.address, default=region)
        return f"{nearest.name}+{pc - nearest.address:#x}"

    def node_at(self, tile: int, address: int) -> int | None:
        """The node of the graph that an address of a tile's `main` serves: a PC, or the return address of a call."""
        table = self.ipuflow.operation_spans
        number, start, end, node = np.frombuffer(table, "<u4", len(table) // 16 * 4).reshape(-1, 4).T
        found = node[(number == tile) & (start < address) & (address <= end) & (node < len(self.ipuflow.operations))]
        return int(found[0]) if len(found) else None

    def operation_at(self, tile: int, address: int, layer: int = 0) -> str | None:
        """That node's operation, with its source line if the package has it."""
        node = self.node_at(tile, address)
        if node is None:
            return None
        operation = self.ipuflow.operation_of(node, layer)
        source = self.ipuflow.source_of(node, layer)
        return f"{operation} ({source})" if source else operation
