"""Whole rounds of a matrix instruction. A round is one step in each phase, in order, with all four engines on.

A round swaps the even and the odd accumulators. So it gives out the sums of the round before, adds its products to the
partials that came in during the round before, and takes in partials for the next. Laid out in a row, the two sets of
accumulators followed by each round's partials, that is: round r gives out item r, and adds to item r + 1.
"""

from ipuflow.jit import counting, native, switch, when
from ipuflow.jit.records import local
from ipuflow.jit.vectors import FLOAT, HALFWORD, WORD, Vector
from ipuflow.sim.core.cpu import Cpu
from ipuflow.sim.core.matrix_runs import BLOCK, INPUTS, PARTIALS, RESULTS, SUMS, WIDE_INPUTS
from ipuflow.sim.core.numbers import from_halves, from_singles, is_stochastic, may_overflow, to_halves, to_singles
from ipuflow.sim.core.state import EVEN, ODD, UNITS, Context, Core, TileState
from ipuflow.sim.meanings.accumulators import (
    AMPS,
    Amp,
    accumulated,
    dot_products,
    phase_weights,
    ready_weights,
    widen_inputs,
)

# Those whose every step takes 64 bits of partials and gives 64 bits of results.
REPLAYED = ("f16v4hihov4amp", "f16v4sisoamp", "f8v8hihov4amp", "f32sisov2amp")
STEP_BYTES = 8

_ROUND_WORDS = BLOCK // 4  # of inputs
_SUMS_AT_ONCE = 32  # which share the loads of their weights. More would not fit in the registers of AVX2


@native
def compute_rounds(tile: TileState, number: int, core: Core, instruction: int, rounds: int) -> None:
    """From the buffer's inputs and partials to its results, and the worker's accumulators."""
    _trace_rounds(Cpu("worker", tile, number, core), instruction, rounds)


def _trace_rounds(cpu: Cpu, instruction: int, rounds: int) -> None:
    for case in switch(instruction, range(len(REPLAYED))):
        if case is not None:
            sums = _Sums(cpu, AMPS[REPLAYED[case]], rounds)
            sums.widen_operands()
            sums.multiply()
            sums.round_results()


class _Sums:
    """The row of sums, in the buffer. Each item has one FP32 value for each unit."""

    def __init__(self, cpu: Cpu, kind: Amp, rounds: int) -> None:
        self.cpu = cpu
        self.kind = kind
        self.rounds = rounds
        self.buffer = cpu.core.matrix_runs.buffer
        self.round_bytes = STEP_BYTES * kind.phases  # of partials, and of results

    def load(self, item: int) -> Vector:
        return Vector.load(self.buffer, SUMS + 4 * self.kind.units * item, FLOAT, self.kind.units)

    def store(self, item: int, sums: Vector) -> None:
        sums.store(self.buffer, SUMS + 4 * self.kind.units * item)

    def widen_operands(self) -> None:
        kind = self.kind
        chains = self.cpu.context.chains
        self.store(0, Vector.load(chains, EVEN, FLOAT, kind.units))
        self.store(1, Vector.load(chains, ODD, FLOAT, kind.units))
        for index in counting(0, self.rounds):
            inputs = widen_inputs(self.cpu, kind, Vector.load(self.buffer, INPUTS + BLOCK * index, WORD, _ROUND_WORDS))
            inputs.store(self.buffer, WIDE_INPUTS + 4 * inputs.lanes * index)
            words = Vector.load(self.buffer, PARTIALS + self.round_bytes * index, WORD, self.round_bytes // 4)
            words = words.take(self._by_unit())
            self.store(index + 2, from_halves(words) if kind.half_partials else from_singles(words))
        self.load(self.rounds + 1).store(chains, ODD)

    def multiply(self) -> None:
        """The last pass may go past the last round, into items that are no longer needed."""
        kind = self.kind
        ready_weights(self.cpu, kind)
        at_once = _SUMS_AT_ONCE // kind.units
        for first in counting(0, self.rounds, at_once):
            sums = [self.load(first + row + 1) for row in range(at_once)]
            for phase in range(kind.phases):
                weights = phase_weights(self.cpu, kind, phase)
                for row in range(at_once):
                    start = WIDE_INPUTS + 4 * kind.inputs * (kind.phases * (first + row) + phase)
                    inputs = [Vector.load(self.buffer, start + 4 * lane, FLOAT, 1) for lane in range(kind.inputs)]
                    sums[row] = accumulated(kind, sums[row], dot_products(self.cpu, weights, inputs))
            for row in range(at_once):
                self.store(first + row + 1, sums[row])
        self.load(self.rounds).store(self.cpu.context.chains, EVEN)

    def round_results(self) -> None:
        """The host rounds them all. If any is out of the ordinary, they are done again as each step would."""
        is_half = self.kind.half_results
        largest = local(Context).chains
        for index in counting(0, self.rounds):
            sums = self.load(index)
            rounded = sums.float_to_half() if is_half else from_singles(sums.view(WORD))
            rounded.view(WORD).take(self._by_step()).store(self.buffer, RESULTS + self.round_bytes * index)
            # The bits of magnitudes are in the same order as their values, with the NaNs on top.
            so_far = Vector.load(largest, 0, WORD, sums.lanes)
            magnitudes = abs(sums).view(WORD)
            (magnitudes > so_far).where(magnitudes, so_far).store(largest, 0)
        is_unusual = may_overflow(Vector.load(largest, 0, FLOAT, self.kind.units), is_half).any()
        with when(is_unusual | is_stochastic(self.cpu), rarely=True):
            for index in counting(0, self.rounds):
                self._round_each_step(index)

    def _round_each_step(self, index: int) -> None:
        pairs = self.load(index).take(2 * pair + lane for pair in self._pairs_by_step() for lane in range(2))
        lanes = self.kind.units // self.kind.phases
        self.store(index, pairs)
        for phase in counting(0, self.kind.phases):
            sums = Vector.load(self.buffer, SUMS + 4 * (self.kind.units * index + lanes * phase), FLOAT, lanes)
            results = to_halves(self.cpu, sums) if self.kind.half_results else to_singles(self.cpu, sums)
            results.view(HALFWORD).store(self.buffer, RESULTS + self.round_bytes * index + STEP_BYTES * phase)

    def _pairs_by_step(self) -> list[int]:
        """Pairs of units, in the order in which steps serve them. With two sets, the sets take turns."""
        return [0, 4, 1, 5, 2, 6, 3, 7] if self.kind.units == UNITS else [0, 1, 2, 3]

    def _by_step(self) -> list[int]:
        """The same order for the words of a round's results."""
        words = 1 if self.kind.half_results else 2
        return [words * pair + word for pair in self._pairs_by_step() for word in range(words)]

    def _by_unit(self) -> list[int]:
        order = self._by_step()
        return sorted(range(len(order)), key=order.__getitem__)
