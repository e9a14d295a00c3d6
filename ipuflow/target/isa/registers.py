"""The names of registers and of control registers."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from ipuflow.target.isa.forms import REGISTER_SPAN, Mode

LINK, STACK, WORKER_BASE, VERTEX_BASE, ZERO = 10, 11, 12, 13, 15


class Register(NamedTuple):
    kind: str
    number: int  # of the first register, in a pair or quad

    def __str__(self) -> str:
        span = REGISTER_SPAN[self.kind]
        return f"${self.kind[0]}{self.number}" + (f":{self.number + span - 1}" if span > 1 else "")

    @property
    def parts(self) -> set["Register"]:
        return {Register(self.kind[0], self.number + i) for i in range(REGISTER_SPAN[self.kind])}


_NUMBERED = [Register(kind, n) for kind, span in REGISTER_SPAN.items() for n in range(0, 16, span)]

REGISTERS = {
    **{str(register): register for register in _NUMBERED},
    **{f"$ap{index}": Register("a2", min(2 * index, 14)) for index in range(16)},
    **{f"$aq{index}": Register("a4", min(4 * index, 12)) for index in (0, 1, 2, 15)},
    "$bp": Register("m", 8),
    "$fp": Register("m", 9),
    "$lr": Register("m", LINK),
    "$sp": Register("m", STACK),
    "$mworker_base": Register("m", WORKER_BASE),
    "$mvertex_base": Register("m", VERTEX_BASE),
    "$mzero": Register("m", ZERO),
    "$azero": Register("a", ZERO),
    "$azeros": Register("a2", 14),
}


class WorkerCsr(IntEnum):
    """Reached by `get` and `put`."""

    PC = 0
    WSR = 1
    VERTEX_BASE = 2
    WORKER_BASE = 3
    REPEAT_COUNT = 4
    REPEAT_FIRST = 5
    REPEAT_END = 6
    COUNT_L = 96
    COUNT_U = 97
    DBG_DATA = 112
    DBG_BRK_ID = 113


class UpperCsr(IntEnum):
    """A worker's second space, reached by `uget` and `uput`."""

    FP_STS = 0
    FP_CLR = 1
    FP_CTL = 2
    PRNG_0_0 = 3
    PRNG_0_1 = 4
    PRNG_1_0 = 5
    PRNG_1_1 = 6
    PRNG_SEED = 7
    TAS = 8
    FP_NFMT = 9
    FP_SCL = 10


class Condition(IntFlag):
    """The bits of FP_STS, and those of FP_CTL that make them trap. Only the latter are proven on a card."""

    INVALID = 1
    DIVIDE_BY_ZERO = 2
    OVERFLOW = 4


# The other fields of FP_CTL.
ROUNDING_MODE = 7 << 16
STOCHASTIC = 1 << 19
NAN_ON_OVERFLOW = 1 << 20


class SupervisorCsr(IntEnum):
    PC = 0
    SSR = 1
    CR = 2
    TILE_ID = 3
    FP_ICTL = 32
    WORKER0_BASE = 33
    WORKER1_BASE = 34
    WORKER2_BASE = 35
    WORKER3_BASE = 36
    WORKER4_BASE = 37
    WORKER5_BASE = 38
    FP_INFMT = 49
    FP_ISCL = 51
    CCCSLOAD = 80
    SCOUNT_L = 96
    SCOUNT_U = 97
    DBG_DATA = 112
    DBG_BRK_ID = 113
    CTXT_STS = 114
    DBG_CTL = 115
    DBG_ECSR = 116
    DBG_ECLR = 117
    DBG_IBRK0_CTL = 128
    DBG_IBRK0_PC = 129
    DBG_IBRK0_VERT = 130
    DBG_DBRK0_CTL = 144
    DBG_DBRK0_BASE = 145
    DBG_DBRK0_SIDA = 146
    INCOMING_MUX = 160
    INCOMING_MUXPAIR = 161
    INCOMING_DELTA = 162
    INCOMING_FORMAT = 163
    INCOMING_BASE = 164
    INCOMING_SINIT = 165
    INCOMING_DCOUNT = 166
    OUTGOING_BASE = 167
    OUTGOING_DELTA = 168
    EXCHANGE_CTL = 169
    ANS_DCOUNT = 170
    EXCHANGE_ADJ = 171


class Zone(IntEnum):
    """What `sync` waits for."""

    RECEIVE = 0  # the words awaited from the host
    CREDIT = 1  # the barriers that `sans` excused this tile from
    WORKERS = 2
    CHIP = 3
    HOST = 7
    HOST_OWNER = 15  # the same barrier as HOST, entered by the owner of a host port


CSR_NAMES: dict[Mode, dict[str, int]] = {
    "worker": {f"${csr.name}": int(csr) for space in (WorkerCsr, UpperCsr) for csr in space},
    "supervisor": {f"${csr.name}": int(csr) for csr in SupervisorCsr}
    | {f"$CWEI_{unit}_{word}": 4 * unit + word for unit in range(16) for word in range(4)},
}
