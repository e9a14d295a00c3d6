"""A row of weight loads, which is most of what the supervisor does in a matrix product, as one copying loop."""

from ipuflow.jit import native
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.cpu import has_traffic, peek
from ipuflow.sim.core.state import TileState
from ipuflow.sim.core.weights import note_changed_weights
from ipuflow.target import memory
from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import SupervisorCsr

_NARROW = form("ld64putcs").encode(0)
_WIDE = form("ld128putcs").encode(0)
_INDEX = 63  # the bits of a valid operand
_EVEN_INDEX = 62


def is_weight_load(word: int) -> int:
    return (word & ~_INDEX == _NARROW) | (word & ~_EVEN_INDEX == _WIDE)


@native
def load_weights(tile: TileState, pc: int, cycles: int) -> int:
    """Do the loads from `pc` on, for up to so many cycles. Returns how many it did, which take one cycle each.

    It stops before a load that would fault or wait, and leaves that to the interpreter.
    """
    data = tile.memory
    address = tile.csr[SupervisorCsr.CCCSLOAD]
    most = min(cycles, memory.INTERLEAVED - pc >> 2, memory.END - address >> 4)
    if has_traffic(tile) or address < memory.BASE or address & 7:
        return 0
    loads = 0
    while loads < most and address >= memory.INTERLEAVED and not address & 15:
        word = peek(tile, pc + 4 * loads)
        if word & ~_EVEN_INDEX != _WIDE:
            break
        Vector.load(data, address - memory.BASE, WORD, 4).store(tile.raw_weights, word & _INDEX)
        address += 16
        loads += 1
    while loads < most:
        word = peek(tile, pc + 4 * loads)
        if word & ~_INDEX != _NARROW:
            break
        Vector.load(data, address - memory.BASE, WORD, 2).store(tile.raw_weights, word & _INDEX)
        address += 8
        loads += 1
    if loads:
        tile.csr[SupervisorCsr.CCCSLOAD] = address
        note_changed_weights(tile)
    return loads
