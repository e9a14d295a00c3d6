"""Random numbers."""

from ipuflow.jit.vectors import DOUBLE, FLOAT, HALFWORD, WORD, Vector
from ipuflow.sim.core.cpu import Cpu, means
from ipuflow.sim.core.generator import draw
from ipuflow.sim.core.numbers import to_halves


@means("urand32", "urand64")
def _random_bits(cpu: Cpu) -> int:
    return draw(cpu.context)


@means("f32v2grand", "f16v2grand")
def _roughly_normal(cpu: Cpu) -> Vector:
    """Each lane is the sum of twelve 5-bit fields, centred and scaled."""
    first, second = (
        sum(bits >> 5 * field & 31 for field in range(12)) for bits in (draw(cpu.context), draw(cpu.context))
    )
    values = (Vector.of_bits(first | second << 32, 2).convert("uitofp", FLOAT) - 186) / 32
    return values if cpu.form.mnemonic == "f32v2grand" else to_halves(cpu, values)


@means("f16v4rmask", "f32v2rmask")
def _keep_at_random(cpu: Cpu, a: Vector, b: Vector) -> Vector:
    """A chance with bit 16 set is above every draw."""
    lanes = a.view(HALFWORD if cpu.form.mnemonic == "f16v4rmask" else WORD)
    draws = Vector.of_bits(draw(cpu.context), 2).view(HALFWORD)[: lanes.lanes].convert("zext", WORD)
    return (draws >= (b & 0x1FFFF)).where(0, lanes)


@means("f32sufromui", "f32v2sufromui", "f16v2sufromui", "f16v4sufromui")
def _symmetric_uniform(cpu: Cpu, a: Vector) -> Vector:
    bits = 16 if cpu.form.mnemonic.startswith("f16") else 32
    lanes = a.view(HALFWORD if bits == 16 else WORD).convert("uitofp", DOUBLE)
    values = ((lanes * 2 + (1 - 2**bits)) / 2 ** (bits + 1)).convert("fptrunc", FLOAT)
    return values if bits == 32 else to_halves(cpu, values, may_be_stochastic=False)
