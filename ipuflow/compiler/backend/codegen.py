"""From each tile's program to its supervisor code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes, Ints, Words, bounds, joined, split
from ipuflow.base.items import cached_batches
from ipuflow.compiler.backend.tile_code import ChipCode, Opcode, fields, kinds_of
from ipuflow.compiler.memory.runtime import MAIN, StateWord
from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import LINK

SECTIONS = (MAIN, "exchange_rows", "host_rows")

_SP = 11
_ZERO = 15

_SET = form("setzi", "m u")
_SET_HIGH = form("or", "m m hi")
_PUT = form("put")
_LOAD = form("ld32", "m m m u")
_STORE = form("st32", "m m m u")
_ADD = form("add", "m m m")
_ADD_NUMBER = form("add", "m m s")
_SUBTRACT = form("sub", "m m m")
_MULTIPLY = form("mul", "m m m")
_EQUALS = form("cmpeq", "m m u")
_CALL = form("call")
_JUMP = form("bri")
_IF_ZERO = form("brz")
_IF_NOT_ZERO = form("brnz")


# An address in a word counts from the start of its target. Targets are the sections, and then the tile's callees.
INSTRUCTION = np.dtype([("word", "<u4"), ("target", "<i2")])
NO_TARGET = -1


@dataclass(frozen=True)
class TileObject:
    """A tile's supervisor code."""

    instructions: AnyArray  # of dtype `INSTRUCTION`

    def __repr__(self) -> str:
        references = np.count_nonzero(self.instructions["target"] != NO_TARGET)
        return f"<a tile's code: {4 * len(self.instructions):,} bytes, with {references:,} addresses to be linked>"


@dataclass(frozen=True)
class ChipObjects:
    """The objects of all tiles, end to end."""

    data: Bytes
    edges: Ints  # in instructions

    @property
    def instructions(self) -> AnyArray:
        return self.data.view(INSTRUCTION)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, tile: int) -> TileObject:
        return TileObject(self.instructions[self.edges[tile] : self.edges[tile + 1]])


class _Optional(NamedTuple):
    """An instruction that only some operations of a kind need."""

    word: Any
    is_needed: Any


def _set(register: Any, value: Any) -> list[Any]:
    return [_SET.encode(register, value), _Optional(_SET_HIGH.encode(register, register, value), value >> 20 > 0)]


def _load(register: Any, word: Any) -> Any:
    return _LOAD.encode(register, _SP, _ZERO, word)


def _store(register: Any, word: Any) -> Any:
    return _STORE.encode(register, _SP, _ZERO, word)


# The instructions for an operation's value, register and tag. $m0 and $m1 are free. An address goes in the last one.
_INSTRUCTIONS: dict[Opcode, Callable[[Any, Any, Any], list[Any]]] = {
    Opcode.SET: lambda value, register, _: _set(register, value),
    Opcode.ADVANCE: lambda value, register, depth: [
        _load(0, StateWord.COUNTERS + depth),
        *_set(1, value),
        _MULTIPLY.encode(0, 0, 1),
        _ADD.encode(register, register, 0),
    ],
    Opcode.LOAD: lambda address, register, _: [_SET.encode(0, address), _LOAD.encode(register, 0, _ZERO, 0)],
    Opcode.ROW: lambda offset, register, _: [_SET.encode(register, offset)],
    Opcode.TABLE: lambda offset, register, _: [_SET.encode(register, offset)],
    Opcode.CALL: lambda *_: [_CALL.encode(LINK, 0)],
    Opcode.PUT: lambda _, register, csr: [_PUT.encode(csr, register)],
    Opcode.LABEL: lambda *_: [],
    Opcode.JUMP: lambda *_: [_JUMP.encode(0)],
    Opcode.UNLESS: lambda address, *_: [_SET.encode(0, address), _LOAD.encode(0, 0, _ZERO, 0), _IF_ZERO.encode(0, 0)],
    Opcode.SELECT: lambda value, register, _: [_EQUALS.encode(0, register, value), _IF_NOT_ZERO.encode(0, 0)],
    Opcode.PASS: lambda _, register, depth: [
        _load(register, StateWord.COUNTERS + depth),
        _ADD_NUMBER.encode(register, register, 1),
        _store(register, StateWord.COUNTERS + depth),
    ],
    Opcode.UNTIL: lambda value, register, _: [
        *_set(0, value),
        _SUBTRACT.encode(0, 0, register),
        _IF_NOT_ZERO.encode(0, 0),
    ],
    Opcode.STORE: lambda _, register, word: [_STORE.encode(register, _SP, 0, word)],
    Opcode.LEAVE: lambda _, __, depth: [_store(_ZERO, StateWord.COUNTERS + depth)],
}

# By kind, the section that an operation's address is in. That of a call is found from its value.
_TARGETS = dict.fromkeys([Opcode.JUMP, Opcode.UNLESS, Opcode.SELECT, Opcode.UNTIL], 0) | {
    Opcode.ROW: 1,
    Opcode.TABLE: 2,
}


def generate_all(code: ChipCode) -> ChipObjects:
    """The last program is for the tiles that only fill up the card, and is not counted as a tile's."""
    *programs, spare = ((ops,) for ops in split(code.ops, code.op_edges))
    objects = [*generate.map(programs), *generate.make([spare])]
    data, edges = joined(objects)
    return ChipObjects(data, edges // INSTRUCTION.itemsize)


@cached_batches("tile objects")
def generate(programs: Sequence[tuple[memoryview]]) -> list[memoryview]:
    """From each tile's operations to its instructions."""
    data, edges = joined([ops for (ops,) in programs])
    ops = data.view(np.int64)
    op_edges = edges // ops.itemsize
    kinds = kinds_of(ops)
    places = {Opcode(kind): np.flatnonzero(kinds == kind) for kind in np.flatnonzero(np.bincount(kinds)).tolist()}
    words, starts = _words(ops, places)

    instructions = np.empty(len(words), INSTRUCTION)
    instructions["word"] = words
    instructions["target"] = NO_TARGET
    labels = _labels(ops, places[Opcode.LABEL], op_edges, starts)
    for kind, own in places.items():
        last = starts[own + 1] - 1
        if kind == Opcode.CALL:
            instructions["target"][last] = len(SECTIONS) + (ops[own] & 0xFFFFFFFF)
        elif kind in _TARGETS:
            instructions["target"][last] = _TARGETS[kind]
        if _TARGETS.get(kind) == 0:
            *_, tags = fields(ops[own])
            instructions["word"][last] = words[last] + labels[op_edges.searchsorted(own, "right") - 1, tags]
    return split(instructions, starts[op_edges])


def _words(ops: Ints, places: dict[Opcode, Ints]) -> tuple[Words, Ints]:
    """The instructions' words, and where those of each operation start. `places` has the operations of each kind."""
    encoded = {kind: _INSTRUCTIONS[kind](*fields(ops[own])[1:]) for kind, own in places.items()}
    counts = np.zeros(len(ops), np.int64)
    for kind, own in places.items():
        counts[own] = sum(part.is_needed if isinstance(part, _Optional) else 1 for part in encoded[kind])
    starts = bounds(counts)
    words = np.empty(starts[-1], np.uint32)
    for kind, own in places.items():
        cursors = starts[own]
        for part in encoded[kind]:
            if isinstance(part, _Optional):
                words[cursors[part.is_needed]] = part.word[part.is_needed]
                cursors += part.is_needed
            else:
                words[cursors] = part
                cursors += 1
    return words, starts


def _labels(ops: Ints, places: Ints, op_edges: Ints, starts: Ints) -> Ints:
    """By tile and label, the number of the tile's instruction that it stands before."""
    *_, tags = fields(ops[places])
    tiles = op_edges.searchsorted(places, "right") - 1
    labels = np.zeros((len(op_edges) - 1, tags.max() + 1), np.int64)
    labels[tiles, tags] = starts[places] - starts[op_edges[tiles]]
    return labels
