"""Whole rounds of a matrix instruction. A round is one step in each phase, in order, with all four engines on.

A round swaps the even and the odd accumulators. So it gives out the sums of the round before, adds its products to the
partials that came in during the round before, and takes in partials for the next. Laid out in a row, the two sets of
accumulators followed by each round's partials, that is: round r gives out item r, and adds to item r + 1.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Annotated

from ipuflow.jit import F32, U32, Array, Record, counting, native, record, switch, when
from ipuflow.jit.records import local, prefetch, view
from ipuflow.jit.vectors import FLOAT, WORD, Vector
from ipuflow.sim.core.cpu import Cpu
from ipuflow.sim.core.matrix_runs import BLOCK, RESULTS, SUMS, WIDE_INPUTS, MatrixRun
from ipuflow.sim.core.numbers import from_halves, from_singles, is_stochastic, may_overflow, to_halves, to_singles
from ipuflow.sim.core.state import EVEN, ODD, UNITS, Core, TileState
from ipuflow.sim.meanings.accumulators import (
    AMPS,
    Amp,
    accumulated,
    dot_products,
    phase_weights,
    ready_weights,
    widen_inputs,
)
from ipuflow.sim.replay.moves import each_round
from ipuflow.target import memory

# Those whose every step takes 64 bits of partials and gives 64 bits of results.
REPLAYED = ("f16v4hihov4amp", "f16v4sisoamp", "f8v8hihov4amp", "f32sisov2amp")
STEP_BYTES = 8

_LANES = BLOCK // 4
_TINY = 2.0**-40
_WEIGHTS_AT_ONCE = 64  # half of the registers of AVX2


@record
class _Lanes(Record):
    words: Annotated[Array[U32], _LANES]


@native
def compute_rounds(tile: TileState, number: int, core: Core, run: MatrixRun, upcoming: MatrixRun) -> None:
    """From a run's inputs and partials to the buffer's results, and the worker's accumulators."""
    _trace_rounds(Cpu("worker", tile, number, core), run, upcoming)


def _trace_rounds(cpu: Cpu, run: MatrixRun, upcoming: MatrixRun) -> None:
    for case in switch(run.instruction, range(len(REPLAYED))):
        if case is not None:
            _Rounds(cpu, AMPS[REPLAYED[case]], run).compute(upcoming)


class _Rounds:
    """Each item of the row of sums has one FP32 value for each unit."""

    def __init__(self, cpu: Cpu, kind: Amp, run: MatrixRun) -> None:
        self.cpu = cpu
        self.kind = kind
        self.run = run
        self.count = run.rounds
        self.buffer = cpu.core.matrix_runs.buffer
        self.round_bytes = STEP_BYTES * kind.phases  # of partials, and of results

    def compute(self, upcoming: MatrixRun) -> None:
        chains = self.cpu.context.chains
        self._put(0, Vector.load(chains, EVEN, FLOAT, self.kind.units))
        self._put(1, Vector.load(chains, ODD, FLOAT, self.kind.units))
        self._widen_operands()
        ready_weights(self.cpu, self.kind)
        if self.kind.operand_type == "F32":
            may_flush = self._has_tiny_operands()
            with when(may_flush):
                self._multiply(upcoming, partial(accumulated, self.kind))
            with when(may_flush == 0):
                self._multiply(upcoming, operator.add)
        else:
            self._multiply(upcoming, partial(accumulated, self.kind))
        self._sums(self.count).store(chains, EVEN)
        self._sums(self.count + 1).store(chains, ODD)
        self._round_results()

    def _sums(self, item: int) -> Vector:
        return Vector.load(self.buffer, SUMS + 4 * self.kind.units * item, FLOAT, self.kind.units)

    def _put(self, item: int, sums: Vector) -> None:
        sums.store(self.buffer, SUMS + 4 * self.kind.units * item)

    def _widen_operands(self) -> None:
        cpu = self.cpu
        run = self.run
        runs = cpu.core.matrix_runs
        for index, data in each_round(runs, cpu.memory, run.first_input, run.first_partial):
            inputs = widen_inputs(cpu, self.kind, Vector.load(data, 0, WORD, _LANES))
            inputs.store(self.buffer, WIDE_INPUTS + 4 * inputs.lanes * index)
        order = self._words_by_step()
        by_unit = sorted(range(len(order)), key=order.__getitem__)
        for index, data in each_round(runs, cpu.memory, run.first_partial, run.first_store):
            if self.kind.half_partials:
                low, high = (Vector.load(data, start, WORD, _LANES // 2) for start in (0, BLOCK // 2))
                first, second = (from_halves(low.take(lanes, high)) for lanes in _halves(by_unit))
                self._put(index + 2, first.join(second))
            else:
                self._put(index + 2, from_singles(Vector.load(data, 0, WORD, len(order)).take(by_unit)))

    def _has_tiny_operands(self) -> int:
        """If no FP32 operand is tiny, every product and sum is a multiple of 2 ** -126, and so is never subnormal."""
        found = local(_Lanes).words
        operands = [
            (self.cpu.tile.weights, self.kind.phases * UNITS),
            (view(self.buffer, WIDE_INPUTS, F32), self.kind.phases * self.count),
            (view(self.buffer, SUMS + 4 * UNITS, F32), UNITS * self.count),
        ]
        for array, length in operands:
            for index in counting(0, length, _LANES):
                values = Vector.load(array, index, FLOAT, _LANES)
                is_tiny = (abs(values) < _TINY) & values.differs(0)
                (Vector.load(found, 0, WORD, _LANES) | is_tiny.convert("sext", WORD)).store(found, 0)
        return Vector.load(found, 0, WORD, _LANES).differs(0).any()

    def _multiply(self, upcoming: MatrixRun, add: Callable[[Vector, Vector], Vector]) -> None:
        """A few phases at a time go over all the rounds, with their weights in the host's registers.

        Memory is idle meanwhile, so the first two passes fetch the operands of the `upcoming` run into the caches.
        """
        cpu = self.cpu
        kind = self.kind
        at_once = max(1, _WEIGHTS_AT_ONCE // (kind.inputs * kind.units))
        wanted = [cpu.core.matrix_runs.moves[index] for index in (upcoming.most_inputs, upcoming.most_partials)]
        streams = [(move.source - memory.BASE, move.source_step) for move in wanted]
        for number, first in enumerate(range(0, kind.phases, at_once)):
            weights = {phase: phase_weights(cpu, kind, phase) for phase in range(first, first + at_once)}
            for index in counting(0, self.count):
                for start, step in streams[number : number + 1]:
                    prefetch(cpu.memory, start + step * index)
                sums = self._sums(index + 1)
                for phase, of_phase in weights.items():
                    start = WIDE_INPUTS + 4 * kind.inputs * (kind.phases * index + phase)
                    inputs = [Vector.load(self.buffer, start + 4 * lane, FLOAT, 1) for lane in range(kind.inputs)]
                    sums = add(sums, dot_products(cpu, of_phase, inputs))
                self._put(index + 1, sums)

    def _round_results(self) -> None:
        """The host rounds them all. Those that are out of the ordinary are done again, as each step would."""
        is_half = self.kind.half_results
        largest = local(_Lanes).words
        for index in counting(0, self.count):
            sums = self._sums(index)
            start = RESULTS + self.round_bytes * index
            if is_half:
                low, high = (sums[first : first + _LANES].float_to_half().view(WORD) for first in (0, _LANES))
                for offset, lanes in zip((0, BLOCK // 2), _halves(self._words_by_step()), strict=True):
                    low.take(lanes, high).store(self.buffer, start + offset)
            else:
                from_singles(sums.view(WORD)).take(self._words_by_step()).store(self.buffer, start)
            # The bits of magnitudes are in the same order as their values, with the NaNs on top.
            magnitudes = [abs(sums[first : first + _LANES]).view(WORD) for first in range(0, sums.lanes, _LANES)]
            reduce(_larger, [*magnitudes, Vector.load(largest, 0, WORD, _LANES)]).store(largest, 0)
        is_unusual = may_overflow(Vector.load(largest, 0, FLOAT, _LANES), is_half).any()
        with when(is_unusual | is_stochastic(self.cpu), rarely=True):
            for index in counting(0, self.count):
                with when(may_overflow(self._sums(index), is_half).any() | is_stochastic(self.cpu)):
                    self._round_each_step(index)

    def _round_each_step(self, index: int) -> None:
        kind = self.kind
        lanes = kind.units // kind.phases
        self._put(index, self._sums(index).take(2 * pair + lane for pair in self._pairs_by_step() for lane in range(2)))
        for phase in counting(0, kind.phases):
            sums = Vector.load(self.buffer, SUMS + 4 * (kind.units * index + lanes * phase), FLOAT, lanes)
            results = to_halves(self.cpu, sums) if kind.half_results else to_singles(self.cpu, sums)
            results.store(self.buffer, RESULTS + self.round_bytes * index + STEP_BYTES * phase)

    def _pairs_by_step(self) -> list[int]:
        """Pairs of units, in the order in which a round serves them. With two sets, the sets take turns."""
        return [0, 4, 1, 5, 2, 6, 3, 7] if self.kind.units == UNITS else [0, 1, 2, 3]

    def _words_by_step(self) -> list[int]:
        """The same order, for the words of a round's partials or results."""
        words = 1 if self.kind.half_results else 2
        return [words * pair + word for pair in self._pairs_by_step() for word in range(words)]


def _halves(lanes: list[int]) -> tuple[list[int], list[int]]:
    """Hosts are quicker at picking lanes from two short vectors than across a long one."""
    return lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]


def _larger(a: Vector, b: Vector) -> Vector:
    return (a > b).where(a, b)
