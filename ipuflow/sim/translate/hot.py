"""Where the interpreter meets translated code: at a worker's launch, and at the top of its loops."""

from enum import IntEnum

from ipuflow.jit import native
from ipuflow.jit.lift import call_at
from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.cpu import is_code
from ipuflow.sim.core.state import SITES, Context, Core, TileState
from ipuflow.target import memory

SCRAMBLERS = [pow(0x9E3779B1, power, 1 << 32) for power in range(1, 17)]


class Left(IntEnum):
    """How translated code ended."""

    MISMATCH = 0  # it was made from other code, and did nothing
    STEP = 1  # the next instruction is not part of it
    INTERPRET = 2  # something unusual is about to happen, or the worker's turn is nearly over
    EXITED = 3


def site_of(tile: TileState, pc: int) -> int:
    """A hash of the next instructions. It leaves out their addresses, so a kernel has the same on every tile."""
    words = Vector.load(tile.memory, pc - memory.BASE, WORD, len(SCRAMBLERS))
    total: int = ((words >> 20) * Vector.constant(WORD, SCRAMBLERS)).total()
    return total >> 20 & SITES - 1


@native
def run_translated(tile: TileState, number: int, core: Core, site: int, until: int) -> int:
    translations = core.translations[0]
    index = translations.first[site]
    while index:
        entry = translations.entries[index]
        left = call_at(entry.address, tile, tile.contexts[number], tile.memory, number, until)
        if left != Left.MISMATCH:
            return left
        index = entry.next
    return Left.MISMATCH


def may_translate(tile: TileState, context: Context, core: Core) -> bool:
    return (core.translations[0].warm != 0) & (tile.trace_room | tile.is_strict == 0) & is_code(context.pc)
