"""The state of a simulated chip, as Python and the traced simulator both see it."""

from enum import IntEnum
from typing import Annotated

from ipuflow.target import chip, memory
from ipuflow.trace import F32, I64, U8, U32, Array, Record, record

LOG_LENGTH = 16384  # sends, selections and pointer writes of one tile in one phase, each
CODE_WORDS = (memory.INTERLEAVED - memory.BASE) // 4
PIPELINE = 6  # cycles until the supervisor sees a result, or goes on after a taken branch, put, launch or sync
SUPERVISOR = 0  # as a context number. The workers are 1 to 6


class Status(IntEnum):
    RUNNING = 0
    FENCED = 1  # its row is over, and it cannot go on until the fabric has moved the data
    AT_BARRIER = 2
    SPENDING_CREDIT = 3
    AWAITING_HOST = 4
    HALTED = 5
    FAULTED = 6


@record
class Context(Record):
    # Writes to the registers that cannot be written land in the spare words at the end.
    m: Annotated[Array[U32], 20]
    a: Annotated[Array[U32], 24]
    even: Annotated[Array[F32], 16]  # the accumulator where each unit's sum builds up
    odd: Annotated[Array[F32], 16]  # each unit's stage of the shift chain
    upper: Annotated[Array[U32], 16]  # control registers
    lanes: Annotated[Array[U32], 8]  # FP32 values on their way to being rounded, and the conditions that that met
    conditions: I64
    pc: I64
    time: I64  # the cycle of its next issue
    repeat_count: I64
    repeat_first: I64
    repeat_end: I64


@record
class Event(Record):
    """A send, a selection or a pointer write, as the fabric needs to know it."""

    time: I64
    value: U32  # a send's address, the selected source, or a PIC
    pc: U32
    count: U32
    sctl: U32
    bus: I64  # where a send's words wait for their receivers


@record
class Log(Record):
    events: Array[Event]
    length: I64
    done: I64


@record
class Issued(Record):
    time: I64
    context: U32
    pc: U32
    word: U32
    partner: U32  # the aux half of a bundle


@record
class TileState(Record):
    number: I64
    memory: Array[U8]  # from memory.BASE
    status: I64
    contexts: Annotated[Array[Context], 1 + chip.WORKERS]
    active: I64  # a bit for each worker that has not exited
    ready: Annotated[Array[I64], 16]  # when the supervisor may next read each register
    csr: Annotated[Array[U32], 256]  # the supervisor's
    # The matrix unit's weights, widened for each type, by input and then by unit.
    half_weights: Annotated[Array[F32], 16 * 16]
    single_weights: Annotated[Array[F32], 8 * 16]
    raw_weights: Annotated[Array[I64], 4 * 16]  # by word and then by unit, since FP8's format is chosen later

    zone: I64  # of the barrier that it waits at, or last passed
    credit: I64
    credit_time: I64
    sends: Log
    selects: Log
    pair_selects: Log
    pointers: Log  # and changes of format, by the time when they first count
    partner_selects_done: I64  # how far this tile has followed its partner's `pair_selects`
    sctl: I64  # of the latest send
    row_over: I64
    selected_until: I64
    last_store: I64
    last_narrow_store: I64
    # By memory element, the last event of the latest send and of the latest store.
    sent: Annotated[Array[I64], memory.END // memory.ELEMENT]
    stored: Annotated[Array[I64], memory.END // memory.ELEMENT]
    host_enabled: I64

    trace: Array[Issued]
    trace_room: I64  # 0 unless instructions are being traced
    trace_length: I64

    fault: I64
    fault_context: I64
    fault_pc: I64
    fault_detail: I64


@record
class Core(Record):
    """What one host thread keeps for itself."""

    # By code address: the word last seen there, on any tile, over its form's number. A stale entry just misses.
    decoded: Annotated[Array[I64], CODE_WORDS + 1]
    # By operand type and flag value: engines * 8 + phase, or 0 for a value that has no meaning.
    amp_steps: Annotated[Array[U8], 3 * 64]


@record
class HostPage(Record):
    address: I64  # in the host's memory
    size: I64


@record
class ChipState(Record):
    tiles: Array[TileState]
    count: I64
    now: I64  # the latest time of any supervisor
    bus: Array[U8]
    bus_size: I64
    pages: Array[HostPage]  # by host offset
    page_count: I64
