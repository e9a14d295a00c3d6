"""The state of a simulated chip, as Python and the traced simulator both see it."""

from enum import IntEnum
from typing import Annotated

from ipuflow.formats.watch_tables import MOST_ARGUMENTS
from ipuflow.jit import F32, I32, I64, U8, U16, U32, Array, Record, record
from ipuflow.sim.core.matrix_runs import MatrixRuns
from ipuflow.target import chip, memory

LOG_LENGTH = 16384  # sends, selections and pointer writes of one tile in one phase, each
SHORT_LOG = 16  # as many are kept in the tile's own record
MOST_SUSPECTS = 256
CODE_WORDS = (memory.INTERLEAVED - memory.BASE) // 4
MOST_WINDOWS = CODE_WORDS // 3  # an instruction and its entry in a table take three words
MOST_PRINTED = 16384
TRAIL = 32
DECODED_WORDS = SITES = 4096  # entries of two hash tables
PIPELINE = 6  # cycles until the supervisor sees a result, or goes on after a taken branch, put, launch or sync
SUPERVISOR = 0  # as a context number. The workers are 1 to 6

# Where each unit's sum builds up, and its stage of the shift chain, in `Context.chains`.
UNITS = 16
EVEN, ODD = 0, UNITS


class Status(IntEnum):
    RUNNING = 0
    FENCED = 1  # its row is over, and it cannot go on until the fabric has moved the data
    AT_BARRIER = 2
    SPENDING_CREDIT = 3
    AWAITING_HOST = 4
    HALTED = 5
    FAULTED = 6


class Row(IntEnum):
    """How far the fabric is with what a tile has logged."""

    NONE = 0
    LOGGING = 1
    READY = 2
    MOVED = 3


@record
class Context(Record):
    """Its size is a multiple of the host's cache lines, and what a launch sets shares few of them."""

    pc: I64
    time: I64  # the cycle of its next issue
    repeat_count: I64
    repeat_first: I64
    repeat_end: I64
    conditions: I64  # that the rounding of `lanes` met
    # Writes to the registers that cannot be written land in the spare words at the end.
    m: Annotated[Array[U32], 20]
    upper: Annotated[Array[U32], 16]  # control registers
    a: Annotated[Array[U32], 24]
    lanes: Annotated[Array[U32], 8]  # FP32 values on their way to being rounded
    chains: Annotated[Array[F32], 2 * UNITS]


@record
class RowEvent(Record):
    """A send, a selection or a pointer write, as the fabric needs to know it."""

    time: I64
    value: U32  # a send's address, the selected source, or a PIC
    pc: U32
    count: U32
    sctl: U32
    data: I64  # where receivers find a send's items, in the host's memory


@record
class Log(Record):
    events: Array[RowEvent]
    length: I64
    done: I64
    long_space: Array[RowEvent]


@record
class Issued(Record):
    time: I64
    context: U32
    pc: U32
    word: U32
    partner: U32  # the aux half of a bundle


@record
class Suspect(Record):
    """A read of memory that was never written."""

    pc: U32
    context: U32
    address: U32


@record
class AccessWindow(Record):
    """The memory that one load or store of a user's kernel may use, and what its table says of it."""

    size: I64
    start: U32
    subject: U32
    code_word: U32
    line: U16
    kind: U16


@record
class PrintedValue(Record):
    kernel_table: U32
    piece: U32
    context: U32
    bits: U32


@record
class Watch(Record):
    """The call of a user's kernel that is under way. It is large, and costs the host nothing until it is used."""

    return_address: I64
    launch: I64  # counts them
    kernel_table: I64
    argument_count: I64
    has_aliases: I64  # one array is given twice
    window_count: I64
    fault_access: I64
    fault_argument: I64
    fault_other_pc: I64
    starts: Annotated[Array[U32], MOST_ARGUMENTS]
    extents: Annotated[Array[U32], MOST_ARGUMENTS]
    windows: Annotated[Array[AccessWindow], MOST_WINDOWS]
    first_window: Annotated[Array[U16], CODE_WORDS]  # by instruction
    shadows: Annotated[Array[I64], memory.SIZE // 4]
    printed: Annotated[Array[PrintedValue], MOST_PRINTED]


@record
class TileState(Record):
    # What each barrier looks at fills one cache line.
    status: I64
    zone: I64  # of the barrier that it waits at, or last passed
    credit: I64
    credit_time: I64
    host_enabled: I64
    row: I64
    row_over: I64
    active: I64  # a bit for each worker that has not exited
    contexts: Annotated[Array[Context], 1 + chip.WORKERS]

    # The matrix unit's weights, and the same widened, by input and then by unit, as core/weights.py says.
    raw_weights: Annotated[Array[I64], 4 * UNITS]
    weights: Annotated[Array[F32], 32 * UNITS]

    number: I64
    memory: Array[U8]  # from memory.BASE
    trace_room: I64  # 0 unless instructions are being traced
    is_strict: I64  # whether reads of unwritten memory are noticed
    watching: I64  # how closely, if a user's kernel is running
    widened: I64  # the form that `weights` have, negated if they have changed since
    weights_address: I64  # where they were last loaded from
    half_functions: Array[F32]
    last_store: I64
    last_narrow_store: I64
    selected_until: I64
    ready: Annotated[Array[I64], 16]  # when the supervisor may next read each register
    csr: Annotated[Array[U32], 256]  # the supervisor's

    sends: Log
    is_direct: I64  # whether receivers can take its items from its memory, since it stores nothing over them
    sctl: I64  # of the latest send
    partner_selects_done: I64  # how far this tile has followed its partner's `pair_selects`
    spare: I64
    selects: Log
    pair_selects: Log
    pointers: Log  # and changes of format, by the time when they first count
    short_logs: Annotated[Array[RowEvent], 4 * SHORT_LOG]
    # By memory element, the last event of the latest send and of the latest store.
    sent: Annotated[Array[I64], memory.END // memory.ELEMENT]
    stored: Annotated[Array[I64], memory.END // memory.ELEMENT]

    trace: Array[Issued]
    trace_length: I64
    written: Array[U8]  # by word
    suspects: Array[Suspect]
    suspect_count: I64
    watch: Array[Watch]
    printed_count: I64

    fault: I64
    fault_context: I64
    fault_pc: I64
    fault_detail: I64
    padding: Annotated[Array[I64], 2]  # to a whole number of cache lines


@record
class Translation(Record):
    address: I64  # of its machine code
    next: I64  # with the same hash, or 0


@record
class Translations(Record):
    """Python adds to these, while no tile runs."""

    first: Annotated[Array[I32], SITES]  # by the hash of the code at their entry
    entries: Array[Translation]
    warm: I64  # the cycles of interpreting after which a site asks to be translated, or 0 for never


@record
class Core(Record):
    """What one host thread keeps for itself."""

    # By hash: a word, over its form's number.
    decoded: Annotated[Array[I64], DECODED_WORDS]
    # By operand type and flag value: engines * 8 + phase, or 0 for a value that has no meaning.
    amp_steps: Annotated[Array[U8], 3 * 64]
    translations: Array[Translations]
    heat: Annotated[Array[I64], SITES]  # by hash: the cycles interpreted from there
    matrix_runs: MatrixRuns
    rest: Annotated[Array[I32], SITES]  # by hash: how many visits to let pass after the next recording that fails
    resting: Annotated[Array[I32], SITES]  # and how many are still to pass
    trail: Annotated[Array[U32], TRAIL]  # addresses that the latest tile used
    trail_length: I64
    # The site that asks to be translated. Its PC is 0 if there is none.
    hot_pc: I64
    hot_tile: I64
    hot_site: I64
    hot_repeat_first: I64
    hot_repeat_end: I64
    hot_watching: I64


@record
class HostPage(Record):
    address: I64  # in the host's memory
    size: I64


@record
class ChipState(Record):
    tiles: Array[TileState]
    count: I64
    now: I64  # the latest time of any supervisor
    until: I64  # how far tiles may run before Python has a look
    bus: Array[U8]
    bus_size: I64
    pages: Array[HostPage]  # by host offset
    page_count: I64

    # The job that the threads share, a batch of tiles at a time.
    job: I64
    batches: I64
    is_over: I64
    is_interrupted: I64
    next_batch: I64
    batches_done: I64
    bus_used: I64
    unfinished_rows: I64
