"""A real card, through Graphcore's kernel module: a device node, its ioctls, and its mapped registers."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import struct
import threading
import time

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.base.errors import Error
from ipuflow.driver.card import Argument, CardError, Ioctl
from ipuflow.driver.survey import survey
from ipuflow.target import chip

SIGNALS = range(44, 50)  # which the module sends to the attached process, and which would kill it

_ATTACHMENT = struct.Struct("<IIQ")
_MAILBOX = struct.Struct("<QQ")
_MAILBOX_WORDS = 5
_BUSY_SECONDS = 2e-3  # most steps are over sooner than a nap would be
_NAP_SECONDS = 1e-4
_GRACE_SECONDS = 3
_FIXES = {
    errno.ENOENT: "load Graphcore's kernel module",
    errno.EACCES: "give this user read and write access to it",
    errno.EPERM: "give this user read and write access to it",
    errno.EBUSY: "close the other session or process that has the card",
    errno.ENOMEM: "raise the limit on locked memory (ulimit -l)",
}

_LIBC = ctypes.CDLL(None)
_open_cards: list["LinuxCard"] = []


def is_present(path: str) -> bool:
    return os.path.exists(path)


class LinuxCard:
    patience = 10.0

    def __init__(self, path: str) -> None:
        self._path = path
        self._buffers: dict[int, Bytes] = {}  # the card writes to them, so they live until they are detached
        self._last_write = time.monotonic()
        self._abandoned = False
        self._closed = threading.Event()
        _ignore_signals()
        with contextlib.ExitStack() as stack:
            try:
                self._descriptor = os.open(path, os.O_RDWR | os.O_CLOEXEC)
                stack.callback(os.close, self._descriptor)
                self._registers = _map_registers(self._descriptor, stack)
            except (OSError, ValueError) as error:
                raise self._refusal("open", error) from None
            self._resources = stack.pop_all()
        _open_cards.append(self)

    def read32(self, offset: int) -> int:
        return self._registers[self._index(offset)]

    def write32(self, offset: int, value: int) -> None:
        self._registers[self._index(offset)] = value
        self._last_write = time.monotonic()

    def _index(self, offset: int) -> int:
        if self._closed.is_set():
            raise CardError(f"{self._path} is closed; load the program again")
        if offset % 4 or not 0 <= offset < chip.REGISTER_BYTES:
            raise CardError(f"{self._path} has no register at {offset:#x}")
        return offset // 4

    def ioctl(self, request: int, argument: Argument = 0) -> list[int]:
        self._index(0)
        match request, argument:
            case Ioctl.MAILBOX, list(words):
                sent = np.array(words, "<u4")
                reply = np.zeros(_MAILBOX_WORDS, "<u4")
                self._call(request, bytearray(_MAILBOX.pack(sent.ctypes.data, reply.ctypes.data)))
                return list(reply.tolist())
            case Ioctl.BUFFER_ATTACH, (int(index), np.ndarray() as buffer):
                if len(buffer) >> 32:
                    raise CardError(f"host buffer {index} has {len(buffer):,} bytes, and a card takes less than 4 GiB")
                buffer[:: mmap.PAGESIZE] |= 0  # so that each page exists before the module pins it
                self._call(request, bytearray(_ATTACHMENT.pack(index, len(buffer), buffer.ctypes.data)))
                self._buffers[index] = buffer
            case Ioctl.BUFFER_DETACH, int(index):
                with contextlib.suppress(CardError):
                    self._call(request, index)
                self._buffers.pop(index, None)
            case Ioctl.DETACH_ALL, _:
                self._call(request, 0)
                self._buffers.clear()
            case Ioctl.SET_SECONDARY_ID, int(value):
                self._call(request, bytearray(value.to_bytes(8, "little")))
            case _, int(value):
                self._call(request, value)
        return []

    def _call(self, request: int, argument: int | bytearray) -> None:
        try:
            if status := fcntl.ioctl(self._descriptor, request, argument):
                raise OSError(0, f"status {status}")
        except OSError as error:
            raise self._refusal(f"make the request {Ioctl(request).name} of", error) from None

    def _refusal(self, action: str, error: Exception) -> CardError:
        fix = _FIXES.get(getattr(error, "errno", 0), "check that it is a C600, and what dmesg says")
        cause = getattr(error, "strerror", error)
        return CardError(f"cannot {action} {self._path}: {cause}; {fix}, or use the simulator: --device sim")

    def clock(self) -> float:
        if self._abandoned:  # every wait reads the clock, so the thread that drives the card unwinds from here
            self._abandoned = False
            raise CardError("interrupted")
        return time.monotonic()

    def pause(self, deadline: float) -> None:
        if time.monotonic() > self._last_write + _BUSY_SECONDS:
            time.sleep(_NAP_SECONDS)
        elif len(_open_cards) > 1:
            _LIBC.sched_yield()  # a call of C lets go of Python's lock, so that the other cards' threads can poll too

    def timeout(self, summary: str) -> Error:
        return survey(self, self._path, summary)

    def close(self) -> None:
        if self._closed.is_set():
            return
        try:
            for index in reversed(list(self._buffers)):
                self.ioctl(Ioctl.BUFFER_DETACH, index)
        finally:
            self._resources.close()
            _open_cards.remove(self)
            self._closed.set()


def abandon_cards() -> None:
    """For a process that is about to exit at once: make the threads that drive cards clean up first."""
    for card in list(_open_cards):
        card._abandoned = True
        if not card._closed.wait(_GRACE_SECONDS):
            card.close()


def _map_registers(descriptor: int, stack: contextlib.ExitStack) -> memoryview:
    """Indexing this view is one 32-bit access. A slice may be stored in pieces or twice, which a queue would notice."""
    mapping = stack.enter_context(
        mmap.mmap(descriptor, chip.REGISTER_BYTES, mmap.MAP_SHARED, mmap.PROT_READ | mmap.PROT_WRITE)
    )
    return stack.enter_context(stack.enter_context(memoryview(mapping)).cast("I"))


def _ignore_signals() -> None:
    """In every thread, which a mask would not reach, and for good, since one may come late.

    Python lets only its main thread do this, and a stage may run on any.
    """
    set_handler = _LIBC.signal
    set_handler.argtypes = (ctypes.c_int, ctypes.c_void_p)
    set_handler.restype = ctypes.c_void_p
    for number in SIGNALS:
        if number < signal.NSIG and signal.getsignal(number) == signal.SIG_DFL:
            set_handler(number, int(signal.SIG_IGN))
