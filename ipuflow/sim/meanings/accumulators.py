"""The accumulators and the matrix unit: two sets of eight units, each with an even and an odd accumulator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ipuflow.isa.registers import SupervisorCsr, UpperCsr
from ipuflow.sim.causes import Cause
from ipuflow.sim.cpu import MEANINGS, Cpu, means
from ipuflow.sim.numbers import from_halves, from_quarters, from_singles, quarter_scale, to_halves, to_singles
from ipuflow.sim.state import TileState
from ipuflow.target import amp
from ipuflow.trace import F32, Array, native, switch
from ipuflow.trace.vectors import BYTE, FLOAT, HALFWORD, MASK, WORD, Vector

_UNITS = 8  # in a set


def _sums(cpu: Cpu, count: int) -> Vector:
    return Vector.load(cpu.context.even, 0, FLOAT, count)


def _flushed(values: Vector) -> Vector:
    return from_singles(values.view(WORD))


def _accumulate(cpu: Cpu, values: Vector) -> None:
    _flushed(_sums(cpu, values.lanes) + _flushed(values)).store(cpu.context.even, 0)


def _accumulating(widen: Callable[[Vector], Vector], function: Callable[[Vector], Vector], cpu: Cpu, a: Vector) -> None:
    _accumulate(cpu, function(widen(a)))


_TERMS: dict[str, Callable[[Vector], Vector]] = {"acc": lambda a: a, "absacc": abs, "sqacc": lambda a: a * a}
MEANINGS |= {
    prefix + name: partial(_accumulating, widen, function)
    for prefix, widen in (("f16v4", from_halves), ("f16v8", from_halves), ("f32v4", from_singles))
    for name, function in _TERMS.items()
}


@means("f32mac", "f32v2mac")
def _multiply_accumulate(cpu: Cpu, a: Vector, b: Vector) -> None:
    _accumulate(cpu, from_singles(a) * from_singles(b))


@means("f16v2cmac", "f16v4cmac")
def _accumulate_dot_products(cpu: Cpu, a: Vector, b: Vector) -> None:
    products = from_halves(a) * from_halves(b)
    _accumulate(cpu, products[0::2] + products[1::2])


@means("f32v2aop")
def _accumulate_outer_product(cpu: Cpu, a: Vector, b: Vector, flags: int) -> None:
    cpu.require(flags == 0, Cause.UNMODELLED_SETTING, flags)
    _accumulate(cpu, from_singles(a).take([0, 1, 0, 1]) * from_singles(b).take([0, 0, 1, 1]))


@means("f32v2axpy")
def _axpy(cpu: Cpu, a: Vector, b: Vector) -> Vector:
    previous, scale = _sums(cpu, 2), from_singles(Vector.of_bits(cpu.context.upper[UpperCsr.TAS]))
    _flushed(from_singles(a) * scale + from_singles(b)).store(cpu.context.even, 0)
    return to_singles(cpu, previous)


@means("f16v4mix")
def _mix(cpu: Cpu, a: Vector, b: Vector) -> Vector:
    previous, scales = _sums(cpu, 4), from_halves(Vector.of_bits(cpu.context.upper[UpperCsr.TAS]))
    (from_halves(a) * scales[0] + from_halves(b) * scales[1]).store(cpu.context.even, 0)
    return to_halves(cpu, previous)


@means("f16v4gacc")
def _get_sums(cpu: Cpu) -> Vector:
    return to_halves(cpu, _sums(cpu, 4))


def _shift(chain: Array[F32], first: int, incoming: Vector) -> Vector:
    """Move a chain of eight along by two, and give what falls out."""
    values = Vector.load(chain, first, FLOAT, _UNITS)
    values.take(range(2, _UNITS + 2), incoming).store(chain, first)
    return values[:2]


@means("f32v2gina", "f16v2gina")
def _get_and_initialise(cpu: Cpu, a: Vector, flags: int) -> Vector:
    cpu.require(flags < 4, Cause.BAD_OPERAND, flags)
    is_half = a.lanes == 1
    # The odd accumulators follow the even ones in memory.
    first = 2 * _UNITS * (flags & 1) + _UNITS * (flags >> 1)
    result = _shift(cpu.context.even, first, from_halves(a) if is_half else a.view(FLOAT))
    return to_halves(cpu, result) if is_half else result


@means("f16v4stacc")
def _store_accumulators(cpu: Cpu, flags: int) -> Vector:
    cpu.require(flags < 2, Cause.BAD_OPERAND, flags)
    chain = Vector.load(cpu.context.even, 2 * _UNITS * flags, FLOAT, _UNITS)
    chain[2:].store(cpu.context.odd, 0)
    return chain[:2]


@means("f16v4istacc")
def _interleave_and_store(cpu: Cpu, a: Vector, b: Vector, flags: int) -> Vector:
    cpu.require(flags < 2, Cause.BAD_OPERAND, flags)
    result: Vector = _store_accumulators(cpu, 1)
    pairs = a.view(HALFWORD).take([0, 4, 1, 5, 2, 6, 3, 7], b.view(HALFWORD)).view(FLOAT)
    for lane in range(4):
        pairs[lane].store(cpu.context.even, 2 * lane + flags)
    return result


def set_weights(tile: TileState, index: int, words: Vector) -> None:
    """Write one 64-bit word of weights. They are widened and transposed now, so that a step is a few multiply-adds."""
    words.store(tile.raw_weights, (index & 3) * 2 * _UNITS + (index >> 2))
    for table, values in ((tile.half_weights, from_halves(words)), (tile.single_weights, from_singles(words))):
        for lane in range(values.lanes):
            values[lane].store(table, (values.lanes * (index & 3) + lane) * 2 * _UNITS + (index >> 2))


@native
def load_weights(tile: TileState, index: int, word: int) -> None:
    set_weights(tile, index, Vector.of_bits(word, 2))


@means("ld64putcs", "ld128putcs")
def _put_weights(cpu: Cpu, cwei: int) -> None:
    count = 2 if cpu.form.mnemonic == "ld128putcs" else 1
    cpu.require((cwei < 64) & (cwei & count - 1 == 0), Cause.BAD_OPERAND, cwei)
    address = cpu.tile.csr[SupervisorCsr.CCCSLOAD]
    words = cpu.load(address, 8 * count)
    cpu.tile.csr[SupervisorCsr.CCCSLOAD] = address + 8 * count
    for each in range(count):
        set_weights(cpu.tile, cwei + each, words[2 * each : 2 * each + 2])


class _Amp(NamedTuple):
    operand_type: str
    sets: int
    half_partials: bool
    half_results: bool


def _amp(kind: _Amp, cpu: Cpu, a: Vector, b: Vector, flags: int) -> None:
    """One step: `a` is a piece of the input, and `b` holds partial sums on their way in."""
    step = cpu.core.amp_steps[64 * list(amp.PHASES).index(kind.operand_type) + flags]
    partials = from_halves(b) if kind.half_partials else from_singles(b)
    for engines in switch(step >> 3, (4, 2, 1)):
        if engines is None:
            cpu.fault(Cause.BAD_OPERAND, flags)
            continue
        phase = step & 7
        if kind.operand_type == "F32":
            outputs = [
                _step_set(cpu, each, engines, phase, partials, phase & 1 == each, from_singles(a))
                for each in range(kind.sets)
            ]
            result = Vector.of_truth(phase & 1, 2).where(outputs[1] if kind.sets == 2 else 0, outputs[0])
        else:
            is_quarter = kind.operand_type == "F8V8"
            x = from_quarters(a, cpu.context.upper[UpperCsr.FP_NFMT] & 2) if is_quarter else from_halves(a)
            outputs = [
                _step_set(cpu, each, engines, phase, partials[2 * each : 2 * each + 2], True, x)
                for each in range(kind.sets)
            ]
            result = outputs[0].join(outputs[1]) if kind.sets == 2 else outputs[0]
        cpu.write("d", to_halves(cpu, result) if kind.half_results else to_singles(cpu, result))


def _weights(cpu: Cpu, first: int, phase: int, lanes: int) -> list[Vector]:
    """For each of a phase's 1 FP32, 4 FP16 or 8 FP8 inputs, its weight in each unit of a set."""
    if lanes == 8:
        raw = Vector.load(cpu.tile.raw_weights, phase * 2 * _UNITS + first, BYTE, 8 * _UNITS)
        return [from_quarters(raw[lane::8], cpu.context.upper[UpperCsr.FP_NFMT] & 1) for lane in range(lanes)]
    table = cpu.tile.single_weights if lanes == 1 else cpu.tile.half_weights
    return [Vector.load(table, (lanes * phase + lane) * 2 * _UNITS + first, FLOAT, _UNITS) for lane in range(lanes)]


def _step_set(cpu: Cpu, which: int, engines: int, phase: int, partials: Vector, moves: bool, x: Vector) -> Vector:
    first, enabled = _UNITS * which, 2 * engines
    in_use = Vector.constant(MASK, [unit < enabled for unit in range(_UNITS)])
    even, odd = (Vector.load(chain, first, FLOAT, _UNITS) for chain in (cpu.context.even, cpu.context.odd))

    swaps = in_use & Vector.of_truth(phase == 0, _UNITS)
    even, odd = swaps.where(odd, even), swaps.where(even, odd)

    shifted = odd.take([*range(2, enabled), _UNITS, _UNITS + 1, *range(enabled, _UNITS)], partials)
    Vector.of_truth(moves, _UNITS).where(shifted, odd).store(cpu.context.odd, first)

    # Products of halves are exact, so it makes no difference whether the host fuses them with the additions.
    weights = _weights(cpu, first, phase, x.lanes)
    dot = weights[0] * x[0]
    for lane in range(1, x.lanes):
        dot = weights[lane].intrinsic("fmuladd", x[lane], dot)
    if x.lanes == 8:
        dot *= quarter_scale(cpu)
    total = _flushed(even + _flushed(dot)) if x.lanes == 1 else even + dot
    in_use.where(total, even).store(cpu.context.even, first)
    return odd[:2]


MEANINGS |= {
    "f16v4sisoamp": partial(_amp, _Amp("F16V4", 1, half_partials=False, half_results=False)),
    "f16v4sihoamp": partial(_amp, _Amp("F16V4", 1, half_partials=False, half_results=True)),
    "f16v4hihoamp": partial(_amp, _Amp("F16V4", 1, half_partials=True, half_results=True)),
    "f16v4hihov4amp": partial(_amp, _Amp("F16V4", 2, half_partials=True, half_results=True)),
    "f8v8hihov4amp": partial(_amp, _Amp("F8V8", 2, half_partials=True, half_results=True)),
    "f32sisoamp": partial(_amp, _Amp("F32", 1, half_partials=False, half_results=False)),
    "f32sisov2amp": partial(_amp, _Amp("F32", 2, half_partials=False, half_results=False)),
}
