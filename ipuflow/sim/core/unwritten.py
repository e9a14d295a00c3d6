"""Noticing reads of memory that nothing has written. Real memory just gives whatever it holds."""

from ipuflow.jit import native
from ipuflow.sim.core.state import MOST_SUSPECTS, TileState
from ipuflow.target import memory


@native
def note_write(tile: TileState, address: int, size: int) -> None:
    for word in range(address - memory.BASE >> 2, address + size + 3 - memory.BASE >> 2):
        tile.written[word] = True


@native
def note_read(tile: TileState, address: int, size: int, context: int, pc: int) -> None:
    for word in range(address - memory.BASE >> 2, address + size + 3 - memory.BASE >> 2):
        if not tile.written[word]:
            _suspect(tile, max(address, memory.BASE + 4 * word), context, pc)
            return


@native
def _suspect(tile: TileState, address: int, context: int, pc: int) -> None:
    """Keep the first such read of each instruction."""
    for index in range(tile.suspect_count):
        if tile.suspects[index].pc == pc:
            return
    if tile.suspect_count < MOST_SUSPECTS:
        suspect = tile.suspects[tile.suspect_count]
        suspect.pc = pc
        suspect.context = context
        suspect.address = address
        tile.suspect_count += 1
