"""The end of a program. A supervisor has no halt instruction: it branches to address 0, and so faults."""

from collections.abc import Iterable

from ipuflow.driver.card import MARK_MASK, Card, ContextState, Event, Register
from ipuflow.driver.debug import Debugger
from ipuflow.driver.marks import poll, set_mark
from ipuflow.target.isa.forms import form_of
from ipuflow.target.isa.registers import ZERO

_ENDED = [ContextState.FAULTED, *[ContextState.WAITING] * 6]


def has_halted(tile: Debugger) -> bool:
    """A supervisor that only waits at a barrier has not, and nor has one that met any other fault."""
    if tile._states() != _ENDED:
        return False
    pc, event = tile._where(0)
    if event != Event.INVALID_PC or not (branch := form_of(word := tile._word(pc))):
        return False
    target = branch.decode(word).get("target")
    if branch.mnemonic == "br" and target is not None:
        return target == ZERO or tile._get(0, target) == 0
    return target == 0


def has_crashed(tile: Debugger) -> bool:
    return max(tile._states()) >= ContextState.STOPPED and not has_halted(tile)


def await_end(card: Card, tiles: Iterable[int], seconds: float) -> bool:
    """Whether each tile's supervisor faults, in one way or another, and its workers go idle, within that time."""
    left = [Debugger(card, tile) for tile in tiles]

    def have_ended() -> bool:
        while left and left[-1]._states() == _ENDED:
            left.pop()
        return not left

    return poll(card, have_ended, seconds)


def step_or_halt(card: Card, seconds: float) -> None:
    """The last step of a chip that is one barrier ahead. A program that ends has no barrier left to be held at."""
    set_mark(card, Register.HOST_MARK, 1)
    first = Debugger(card, 0)
    allowed = card.patience + seconds
    if not poll(card, lambda: not card.read32(Register.HOST_MARK) & MARK_MASK or has_halted(first), allowed):
        raise card.timeout(f"timeout: the program neither reached a host barrier nor halted within {allowed:.3g} s")
