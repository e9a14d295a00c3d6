"""Each tile's program as a flat list of operations, with every address and row resolved.

A build has millions of operations, so each is one packed integer, and they are written for many tiles at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Bytes, Ints, Words, bounds, ints
from ipuflow.compiler.backend.pools import Pools, pool_tables
from ipuflow.elf.link import LinkedSegment
from ipuflow.formats.watch_tables import CALL_TABLE, HINT_REGISTER, REGISTER_ARGUMENTS, stack_offset
from ipuflow.formats.watch_tables import FIRST_ARGUMENT as FIRST_ARGUMENT

NO_NODE = -1

Column: TypeAlias = int | Ints  # one value for all, or one for each


class Opcode(IntEnum):
    """Each has a register, a tag and a value, of which it uses what its comment names."""

    SET = 0  # register = value
    ADVANCE = 1  # register += value * the counter of loop `tag`
    LOAD = 2  # register = the word at address `value`
    ROW = 3  # register = the address of a row of `tag` words, at offset `value` in the tile's pool of exchange rows
    TABLE = 4  # the same for a host row or a list of runs, in its other pool
    CALL = 5  # call the tile's callee number `value`
    PUT = 6  # control register `tag` = register
    LABEL = 7  # this is label `tag`
    JUMP = 8  # go to label `tag`
    UNLESS = 9  # go to label `tag` if the word at address `value` is 0
    SELECT = 10  # go to label `tag` if the register equals `value`
    PASS = 11  # add 1 to the counter of loop `tag`, and put it in the register
    UNTIL = 12  # go to label `tag` unless the register equals `value`
    LEAVE = 13  # set the counter of loop `tag` back to 0
    STORE = 14  # word `tag` from the address $sp + $m0 = register


def op(kind: Opcode, value: Column = 0, register: int = 0, tag: int = 0) -> Any:
    """From the top: 4 bits of kind, 4 of register, 23 of tag and 32 of value."""
    return int(kind) << 59 | register << 55 | tag << 32 | value & 0xFFFFFFFF


def fields(ops: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The kinds, values, registers and tags."""
    return ops >> 59, ops & 0xFFFFFFFF, ops >> 55 & 0xF, ops >> 32 & 0x7FFFFF


def kinds_of(ops: Ints) -> Bytes:
    """The kinds alone, for far less than `fields` costs."""
    top_bytes: Bytes = ops.astype("<i8", copy=False).view(np.uint8)[7::8]
    return top_bytes >> np.uint8(3)


@dataclass(frozen=True)
class TileCode:
    """One tile's program. Code generation infers nothing."""

    ops: Ints
    callees: tuple[str, ...]
    call_nodes: NDArray[np.int32]
    data: tuple[LinkedSegment, ...]  # what its image holds besides code

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield from (f"data: {len(segment.data):,} bytes at {segment.address:#x}" for segment in self.data)
        nodes = iter(self.call_nodes.tolist())
        for kind, value, register, tag in zip(*(column.tolist() for column in fields(self.ops)), strict=True):
            if kind != Opcode.CALL:
                yield _TEXTS[Opcode(kind)].format(m=f"$m{register}", value=value, tag=tag)
            elif (node := next(nodes)) == NO_NODE:
                yield f"  call {self.callees[value]}"
            else:
                yield f"  call {self.callees[value]}, for node {node}"


_TEXTS = {
    Opcode.SET: "  {m} = {value:#x}",
    Opcode.ADVANCE: "  {m} += {value:#x} * i{tag}",
    Opcode.LOAD: "  {m} = [{value:#x}]",
    Opcode.ROW: "  {m} = a row of {tag} words",
    Opcode.TABLE: "  {m} = a table of {tag} words",
    Opcode.PUT: "  control register {tag:#x} = {m}",
    Opcode.LABEL: "L{tag}:",
    Opcode.JUMP: "  go to L{tag}",
    Opcode.UNLESS: "  unless [{value:#x}], go to L{tag}",
    Opcode.SELECT: "  if {m} is {value}, go to L{tag}",
    Opcode.PASS: "  {m} = i{tag} += 1",
    Opcode.UNTIL: "  unless {m} is {value}, go to L{tag}",
    Opcode.LEAVE: "  i{tag} = 0",
    Opcode.STORE: "  [$sp + $m0 + 4 * {tag}] = {m}",
}


@dataclass(frozen=True)
class ChipCode:
    """The programs of all tiles, end to end.

    A tile's operations hold no name and no node's number, so that an edit changes only those of the tiles that must
    do something else. Its callees are numbered in the order in which it first calls them.
    """

    ops: Ints
    op_edges: Ints
    call_nodes: NDArray[np.int32]  # the node that each call is for
    call_edges: Ints
    symbols: tuple[str, ...]
    callees: Ints  # a row for each tile, of numbers in `symbols`, and then -1
    pools: Pools  # each tile's pool of exchange rows, and then each one's pool of other tables
    data: Ints  # a row for each segment, in order of tiles: its tile, address, and first and last byte of `data_bytes`
    data_bytes: bytes
    regions: tuple[tuple[range, ...], ...]  # where code may lie
    region_of: Ints  # by tile

    def __len__(self) -> int:
        return len(self.region_of)

    def __getitem__(self, tile: int) -> TileCode:
        call_nodes = self.call_nodes[self.call_edges[tile] : self.call_edges[tile + 1]]
        return TileCode(self.ops_of(tile), self.callees_of(tile), call_nodes, self.data_of(tile))

    def ops_of(self, tile: int) -> Ints:
        return self.ops[self.op_edges[tile] : self.op_edges[tile + 1]]

    def callees_of(self, tile: int) -> tuple[str, ...]:
        return tuple(self.symbols[number] for number in self.callees[tile].tolist() if number >= 0)

    def data_of(self, tile: int) -> tuple[LinkedSegment, ...]:
        first, last = self.data[:, 0].searchsorted([tile, tile + 1])
        rows = self.data[first:last].tolist()
        return tuple(LinkedSegment(address, self.data_bytes[start:stop]) for _, address, start, stop in rows)

    def __repr__(self) -> str:
        return f"<programs of {len(self)} tiles, of up to {np.diff(self.op_edges).max():,} operations>"


class CodeWriter:
    """Adds to the end of the programs of any tiles.

    Until it finishes, a call holds the numbers of a symbol and a node, and the value of a ROW or a TABLE is its length.
    """

    def __init__(self, tiles: int) -> None:
        self.tiles = tiles
        self.node = NO_NODE  # the one that calls are for
        self._ops: list[tuple[Ints, Ints]] = []  # how many each tile has, and all of them in order of tiles
        self._tables: list[tuple[Ints, Words]] = []  # the same for words
        self._data: list[tuple[int, int, bytes]] = []
        self._symbols: dict[str, int] = {}
        self.labels = 0

    def label(self) -> int:
        self.labels += 1
        return self.labels

    def calling(self, symbol: str) -> int:
        return int(op(Opcode.CALL, self._symbols.setdefault(symbol, len(self._symbols)), tag=self.node + 1))

    def add(self, tiles: Ints, *ops: Column) -> None:
        """Some operations, once for each entry of `tiles`."""
        if len(tiles):
            table = np.empty((len(tiles), len(ops)), np.int64)
            for column, values in enumerate(ops):
                table[:, column] = values
            if (tiles[1:] < tiles[:-1]).any():
                table = table[np.argsort(tiles, kind="stable")]
            self._ops.append((len(ops) * np.bincount(tiles, minlength=self.tiles), table.ravel()))

    def call(self, tiles: Ints, symbol: str, *arguments: Column) -> None:
        self.add(tiles, *setting(arguments), self.calling(symbol))

    def call_kernel(
        self,
        tiles: Ints,
        symbol: str,
        arguments: Sequence[Ints],
        advances: Sequence[Sequence[tuple[int, int]]],
        extents: Sequence[int] = (),
    ) -> None:
        """Each argument has its advances with the loops around. The `extents` of a user's are told to the simulator."""
        ops: list[Column] = []
        # Those that go on the stack pass through the registers first, eight at a time.
        for first in reversed(range(0, len(arguments), REGISTER_ARGUMENTS)):
            batch = range(first, min(first + REGISTER_ARGUMENTS, len(arguments)))
            ops += setting([arguments[at] for at in batch])
            ops += [advance for at in batch for advance in advancing(at - first, advances[at])]
            if first:
                ops.append(op(Opcode.SET, stack_offset(batch[-1]), 0))
                ops += [op(Opcode.STORE, 0, FIRST_ARGUMENT + at - first, batch[-1] - at) for at in batch]
        if extents:
            table = np.array([CALL_TABLE, len(extents), *extents], np.uint32)
            self.add_tables(len(table) * np.bincount(tiles), np.tile(table, len(tiles)))
            ops.append(op(Opcode.TABLE, len(table), HINT_REGISTER))
        self.add(tiles, *ops, self.calling(symbol))

    def add_each(self, counts: Ints, ops: Ints) -> None:
        """So many operations for each tile from the first on."""
        self._ops.append((self._for_all(counts), ops))

    def add_tables(self, counts: Ints, words: Words) -> None:
        """So many words for each tile, which its next ROW and TABLE operations take in turn."""
        self._tables.append((self._for_all(counts), words))

    def _for_all(self, counts: Ints) -> Ints:
        return np.append(counts, np.zeros(self.tiles - len(counts), np.int64))

    def add_data(self, tile: int, address: int, data: bytes) -> None:
        self._data.append((tile, address, data))

    def finish(self, regions: Sequence[tuple[range, ...]]) -> ChipCode:
        """`regions` are where each tile's code may lie."""
        ops, op_edges = self._ops_by_tile()
        kinds = kinds_of(ops)
        pools = self._pool_tables(ops, kinds, op_edges)
        calls = np.flatnonzero(kinds == Opcode.CALL.value)
        call_edges = ints(calls.searchsorted(op_edges))
        _, symbols, _, tags = fields(ops[calls])
        callees, numbers = _number_callees(symbols, call_edges, len(self._symbols))
        ops[calls] = op(Opcode.CALL, numbers)

        self._data.sort()
        distinct = {own: number for number, own in enumerate(dict.fromkeys(regions))}
        return ChipCode(
            ops,
            op_edges,
            (tags - 1).astype(np.int32),
            call_edges,
            tuple(self._symbols),
            callees,
            pools,
            _segments(self._data),
            b"".join(data for _, _, data in self._data),
            tuple(distinct),
            ints([distinct[own] for own in regions]),
        )

    def _ops_by_tile(self) -> tuple[Ints, Ints]:
        """All of one tile's operations and then all of the next one's, and where each tile's start."""
        edges = bounds(sum((counts for counts, _ in self._ops), np.zeros(self.tiles, np.int64)))
        merged = np.empty(edges[-1], np.int64)
        cursors = edges[:-1].copy()
        for counts, ops in self._ops:
            cursors += counts
            merged[np.repeat(cursors - np.cumsum(counts), counts) + np.arange(len(ops))] = ops
        return merged, edges

    def _pool_tables(self, ops: Ints, kinds: Bytes, op_edges: Ints) -> Pools:
        """The operations that name a table get its offset and its length."""
        users = np.flatnonzero((kinds == Opcode.ROW.value) | (kinds == Opcode.TABLE.value))
        lengths = ops[users] & 0xFFFFFFFF
        tiles = np.repeat(np.arange(self.tiles), np.diff(users.searchsorted(op_edges)))
        words = np.concatenate([np.zeros(0, np.uint32), *(words for _, words in self._tables)])
        pool_numbers = np.where(kinds[users] == Opcode.TABLE.value, self.tiles + tiles, tiles)
        pools, offsets = pool_tables(words, self._table_starts(lengths), lengths, pool_numbers, 2 * self.tiles)
        ops[users] += (lengths << 32) - lengths + offsets
        return pools

    def _table_starts(self, lengths: Ints) -> Ints:
        """Where tables start among the words as they were added, given their lengths in order of tiles."""
        counts = ints([counts for counts, _ in self._tables]).reshape(-1, self.tiles)  # by addition and tile
        as_added = bounds(counts.ravel())[:-1].reshape(counts.shape).T.ravel()
        by_tile = bounds(counts.T.ravel())
        starts = bounds(lengths)[:-1]
        piece = by_tile[:-1].searchsorted(starts, "right") - 1
        return ints(as_added[piece] + starts - by_tile[piece])


def _segments(data: Sequence[tuple[int, int, bytes]]) -> Ints:
    """`ChipCode.data`, from sorted tiles, addresses and bytes. Adjacent data shares a segment."""
    tiles, addresses, sizes = ints([(tile, address, len(part)) for tile, address, part in data]).reshape(-1, 3).T
    edges = bounds(sizes)
    follows_on = (tiles[1:] == tiles[:-1]) & (addresses[1:] == addresses[:-1] + sizes[:-1])
    firsts = np.delete(np.arange(len(data)), 1 + np.flatnonzero(follows_on))
    edges = np.append(edges[firsts], edges[-1])
    return np.column_stack([tiles[firsts], addresses[firsts], edges[:-1], edges[1:]])


def _number_callees(symbols: Ints, call_edges: Ints, symbol_count: int) -> tuple[Ints, Ints]:
    """Each tile's symbols in the order of their first calls, and for each call the place of its symbol among those."""
    tiles = np.repeat(np.arange(len(call_edges) - 1), np.diff(call_edges))
    never = len(symbols)
    first_calls = np.full((len(call_edges) - 1, symbol_count), never)
    np.minimum.at(first_calls.reshape(-1), tiles * symbol_count + symbols, np.arange(len(symbols)))
    order = first_calls.argsort(axis=1)
    callees = np.where(np.take_along_axis(first_calls, order, axis=1) == never, -1, order)
    return ints(callees), ints(order.argsort(axis=1)[tiles, symbols])


def setting(arguments: Sequence[Column]) -> list[Column]:
    return [op(Opcode.SET, value, register) for register, value in enumerate(arguments, FIRST_ARGUMENT)]


def advancing(argument: int, advance: Sequence[tuple[int, int]]) -> list[Column]:
    return [op(Opcode.ADVANCE, stride, FIRST_ARGUMENT + argument, depth) for depth, stride in advance if stride]


def closing_loop(top: int, depth: int, count: int) -> list[Column]:
    """The end of a counted loop whose body starts at label `top`."""
    counter = FIRST_ARGUMENT
    return [op(Opcode.PASS, 0, counter, depth), op(Opcode.UNTIL, count, counter, top), op(Opcode.LEAVE, tag=depth)]
