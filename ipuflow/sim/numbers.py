"""How the chip reads and rounds floating-point values. All arithmetic in between is done in FP32."""

from ipuflow.isa.registers import UpperCsr
from ipuflow.sim.cpu import Cpu
from ipuflow.trace.vectors import FLOAT, HALFWORD, WORD, Vector

NAN_ON_OVERFLOW = 1 << 20  # in FP_CTL
_LARGEST_HALF = 65504.0
_HALF_OVERFLOW = 65520.0  # the least magnitude that rounds above the largest


def from_singles(words: Vector) -> Vector:
    """Subnormals count as zero, and keep their sign."""
    return (words & 0x7F800000).equals(0).where(words & 0x80000000, words).view(FLOAT)


def to_singles(values: Vector) -> Vector:
    return values.differs(values).where(0x7FC00000, from_singles(values.view(WORD)).view(WORD))


def from_halves(words: Vector) -> Vector:
    return words.view(HALFWORD).half_to_float()


def to_halves(cpu: Cpu, values: Vector) -> Vector:
    """Overflow never gives infinity: it saturates, or gives NaN if FP_CTL says so."""
    in_range = abs(values) < _HALF_OVERFLOW
    rounded = in_range.where(values, values.like(_LARGEST_HALF).intrinsic("copysign", values)).float_to_half()
    strict = Vector.of_truth(cpu.context.upper[UpperCsr.FP_CTL] & NAN_ON_OVERFLOW, values.lanes)
    return (values.differs(values) | (strict & ~in_range)).where(0x7E00, rounded)
