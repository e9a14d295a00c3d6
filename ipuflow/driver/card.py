"""The narrow interface to a card: registers, ioctls and a clock."""

from enum import IntEnum
from typing import Protocol, TypeAlias

from ipuflow.base.arrays import Bytes
from ipuflow.base.errors import Error
from ipuflow.target import chip


class CardError(Error):
    """A card refused something, or did not answer."""


class Ioctl(IntEnum):
    ATTACH = 0xC008ED0A
    BUFFER_ATTACH = 0xC008ED0B
    BUFFER_DETACH = 0xC008ED0C
    SET_ID = 0xC008ED0E
    DETACH_ALL = 0xED12
    MAILBOX = 0xC008ED1F
    STOP_MONITORING = 0xED22
    START_MONITORING = 0xED23
    ACCUMULATE_ERRORS = 0xED24
    NOTIFY_RESET = 0x4004ED2D
    SET_SECONDARY_ID = 0x4008ED2F


class Register(IntEnum):
    CCSR = 0x2000
    AUTOLOAD_CSR = 0x2068
    AUTOLOAD_TARGET = 0x206C
    AUTOLOAD_DATA = 0x2070
    # The marks of the bootloader's barriers and of the application's. When all tiles arrive at one, its mark drops
    # by 1, and if it is then 0 the chip is held there until a mark is written.
    BOOT_MARK = 0x302C
    HOST_MARK = 0x3030
    WINDOW = 0x3044


class Debug(IntEnum):
    """The debug registers that each tile has."""

    CONTEXTS = 0  # two bits of state for each
    BREAK = 1  # a bit for each context that is asked to stop
    EXECUTE = 3
    OWNER = 4
    RESUME = 6  # a bit for each context whose exception is to be cleared
    DATA = 7
    STATUS = 8
    CLEAR = 9


class ContextState(IntEnum):
    WAITING = 0  # idle, or at a sync
    RUNNING = 1
    STOPPED = 2
    FAULTED = 3  # which is also how a program halts


class Event(IntEnum):
    """Why a context has stopped or faulted: bits 7:4 of its status register."""

    NONE = 0
    REQUESTED = 1
    EVEN_TRAP = 2
    ODD_TRAP = 3
    SYNC_BREAK = 4
    FLOATING_POINT = 5
    CONFLICT = 6
    EXCHANGE_SETUP = 7
    INVALID_ADDRESS = 8
    INVALID_OPERAND = 9
    INVALID_PC = 10
    DATA_BREAK = 11
    INVALID_INSTRUCTION = 12
    EXCHANGE = 13
    MEMORY = 14
    INSTRUCTION_BREAK = 15


TRAPS = (Event.EVEN_TRAP, Event.ODD_TRAP)
CONTEXTS = range(1 + chip.WORKERS)  # the supervisor, and then the workers
DEBUG_BASE, DEBUG_STRIDE = 0x30000, 0x40
DEBUG_BUSY, DEBUG_FAILED = 8, 7
BREAK_IN_EXCHANGE = 1 << 30


def debug_register(tile: int, register: Debug) -> int:
    return DEBUG_BASE + DEBUG_STRIDE * tile + 4 * register


MARK_MASK = 0xFFFF
RESET_REQUEST = 0x4078020E
WINDOW_ON_TRANSLATION_TABLE = 0x800
CCSR_OFF_WHILE_LOADING = 1 << 1 | 1 << 10
AUTOLOAD_GO, AUTOLOAD_HAS_DATA = 1 << 8, 1 << 20

# The request ids of the sixteen exchange blocks, and the values that set them working or park them.
EXCHANGE_BLOCKS = {
    first + 0x400 * i: working for first, working in ((0x5404, 0x2), (0x1B804, 0x20820A)) for i in range(8)
}
PARKED = 0x7FFFFFA

# A number, the words of a mailbox request, or a buffer with its index.
Argument: TypeAlias = int | list[int] | tuple[int, Bytes]


class Card(Protocol):
    patience: float  # seconds of its clock after which a wait for nothing in particular has failed

    def read32(self, offset: int) -> int: ...

    def write32(self, offset: int, value: int) -> None: ...

    def ioctl(self, request: int, argument: Argument = 0) -> list[int]:
        """Returns the reply to a mailbox request, and nothing for the others."""

    def clock(self) -> float: ...

    def pause(self, deadline: float) -> None:
        """Let the tiles get on between two polls. If they cannot, the clock may jump to `deadline`."""

    def timeout(self, summary: str) -> Error:
        """An error with all that can be learnt about why the tiles have not arrived."""

    def close(self) -> None: ...
