"""Waiting for a card, and stepping it from one barrier to the next."""

import mmap
from collections.abc import Callable

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.driver.card import MARK_MASK, Card, Register

_AWAITED = {
    Register.AUTOLOAD_CSR: "the bootloader was not copied to the tiles",
    Register.BOOT_MARK: "the bootloader did not take its frames",
    Register.HOST_MARK: "the program did not reach its next host barrier",
}


def host_buffer(size: int) -> Bytes:
    """Zeroed memory that starts on a page boundary, as a card needs it."""
    return np.frombuffer(mmap.mmap(-1, size), dtype=np.uint8)


def poll(card: Card, is_done: Callable[[], object], seconds: float) -> bool:
    """Returns False if that many seconds of the card's time pass first."""
    deadline = card.clock() + seconds
    while True:
        is_late = card.clock() >= deadline  # before the look, so that a host that was held up still gets one
        if is_done():
            return True
        if is_late:
            return False
        card.pause(deadline)


def wait(card: Card, register: Register, mask: int = MARK_MASK, seconds: float = 0) -> None:
    """Poll until some bits are clear. `seconds` is how long the tiles may compute meanwhile."""
    if not poll(card, lambda: not card.read32(register) & mask, card.patience + seconds):
        raise card.timeout(f"timeout: {_AWAITED[register]} within {card.patience + seconds:.3g} s of the card's time")


def set_mark(card: Card, register: Register, mark: int) -> None:
    card.write32(register, mark)
    card.read32(register)  # flushes the write


def step(card: Card, register: Register, seconds: float = 0) -> None:
    set_mark(card, register, 1)
    wait(card, register, seconds=seconds)
