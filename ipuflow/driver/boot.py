"""From an open card to tiles that hold a program and are about to start it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ipuflow.base.arrays import Bytes, ceil_div
from ipuflow.driver import card as hardware
from ipuflow.driver.card import Card, CardError, Ioctl, Register
from ipuflow.driver.marks import host_buffer, set_mark, step, wait
from ipuflow.formats import frames
from ipuflow.target import chip, fabric, memory
from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import SupervisorCsr, Zone

_MARKS = (Register.BOOT_MARK, Register.HOST_MARK)
_AUTOLOAD_ZONE = 32 << 20
_AUTOLOAD_POINTER = 0x3F
_KIB = 1024


def reset(card: Card) -> None:
    """Attach, and reset the chip. It cannot be loaded twice without this."""
    for request in (Ioctl.ATTACH, Ioctl.SET_ID, Ioctl.STOP_MONITORING):
        card.ioctl(request)
    reply = card.ioctl(Ioctl.MAILBOX, [hardware.RESET_REQUEST, 0, 0, 0, 0])
    if reply[0] >> 16 != hardware.RESET_REQUEST >> 16:
        raise CardError(f"the card's controller answered a reset with {reply[0]:#010x}; power-cycle the card")
    for request in (Ioctl.START_MONITORING, Ioctl.ACCUMULATE_ERRORS, Ioctl.NOTIFY_RESET, Ioctl.SET_SECONDARY_ID):
        card.ioctl(request)


def configure(card: Card, configuration: Iterable[tuple[int, int]]) -> None:
    """Replay a capture of register writes."""
    for offset, value in configuration:
        if offset not in _MARKS:
            card.write32(offset, value)
            card.read32(Register.CCSR)  # without this, loads fail at random
    for mark in _MARKS:
        card.write32(mark, 0)
        if card.read32(mark) & hardware.MARK_MASK:
            raise CardError(f"{mark.name} will not clear after a reset; check the configuration file")


def install_bootloader(card: Card, code: bytes, tiles: int) -> None:
    """Copy the bootloader to every tile, and zero the rest of memory. The tiles then run it."""
    size = ceil_div(len(code), _KIB)
    card.write32(Register.AUTOLOAD_CSR, 0)
    for count, word in enumerate(np.frombuffer(code.ljust(size * _KIB, b"\0"), "<u4").tolist(), 1):
        card.write32(Register.AUTOLOAD_DATA, word)
        if count % 32 == 0:
            card.read32(Register.AUTOLOAD_CSR)
    for start, end, flags in ((0, size, hardware.AUTOLOAD_HAS_DATA), (size, memory.SIZE // _KIB, tiles - 1 << 9)):
        card.write32(Register.AUTOLOAD_TARGET, _AUTOLOAD_ZONE | end << 10 | start)
        card.write32(Register.AUTOLOAD_CSR, flags | hardware.AUTOLOAD_GO | _AUTOLOAD_POINTER)
        wait(card, Register.AUTOLOAD_CSR, hardware.AUTOLOAD_GO)


def attach(card: Card, index: int, buffer: Bytes) -> None:
    card.write32(Register.WINDOW, hardware.WINDOW_ON_TRANSLATION_TABLE)
    card.ioctl(Ioctl.BUFFER_ATTACH, (index, buffer))


@contextmanager
def _transport(card: Card) -> Iterator[Bytes]:
    buffer = host_buffer(frames.TRANSPORT_BYTES)
    attach(card, 0, buffer)
    saved = card.read32(Register.CCSR)
    try:
        for block in hardware.EXCHANGE_BLOCKS:
            card.write32(block, hardware.PARKED)
        card.write32(Register.CCSR, saved & ~hardware.CCSR_OFF_WHILE_LOADING)
        card.read32(Register.CCSR)
        for block, working in list(hardware.EXCHANGE_BLOCKS.items())[:8]:
            card.write32(block, working)
        yield buffer
    finally:
        for block, working in hardware.EXCHANGE_BLOCKS.items():
            card.write32(block, working)
        card.write32(Register.CCSR, saved)
        card.read32(Register.CCSR)
        card.ioctl(Ioctl.BUFFER_DETACH, 0)


def load(card: Card, bootloader: bytes, batches: Sequence[Bytes]) -> None:
    """Send a batch of frames to each row of tiles. They are then held at the bootloader's last barrier."""
    install_bootloader(card, bootloader, chip.ROW * len(batches))
    with _transport(card) as buffer:
        used = 0
        for batch in batches:
            buffer[: len(batch)] = batch
            buffer[len(batch) : used] = 0
            used = len(batch)
            step(card, Register.BOOT_MARK)
        buffer[:] = 0xFF  # which means "start", once each row has read it
        wait(card, Register.BOOT_MARK)
        step(card, Register.BOOT_MARK)
        set_mark(card, Register.BOOT_MARK, len(batches))
        wait(card, Register.BOOT_MARK)


def start(card: Card, held: bool = True) -> None:
    """The application's mark is set first, so that it does not matter how soon the tiles reach their first barrier.

    Unless they are to be `held` there, they pass it, if they have one.
    """
    card.write32(Register.WINDOW, hardware.WINDOW_ON_TRANSLATION_TABLE)
    set_mark(card, Register.HOST_MARK, 1 if held else 2)
    set_mark(card, Register.BOOT_MARK, 1)


def with_idle_rows(batches: Sequence[Bytes]) -> list[Bytes]:
    """A real bootloader serves all the rows. Those that a program lacks get an image that sits out every barrier."""
    sync = form("sync").encode
    excuse = form("sans").encode(0)
    words = [form("setzi", "m u").encode(0, fabric.NEUTRAL), form("put").encode(SupervisorCsr.INCOMING_MUX, 0)]
    words += [sync(Zone.WORKERS), excuse, sync(Zone.CREDIT)]
    words.append(form("bri").encode(memory.LOAD_BASE // 4 + words.index(excuse)))
    row = [np.array(words, "<u4").tobytes()] * chip.ROW
    return [*batches, *(frames.batch(first, row) for first in range(chip.ROW * len(batches), chip.TILES, chip.ROW))]
