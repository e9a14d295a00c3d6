"""Why a simulated tile stops."""

from enum import IntEnum, auto

from ipuflow.sim.core.state import LOG_LENGTH, Status, TileState

CYCLE_SHIFT = 20  # the detail of an exchange clash is its address, and above that its cycle


class Cause(IntEnum):
    BAD_ADDRESS = auto()
    MISALIGNED = auto()
    NOT_INTERLEAVED = auto()
    CONFLICT = auto()
    CODE_CONFLICT = auto()
    BAD_PC = auto()
    BAD_INSTRUCTION = auto()
    BAD_IN_REPEAT = auto()
    BAD_OPERAND = auto()
    WORKERS_ACTIVE = auto()
    TRAP = auto()
    FLOATING_POINT = auto()
    UNMODELLED_INSTRUCTION = auto()
    UNMODELLED_SETTING = auto()
    INTERRUPTED_ROW = auto()
    LONG_ROW = auto()
    EXCHANGE_CLASH = auto()
    EXCHANGE_WITH_WORKERS = auto()
    MUX_OPEN = auto()
    BUS_CLASH = auto()
    FORMAT_CLASH = auto()
    PAIRED_DOUBLE = auto()
    BAD_PACKET = auto()
    HOST_OFFSET = auto()
    HOST_COUNT = auto()
    OUTSIDE_ARGUMENT = auto()
    RACE = auto()


# Each is formatted with the fault's detail. watch_reports.py explains the last two causes.
EXPLANATIONS = {
    Cause.BAD_ADDRESS: "bad address: {0:#x} is outside the tile's memory",
    Cause.MISALIGNED: "misaligned address: {0:#x} is not a multiple of the size of the access",
    Cause.NOT_INTERLEAVED: "bad address: a 128-bit load needs interleaved memory, and {0:#x} is below it",
    Cause.CONFLICT: "memory conflict: one instruction uses the element of {0:#x} twice",
    Cause.CODE_CONFLICT: "memory conflict: {0:#x} is in the element that holds the running code",
    Cause.BAD_PC: "invalid PC: {0:#x} is misaligned, or outside the memory that code can run from",
    Cause.BAD_INSTRUCTION: "invalid instruction: {0:#010x} is not one that this context can run here",
    Cause.BAD_IN_REPEAT: "invalid instruction: {0:#010x} is not allowed in the body of a rpt",
    Cause.BAD_OPERAND: "invalid operand: {0:#x}",
    Cause.WORKERS_ACTIVE: "invalid operand: runall while a worker is still active; sync 2 first",
    Cause.TRAP: "trap {0}",
    Cause.FLOATING_POINT: "floating-point trap: conditions {0:#05b}, which are overflow, divide by zero and invalid",
    Cause.UNMODELLED_INSTRUCTION: "the simulator does not model this instruction, {0:#010x}",
    Cause.UNMODELLED_SETTING: "the simulator does not model this register or setting, {0:#x}",
    Cause.INTERRUPTED_ROW: "the simulator does not model a row that goes on after a memory access, launch or sync",
    Cause.LONG_ROW: f"the simulator models up to {LOG_LENGTH:,} sends a tile, and one memory's worth of words, a phase",
    Cause.EXCHANGE_CLASH: (
        "exchange memory conflict: the element of {0:#x} is sent from while words are stored in it, "
        "in cycle {cycle:,} of the simulation; send later, or keep the two in different elements"
    ),
    Cause.EXCHANGE_WITH_WORKERS: "exchange error: a worker runs while words are still arriving; sync 2 first",
    Cause.MUX_OPEN: (
        "exchange error: the row ends with physical tile {0} still selected, whose words would "
        "arrive in later phases too; end by selecting 0x640"
    ),
    Cause.BUS_CLASH: "exchange error: a 64-bit send borrows the bus of physical tile {0}, which is sending too",
    Cause.FORMAT_CLASH: "exchange error: 32-bit words still arrive when the 64-bit format is on",
    Cause.PAIRED_DOUBLE: "exchange error: sendpicp can only join an ordinary selection and an ordinary pointer write",
    Cause.BAD_PACKET: "exchange error: the host packet {0:#010x} is malformed, mistimed or on the wrong port",
    Cause.HOST_OFFSET: "exchange error: host offset {0:#x} is in no attached page, or its packet crosses a page",
    Cause.HOST_COUNT: "exchange error: more words come from the host than INCOMING_DCOUNT awaits",
}


def stop(tile: TileState, cause: int, context: int, pc: int, detail: int) -> None:
    tile.status = Status.FAULTED
    tile.fault = cause
    tile.fault_context = context
    tile.fault_pc = pc
    tile.fault_detail = detail
