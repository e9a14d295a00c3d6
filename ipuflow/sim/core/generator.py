"""Each worker's xoroshiro128aox generator. How the chip's instructions use its bits is not public."""

from ipuflow.sim.core.state import Context
from ipuflow.target.isa.registers import UpperCsr


def _rotated(value: int, by: int) -> int:
    return value << by | value >> 64 - by & (1 << by) - 1


def draw(context: Context) -> int:
    """64 random bits."""
    upper = context.upper
    first = UpperCsr.PRNG_0_0
    low, high = (upper[word] | upper[word + 1] << 32 for word in (first, first + 2))
    either = low ^ high
    both = low & high
    for word, state in ((first, _rotated(low, 55) ^ either ^ either << 14), (first + 2, _rotated(either, 36))):
        upper[word], upper[word + 1] = state, state >> 32
    return either ^ (_rotated(both, 1) | _rotated(both, 2))


def seed(context: Context, value: int) -> None:
    inverse = value ^ 0xFFFFFFFF
    for word, state in enumerate((value, inverse, value << 13 | inverse >> 19, inverse << 13 | value >> 19)):
        context.upper[UpperCsr.PRNG_0_0 + word] = state
