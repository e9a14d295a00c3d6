"""Changing the addresses in rows that have been scheduled, so that moving a buffer needs no new schedule."""

from collections.abc import Iterable

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div
from ipuflow.exchange.rows import Rows
from ipuflow.jit import I32, I64, U32, Array, Record, compiled, native, pointer_to, record
from ipuflow.target import fabric
from ipuflow.target.isa.forms import Form, Operand, form

GRANULE = 32  # bytes that move together

_SEND = form("send")
_DOUBLE = form("sendpicp")
_DELAY_THEN_PIC = form("delaypic")
_PIC_THEN_SEND = form("sendpic")


def _operand(instruction: Form, name: str) -> Operand:
    return next(operand for operand in instruction.operands if operand.name == name)


# A `sendpicp` has the first two where a `send` has them. Its payload and a `sendpic` have the third where it is here.
_ADDRESS = _operand(_SEND, "address")
_SCTL = _operand(_SEND, "sctl")
_POINTER = _operand(_DELAY_THEN_PIC, "value")
_GRANULES = 8 * len(_ADDRESS.values) // GRANULE  # all that the bits of any word could name


def _pointer_write(instruction: Form, selector: int) -> tuple[int, int]:
    """A mask and its match, for the words of an instruction that write the incoming pointer."""
    field = _operand(instruction, "selector")
    return instruction.mask | field.pack(-1), instruction.match | field.pack(selector)


_DELAYED_MASK, _DELAYED_MATCH = _pointer_write(_DELAY_THEN_PIC, 0)
_SENDING_MASK, _SENDING_MATCH = _pointer_write(_PIC_THEN_SEND, 2)


def relocate_rows(rows: Rows, moves: Iterable[tuple[range, int]], outgoing_bases: Ints) -> None:
    """Move each range of addresses by a distance, and count each tile's sends from its base. The words are changed.

    Ranges start at multiples of `GRANULE`. Distances and bases are multiples of 8, so that 64-bit items stay aligned.
    The timing still holds only if no tile comes to send from a memory element that it receives in.
    """
    if not len(rows.words):
        return
    distances = np.zeros(_GRANULES, np.int32)
    for addresses, distance in moves:
        distances[addresses.start // GRANULE : ceil_div(addresses.stop, GRANULE)] = distance
    job = _Relocation(
        pointer_to(rows.words), pointer_to(rows.edges.copy()), pointer_to(distances), pointer_to(outgoing_bases.copy())
    )
    compiled(_relocate)(job, len(rows.events))


@record
class _Relocation(Record):
    words: Array[U32]
    edges: Array[I64]
    distances: Array[I32]  # by granule
    bases: Array[I64]  # by tile


@native
def _relocate(job: _Relocation, tiles: int) -> None:
    for tile in range(tiles):
        place = job.edges[tile]
        while place < job.edges[tile + 1]:
            word = job.words[place]
            # Both are worked out for every word, since the processor could not predict a branch.
            as_send = _with_moved_source(job, word, tile)
            as_pointer = _with_moved_pointer(job, word)
            if word & _DOUBLE.mask == _DOUBLE.match:
                job.words[place] = as_send if _SCTL.unpack(word) else word  # with no direction, it sends nothing
                place += 1
                job.words[place] = _with_moved_pointer(job, job.words[place])
            else:
                is_pointer = (word & _DELAYED_MASK == _DELAYED_MATCH) | (word & _SENDING_MASK == _SENDING_MATCH)
                changed = as_pointer if is_pointer else word
                job.words[place] = as_send if word & _SEND.mask == _SEND.match else changed
            place += 1


@native
def _with_moved_source(job: _Relocation, word: int, tile: int) -> int:
    shift = 3 if _SCTL.unpack(word) & fabric.WIDE else 2  # the address counts items
    address = _ADDRESS.unpack(word) << shift
    moved = address + job.distances[address // GRANULE] - job.bases[tile]
    return word & ~_ADDRESS.pack(-1) | _ADDRESS.pack(moved >> shift)


def _with_moved_pointer(job: _Relocation, word: int) -> int:
    address = _POINTER.unpack(word) << 2
    return word & ~_POINTER.pack(-1) | _POINTER.pack(address + job.distances[address // GRANULE] >> 2)
