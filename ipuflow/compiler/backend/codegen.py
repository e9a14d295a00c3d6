"""From one tile's program to its supervisor code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, bounds
from ipuflow.base.items import cached_items
from ipuflow.compiler.backend.tile_code import ChipCode, Opcode, fields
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


class TileObject(NamedTuple):
    """A tile's supervisor code. Its tables of words are bytes, which the cache stores faster than small arrays."""

    main: bytes  # each address counts from the start of its target. Targets are the sections, and then the callees
    references: bytes  # a row for each: the instruction's index, its target, and how far the address is shifted down
    call_ends: bytes  # the offset in `main` after each call

    def __repr__(self) -> str:
        return f"<a tile's code: {len(self.main):,} bytes, with {len(self.references) // 12:,} addresses to be linked>"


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
        _load(0, StateWord.LATER_PASSES),
        _ADD_NUMBER.encode(register, register, 1),
        _ADD_NUMBER.encode(0, 0, 1),
        _store(register, StateWord.COUNTERS + depth),
        _store(0, StateWord.LATER_PASSES),
    ],
    Opcode.UNTIL: lambda value, register, _: [
        *_set(0, value),
        _SUBTRACT.encode(0, 0, register),
        _IF_NOT_ZERO.encode(0, 0),
    ],
    Opcode.LEAVE: lambda _, __, depth: [
        _load(0, StateWord.LATER_PASSES),
        _load(1, StateWord.COUNTERS + depth),
        _SUBTRACT.encode(0, 0, 1),
        _store(0, StateWord.LATER_PASSES),
        _store(_ZERO, StateWord.COUNTERS + depth),
    ],
}
_MOST_INSTRUCTIONS = 6

# By kind, the section that an operation's address is in, or -1. That of a call is found from its value.
_TARGETS = np.full(len(Opcode), -1)
_TARGETS[[Opcode.JUMP, Opcode.UNLESS, Opcode.SELECT, Opcode.UNTIL]] = 0
_TARGETS[[Opcode.ROW, Opcode.TABLE, Opcode.CALL]] = 1, 2, len(SECTIONS)


def generate_all(code: ChipCode) -> tuple[TileObject, ...]:
    """The last program is for the tiles that only fill up the card, and is not counted as a tile's."""
    *programs, spare = (code.ops_of(tile).tobytes() for tile in range(len(code)))
    return *generate.map((program,) for program in programs), generate.function(spare)


@cached_items("tile objects")
def generate(ops: bytes) -> TileObject:
    kinds, values, registers, tags = fields(np.frombuffer(ops, np.int64))
    code, edges = _instructions(kinds, values, registers, tags)
    last = edges[1:] - 1  # each operation's last instruction, which is the one that may hold an address
    targets = _TARGETS[kinds]

    is_label = kinds == Opcode.LABEL
    is_jump = targets == 0
    labels = np.zeros(tags[is_label].max() + 1, np.int64)
    labels[tags[is_label]] = edges[:-1][is_label]
    code[last[is_jump]] += labels[tags[is_jump]]
    is_call = kinds == Opcode.CALL
    targets[is_call] += values[is_call]
    shifts = np.where(is_jump | is_call, 2, 0)  # those count words
    references = np.column_stack([last, targets, shifts])[targets >= 0]
    return TileObject(*(table.astype("<u4").tobytes() for table in (code, references, 4 * edges[1:][is_call])))


def _instructions(kinds: Ints, values: Ints, registers: Ints, tags: Ints) -> tuple[Ints, Ints]:
    """The words, and where those of each operation start."""
    words = np.zeros((len(kinds), _MOST_INSTRUCTIONS), np.int64)
    is_kept = np.zeros(words.shape, bool)
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        rows = np.flatnonzero(kinds == kind)
        for column, encoded in enumerate(_INSTRUCTIONS[Opcode(kind)](values[rows], registers[rows], tags[rows])):
            instruction = encoded if isinstance(encoded, _Optional) else _Optional(encoded, is_needed=True)
            words[rows, column] = instruction.word
            is_kept[rows, column] = instruction.is_needed
    return words[is_kept], bounds(is_kept.sum(axis=1))
