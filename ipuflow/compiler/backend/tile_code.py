"""Each tile's program as a flat list of operations, with every address and row resolved.

A build has millions of operations, so each is one packed integer, and they are written for many tiles at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, Words, bounds, ints
from ipuflow.elf.link import LinkedSegment

FIRST_ARGUMENT = 2

Column: TypeAlias = int | Ints  # one value for all, or one for each


class Opcode(IntEnum):
    """Each has a register, a tag and a value, of which it uses what its comment names."""

    SET = 0  # register = value
    ADVANCE = 1  # register += value * the counter of loop `tag`
    LOAD = 2  # register = the word at address `value`
    ROW = 3  # register = the address of a copy of the next `value` words of the tile's tables, as an exchange row
    TABLE = 4  # the same, for a host row or a list of runs
    CALL = 5  # call symbol number `value`, for node `tag` - 1
    PUT = 6  # control register `tag` = register
    LABEL = 7  # this is label `tag`
    JUMP = 8  # go to label `tag`
    UNLESS = 9  # go to label `tag` if the word at address `value` is 0
    SELECT = 10  # go to label `tag` if the register equals `value`
    PASS = 11  # add 1 to the counter of loop `tag`, and put it in the register
    UNTIL = 12  # go to label `tag` unless the register equals `value`
    LEAVE = 13  # set the counter of loop `tag` back to 0


def op(kind: Opcode, value: Column = 0, register: int = 0, tag: int = 0) -> Any:
    """From the top: 4 bits of kind, 4 of register, 23 of tag and 32 of value."""
    return int(kind) << 59 | register << 55 | tag << 32 | value & 0xFFFFFFFF


def fields(ops: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The kinds, values, registers and tags."""
    return ops >> 59, ops & 0xFFFFFFFF, ops >> 55 & 0xF, ops >> 32 & 0x7FFFFF


@dataclass(frozen=True)
class TileCode:
    """One tile's program. Code generation infers nothing."""

    ops: Ints
    tables: Words
    symbols: tuple[str, ...]
    data: tuple[LinkedSegment, ...]  # what its image holds besides code
    code_regions: tuple[range, ...]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield from (f"data: {len(segment.data):,} bytes at {segment.address:#x}" for segment in self.data)
        for kind, value, register, tag in zip(*(column.tolist() for column in fields(self.ops)), strict=True):
            symbol = self.symbols[value] if kind == Opcode.CALL else ""
            node = f", for node {tag - 1}" if tag else ""
            yield _TEXTS[Opcode(kind)].format(m=f"$m{register}", value=value, tag=tag, symbol=symbol, node=node)


_TEXTS = {
    Opcode.SET: "  {m} = {value:#x}",
    Opcode.ADVANCE: "  {m} += {value:#x} * i{tag}",
    Opcode.LOAD: "  {m} = [{value:#x}]",
    Opcode.ROW: "  {m} = a row of {value} words",
    Opcode.TABLE: "  {m} = a table of {value} words",
    Opcode.CALL: "  call {symbol}{node}",
    Opcode.PUT: "  control register {tag:#x} = {m}",
    Opcode.LABEL: "L{tag}:",
    Opcode.JUMP: "  go to L{tag}",
    Opcode.UNLESS: "  unless [{value:#x}], go to L{tag}",
    Opcode.SELECT: "  if {m} is {value}, go to L{tag}",
    Opcode.PASS: "  {m} = i{tag} += 1",
    Opcode.UNTIL: "  unless {m} is {value}, go to L{tag}",
    Opcode.LEAVE: "  i{tag} = 0",
}


@dataclass(frozen=True)
class ChipCode:
    """The programs of all tiles, end to end."""

    ops: Ints
    op_edges: Ints
    tables: Words
    table_edges: Ints
    symbols: tuple[str, ...]
    data: Ints  # a row for each segment, in order of tiles: its tile, address, and first and last byte of `data_bytes`
    data_bytes: bytes
    regions: tuple[tuple[range, ...], ...]
    region_of: Ints  # by tile

    def __len__(self) -> int:
        return len(self.region_of)

    def __getitem__(self, tile: int) -> TileCode:
        """It names only what this tile uses, so that a change to another tile leaves it as it is."""
        ops = self.ops[self.op_edges[tile] : self.op_edges[tile + 1]].copy()
        calls = np.flatnonzero(ops >> 59 == Opcode.CALL)
        called = ops[calls] & 0xFFFFFFFF
        used = np.flatnonzero(np.bincount(called))
        ops[calls] += np.searchsorted(used, called) - called
        first, last = np.searchsorted(self.data[:, 0], [tile, tile + 1])
        return TileCode(
            ops,
            self.tables[self.table_edges[tile] : self.table_edges[tile + 1]],
            tuple(self.symbols[number] for number in used.tolist()),
            tuple(
                LinkedSegment(at, self.data_bytes[start:stop]) for _, at, start, stop in self.data[first:last].tolist()
            ),
            self.regions[self.region_of[tile]],
        )

    def __repr__(self) -> str:
        return f"<programs of {len(self)} tiles, of up to {np.diff(self.op_edges).max():,} operations>"


class CodeWriter:
    """Adds to the end of the programs of any tiles."""

    def __init__(self, tiles: int) -> None:
        self.tiles = tiles
        self.node = -1  # the one that calls are for
        self._ops: list[tuple[Ints, AnyArray]] = []  # how many each tile has, and all of them in order of tiles
        self._tables: list[tuple[Ints, AnyArray]] = []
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
            self.add_each(len(ops) * np.bincount(tiles), table.ravel())

    def call(self, tiles: Ints, symbol: str, *arguments: Column) -> None:
        self.add(tiles, *setting(arguments), self.calling(symbol))

    def add_each(self, counts: Ints, ops: Ints) -> None:
        """So many operations for each tile from the first on."""
        self._ops.append((self._for_all(counts), ops))

    def add_tables(self, counts: Ints, words: Words) -> None:
        """What the next ROW or TABLE operation of each tile takes."""
        self._tables.append((self._for_all(counts), words))

    def _for_all(self, counts: Ints) -> Ints:
        return np.append(counts, np.zeros(self.tiles - len(counts), np.int64))

    def add_data(self, tile: int, address: int, data: bytes) -> None:
        self._data.append((tile, address, data))

    def finish(self, regions: Sequence[tuple[range, ...]]) -> ChipCode:
        """`regions` are where each tile's code may lie."""
        ops, op_edges = self._by_tile(self._ops, np.int64)
        tables, table_edges = self._by_tile(self._tables, "<u4")
        names = sorted(self._symbols)
        renumbered = np.argsort([self._symbols[name] for name in names])
        calls = np.flatnonzero(ops >> 59 == Opcode.CALL)
        ops[calls] += (renumbered - np.arange(len(names)))[ops[calls] & 0xFFFFFFFF]

        self._data.sort()
        edges = bounds(ints([len(data) for _, _, data in self._data]))
        places = ints([(tile, address) for tile, address, _ in self._data]).reshape(-1, 2)
        distinct = {own: number for number, own in enumerate(dict.fromkeys(regions))}
        return ChipCode(
            ops,
            op_edges,
            tables,
            table_edges,
            tuple(names),
            np.column_stack([places, edges[:-1], edges[1:]]),
            b"".join(data for _, _, data in self._data),
            tuple(distinct),
            ints([distinct[own] for own in regions]),
        )

    def _by_tile(self, chunks: list[tuple[Ints, AnyArray]], dtype: Any) -> tuple[AnyArray, Ints]:
        """All of one tile's values and then all of the next one's, and where each tile's start."""
        edges = bounds(sum((counts for counts, _ in chunks), np.zeros(self.tiles, np.int64)))
        merged = np.empty(edges[-1], dtype)
        cursors = edges[:-1].copy()
        for counts, values in chunks:
            cursors += counts
            merged[np.repeat(cursors - np.cumsum(counts), counts) + np.arange(len(values))] = values
        return merged, edges


def setting(arguments: Sequence[Column]) -> list[Column]:
    return [op(Opcode.SET, value, register) for register, value in enumerate(arguments, FIRST_ARGUMENT)]


def advancing(argument: int, advance: Sequence[tuple[int, int]]) -> list[Column]:
    return [op(Opcode.ADVANCE, stride, FIRST_ARGUMENT + argument, depth) for depth, stride in advance if stride]


def closing_loop(top: int, depth: int, count: int) -> list[Column]:
    """The end of a counted loop whose body starts at label `top`."""
    counter = FIRST_ARGUMENT
    return [op(Opcode.PASS, 0, counter, depth), op(Opcode.UNTIL, count, counter, top), op(Opcode.LEAVE, tag=depth)]
