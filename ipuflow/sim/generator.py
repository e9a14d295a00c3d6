"""Each worker's xoroshiro128aox generator. How the chip's instructions use its bits is not public."""

from ipuflow.isa.registers import UpperCsr
from ipuflow.sim.state import Context
from ipuflow.trace import I64, native
from ipuflow.trace.records import view


def _rotated(value: int, by: int) -> int:
    return value << by | value >> 64 - by & (1 << by) - 1


@native
def draw(context: Context) -> int:
    """64 random bits."""
    state = view(context.upper, UpperCsr.PRNG_0_0, I64)
    either, both = state[0] ^ state[1], state[0] & state[1]
    state[0], state[1] = _rotated(state[0], 55) ^ either ^ either << 14, _rotated(either, 36)
    bits: int = either ^ (_rotated(both, 1) | _rotated(both, 2))
    return bits


def seed(context: Context, value: int) -> None:
    inverse = value ^ 0xFFFFFFFF
    for word, state in enumerate((value, inverse, value << 13 | inverse >> 19, inverse << 13 | value >> 19)):
        context.upper[UpperCsr.PRNG_0_0 + word] = state
