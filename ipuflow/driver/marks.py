"""Waiting for a card, and stepping it from one barrier to the next."""

import mmap

import numpy as np

from ipuflow.arrays import Bytes
from ipuflow.driver.card import MARK_MASK, Card, Register


def host_buffer(size: int) -> Bytes:
    """Zeroed memory that starts on a page boundary, as a card needs it."""
    return np.frombuffer(mmap.mmap(-1, size), dtype=np.uint8)


def wait(card: Card, register: Register, mask: int = MARK_MASK, seconds: float = 0) -> None:
    """Poll until some bits are clear. `seconds` is how long the tiles may compute meanwhile."""
    deadline = card.clock() + card.patience + seconds
    while card.read32(register) & mask:
        if card.clock() > deadline:
            raise card.timeout(
                f"timeout: {register.name} did not clear within {card.patience + seconds:.3g} s of the card's time"
            )


def set_mark(card: Card, register: Register, mark: int) -> None:
    card.write32(register, mark)
    card.read32(register)  # flushes the write


def step(card: Card, register: Register, seconds: float = 0) -> None:
    set_mark(card, register, 1)
    wait(card, register, seconds=seconds)
