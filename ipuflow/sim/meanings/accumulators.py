"""The accumulators and the matrix unit: two sets of eight units, each with an even and an odd accumulator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ipuflow.jit import F32, Array, switch
from ipuflow.jit.vectors import FLOAT, HALFWORD, MASK, WORD, Vector
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import MEANINGS, Cpu, means
from ipuflow.sim.core.numbers import from_halves, from_quarters, from_singles, quarter_scale, to_halves, to_singles
from ipuflow.sim.core.state import EVEN, ODD, UNITS
from ipuflow.sim.core.weights import IN_TURNS, UNITS_IN_TURNS, Weights, set_weights, widen_weights
from ipuflow.target import amp
from ipuflow.target.isa.registers import SupervisorCsr, UpperCsr

_SET = UNITS // 2


def _sums(cpu: Cpu, count: int) -> Vector:
    return Vector.load(cpu.context.chains, EVEN, FLOAT, count)


def _flushed(values: Vector) -> Vector:
    return from_singles(values.view(WORD))


def _accumulate(cpu: Cpu, values: Vector) -> None:
    _flushed(_sums(cpu, values.lanes) + _flushed(values)).store(cpu.context.chains, EVEN)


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
    previous = _sums(cpu, 2)
    scale = from_singles(Vector.of_bits(cpu.context.upper[UpperCsr.TAS]))
    _flushed(from_singles(a) * scale + from_singles(b)).store(cpu.context.chains, EVEN)
    return to_singles(cpu, previous)


@means("f16v4mix")
def _mix(cpu: Cpu, a: Vector, b: Vector) -> Vector:
    previous = _sums(cpu, 4)
    scales = from_halves(Vector.of_bits(cpu.context.upper[UpperCsr.TAS]))
    (from_halves(a) * scales[0] + from_halves(b) * scales[1]).store(cpu.context.chains, EVEN)
    return to_halves(cpu, previous)


@means("f16v4gacc")
def _get_sums(cpu: Cpu) -> Vector:
    return to_halves(cpu, _sums(cpu, 4))


def _shift(chain: Array[F32], first: int, incoming: Vector) -> Vector:
    """Move a chain of eight along by two, and give what falls out."""
    values = Vector.load(chain, first, FLOAT, _SET)
    values.take(range(2, _SET + 2), incoming).store(chain, first)
    return values[:2]


@means("f32v2gina", "f16v2gina")
def _get_and_initialise(cpu: Cpu, a: Vector, flags: int) -> Vector:
    cpu.require(flags < 4, Cause.BAD_OPERAND, flags)
    is_half = a.lanes == 1
    first = ODD * (flags & 1) + _SET * (flags >> 1)
    result = _shift(cpu.context.chains, first, from_halves(a) if is_half else a.view(FLOAT))
    return to_halves(cpu, result) if is_half else result


@means("f16v4stacc")
def _store_accumulators(cpu: Cpu, flags: int) -> Vector:
    cpu.require(flags < 2, Cause.BAD_OPERAND, flags)
    chain = Vector.load(cpu.context.chains, ODD * flags, FLOAT, _SET)
    chain[2:].store(cpu.context.chains, ODD)
    return chain[:2]


@means("f16v4istacc")
def _interleave_and_store(cpu: Cpu, a: Vector, b: Vector, flags: int) -> Vector:
    cpu.require(flags < 2, Cause.BAD_OPERAND, flags)
    result: Vector = _store_accumulators(cpu, 1)
    pairs = a.view(HALFWORD).take([0, 4, 1, 5, 2, 6, 3, 7], b.view(HALFWORD)).view(FLOAT)
    for lane in range(4):
        pairs[lane].store(cpu.context.chains, 2 * lane + flags)
    return result


@means("ld64putcs", "ld128putcs")
def _put_weights(cpu: Cpu, cwei: int) -> None:
    count = 2 if cpu.form.mnemonic == "ld128putcs" else 1
    cpu.require((cwei < 64) & (cwei & count - 1 == 0), Cause.BAD_OPERAND, cwei)
    address = cpu.tile.csr[SupervisorCsr.CCCSLOAD]
    words = cpu.load(address, 8 * count)
    cpu.tile.csr[SupervisorCsr.CCCSLOAD] = address + 8 * count
    for offset in range(count):
        set_weights(cpu.tile, cwei + offset, words[2 * offset : 2 * offset + 2].as_integer())


class Amp(NamedTuple):
    """One of the matrix instructions."""

    operand_type: str
    sets: int
    half_partials: bool
    half_results: bool

    @property
    def units(self) -> int:
        return _SET * self.sets

    @property
    def phases(self) -> int:
        return amp.PHASES[self.operand_type]

    @property
    def inputs(self) -> int:
        """The values that one step takes."""
        return {"F32": 1, "F16V4": 4, "F8V8": 8}[self.operand_type]

    def in_turns(self, sums: Vector) -> Vector:
        """From the order of the units to the order in which a round serves them."""
        return sums.take(UNITS_IN_TURNS) if self.sets == 2 else sums

    def by_unit(self, sums: Vector) -> Vector:
        """The reverse of `in_turns`."""
        return sums.take(map(UNITS_IN_TURNS.index, range(UNITS))) if self.sets == 2 else sums


def step_of(cpu: Cpu, kind: Amp, flags: int) -> int:
    """Eight times the engines that are on, plus the phase."""
    return cpu.core.amp_steps[64 * list(amp.PHASES).index(kind.operand_type) + flags]


def _amp(kind: Amp, cpu: Cpu, a: Vector, b: Vector, flags: int) -> None:
    """One step: `a` is a piece of the input, and `b` holds partial sums on their way in."""
    step = step_of(cpu, kind, flags)
    phase = step & 7
    partials = from_halves(b) if kind.half_partials else from_singles(b)
    unit = MatrixUnit(cpu, kind)
    x = unit.widen_inputs(a)
    dot = kind.by_unit(unit.dot_products(unit.weights(phase), x.each_lane() if x.lanes > 1 else [x]))
    for engines in switch(step >> 3, (4, 2, 1)):
        if engines is None:
            cpu.fault(Cause.BAD_OPERAND, flags)
        else:
            result = _step(cpu, kind, 2 * engines, phase, partials, dot)
            cpu.write("d", to_halves(cpu, result) if kind.half_results else to_singles(cpu, result))


class MatrixUnit:
    """The multipliers, as one instruction uses them. Making one widens the weights, unless that has been done."""

    def __init__(self, cpu: Cpu, kind: Amp) -> None:
        self.tile = cpu.tile
        self.kind = kind
        self.formats = cpu.context.upper[UpperCsr.FP_NFMT]
        self.scale = quarter_scale(cpu)
        types = {"F32": Weights.SINGLE, "F16V4": Weights.HALF, "F8V8": Weights.F152 + (self.formats & 1)}
        form = types[kind.operand_type] + (IN_TURNS if kind.sets == 2 else 0)
        for _ in cpu.unusually(cpu.tile.widened != form):
            widen_weights(cpu.tile, form)

    def widen_inputs(self, words: Vector) -> Vector:
        if self.kind.operand_type == "F8V8":
            return from_quarters(words, self.formats & 2)
        return from_singles(words) if self.kind.operand_type == "F32" else from_halves(words)

    def weights(self, phase: int) -> list[Vector]:
        """For each input of a phase, the weight of each unit, in the order of `Amp.in_turns`."""
        kind = self.kind
        first = kind.inputs * phase
        return [
            Vector.load(self.tile.weights, (first + lane) * UNITS, FLOAT, kind.units) for lane in range(kind.inputs)
        ]

    def dot_products(self, weights: list[Vector], inputs: list[Vector]) -> Vector:
        """Of a phase's 1 FP32, 4 FP16 or 8 FP8 inputs, with the weights of each unit."""
        # Products of halves are exact, so it makes no difference whether the host fuses them with the additions.
        dot = weights[0] * inputs[0]
        for lane in range(1, len(inputs)):
            dot = weights[lane].intrinsic("fmuladd", inputs[lane], dot)
        return dot * self.scale if self.kind.operand_type == "F8V8" else dot


def accumulated(kind: Amp, sums: Vector, dot: Vector) -> Vector:
    return _flushed(sums + _flushed(dot)) if kind.operand_type == "F32" else sums + dot


def _step(cpu: Cpu, kind: Amp, enabled: int, phase: int, partials: Vector, dot: Vector) -> Vector:
    """Swap, shift and accumulate in the first `enabled` units of each set."""
    units = kind.units
    chains = cpu.context.chains
    in_use = Vector.constant(MASK, [unit % _SET < enabled for unit in range(units)])
    even, odd = (Vector.load(chains, chain, FLOAT, units) for chain in (EVEN, ODD))
    swaps = in_use & Vector.of_truth(phase == 0, units)
    even, odd = swaps.where(odd, even), swaps.where(even, odd)

    def source(unit: int) -> int:
        which, place = divmod(unit, _SET)
        incoming = units + (2 * which + place % 2) % partials.lanes
        return unit + 2 if place < enabled - 2 else incoming if place < enabled else unit

    shifted = odd.take(map(source, range(units)), partials)
    result = odd.take([0, 1, _SET, _SET + 1][: units // 4])
    if kind.operand_type == "F32":  # the sets take turns
        moves = Vector.constant(WORD, [unit // _SET for unit in range(units)]).equals(Vector.of_bits(phase & 1))
        shifted = moves.where(shifted, odd)
        result = Vector.of_truth(phase & 1, 2).where(result[2:] if units > _SET else 0, result[:2])
    shifted.store(chains, ODD)
    in_use.where(accumulated(kind, even, dot), even).store(chains, EVEN)
    return result


AMPS = {
    "f16v4sisoamp": Amp("F16V4", 1, half_partials=False, half_results=False),
    "f16v4sihoamp": Amp("F16V4", 1, half_partials=False, half_results=True),
    "f16v4hihoamp": Amp("F16V4", 1, half_partials=True, half_results=True),
    "f16v4hihov4amp": Amp("F16V4", 2, half_partials=True, half_results=True),
    "f8v8hihov4amp": Amp("F8V8", 2, half_partials=True, half_results=True),
    "f32sisoamp": Amp("F32", 1, half_partials=False, half_results=False),
    "f32sisov2amp": Amp("F32", 2, half_partials=False, half_results=False),
}
MEANINGS |= {mnemonic: partial(_amp, kind) for mnemonic, kind in AMPS.items()}
