"""The tile debug interface: the state of a context, and memory through instructions injected into a worker."""

from ipuflow.driver.card import DEBUG_BUSY, DEBUG_FAILED, Card, CardError, ContextState, Debug, debug_register
from ipuflow.isa.forms import form
from ipuflow.isa.registers import ZERO, WorkerCsr
from ipuflow.target import memory

# A supervisor that waits at a sync cannot be injected, but an idle worker always can.
_FIRST_WORKER = 1


def context_state(card: Card, tile: int, context: int) -> ContextState:
    return ContextState(card.read32(debug_register(tile, Debug.CONTEXTS)) >> 2 * context & 3)


def read_word(card: Card, tile: int, address: int) -> int:
    """The tile's first worker must be idle. Its registers are left as they were."""
    if address % 4 or not memory.BASE <= address < memory.END:
        raise CardError(f"{address:#x} is not the address of a word in {memory.BASE:#x}..{memory.END:#x}")
    saved = _get_m0(card, tile)
    _set_m0(card, tile, address)
    _inject(card, tile, form("ld32", "m m m u").encode(0, 0, ZERO, 0))
    word = _get_m0(card, tile)
    _set_m0(card, tile, saved)
    return word


def _get_m0(card: Card, tile: int) -> int:
    _inject(card, tile, form("put").encode(WorkerCsr.DBG_DATA, 0))
    return card.read32(debug_register(tile, Debug.DATA))


def _set_m0(card: Card, tile: int, value: int) -> None:
    card.write32(debug_register(tile, Debug.DATA), value)
    _inject(card, tile, form("get").encode(0, WorkerCsr.DBG_DATA))


def _inject(card: Card, tile: int, word: int) -> None:
    for register, value in ((Debug.CLEAR, 6), (Debug.OWNER, _FIRST_WORKER), (Debug.EXECUTE, word)):
        card.write32(debug_register(tile, register), value)
    deadline = card.clock() + card.patience
    while (status := card.read32(debug_register(tile, Debug.STATUS))) & DEBUG_BUSY and card.clock() < deadline:
        pass
    if status & (DEBUG_BUSY | DEBUG_FAILED):
        raise CardError(f"the memory of physical tile {tile} cannot be read while its first worker is running")
