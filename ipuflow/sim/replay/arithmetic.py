"""Whole rounds of a matrix instruction. A round is one step in each phase, in order, with all four engines on.

A round swaps the even and the odd accumulators. So it gives out the sums of the round before, adds its products to the
partials that came in during the round before, and takes in partials for the next. Laid out in a row, the two sets of
accumulators followed by each round's partials, that is: round r gives out item r, and adds to item r + 1.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Annotated, TypeAlias

from ipuflow.jit import U8, U32, Array, Record, counting, native, record, switch, when
from ipuflow.jit.records import local, prefetch
from ipuflow.jit.vectors import FLOAT, WORD, Vector
from ipuflow.sim.core.cpu import Cpu
from ipuflow.sim.core.matrix_runs import BLOCK, RESULTS, SUMS, WIDE_INPUTS, MatrixRun, StridedCopy
from ipuflow.sim.core.numbers import from_halves, from_singles, is_stochastic, may_overflow, to_halves, to_singles
from ipuflow.sim.core.state import EVEN, ODD, Core, TileState
from ipuflow.sim.meanings.accumulators import AMPS, Amp, MatrixUnit, accumulated
from ipuflow.sim.replay.moves import at_place, each_round
from ipuflow.target import memory

# Those whose every step takes 64 bits of partials and gives 64 bits of results.
REPLAYED = ("f16v4hihov4amp", "f16v4sisoamp", "f8v8hihov4amp", "f32sisov2amp")
STEP_BYTES = 8

_LANES = BLOCK // 4
_TINY = 2.0**-40
_WEIGHTS_AT_ONCE = 64  # half of the registers of AVX2

_Add: TypeAlias = Callable[[Vector, Vector], Vector]


@record
class _Extremes(Record):
    """The bits of magnitudes, which are in the same order as their values, with the NaNs on top."""

    largest_result: Annotated[Array[U32], _LANES]
    smallest_operand: Annotated[Array[U32], _LANES]  # negated, so that it is the largest too, and zeros do not count


@native
def compute_rounds(tile: TileState, number: int, core: Core, run: MatrixRun, upcoming: StridedCopy) -> None:
    """From a run's inputs and partials to the buffer's results, and the worker's accumulators.

    Meanwhile the operands of some `upcoming` rounds are fetched into the host's caches.
    """
    _trace_rounds(Cpu("worker", tile, number, core), run, upcoming)


def _trace_rounds(cpu: Cpu, run: MatrixRun, upcoming: StridedCopy) -> None:
    for case in switch(run.instruction, range(len(REPLAYED))):
        if case is not None:
            _Rounds(cpu, AMPS[REPLAYED[case]], run, upcoming).compute()


class _Rounds:
    """Each item of the row of sums has one FP32 value for each unit, in the order of `Amp.in_turns`.

    A pass takes a few phases over all the rounds, with their weights in the host's registers. The multipliers leave the
    host time for more, so the first pass also widens operands, and the last also rounds the results.
    """

    def __init__(self, cpu: Cpu, kind: Amp, run: MatrixRun, upcoming: StridedCopy) -> None:
        self.cpu = cpu
        self.kind = kind
        self.unit = MatrixUnit(cpu, kind)
        self.run = run
        self.upcoming = upcoming
        self.count = run.rounds
        self.runs = cpu.core.matrix_runs
        self.buffer = self.runs.buffer
        self.extremes = local(_Extremes)
        self.round_bytes = STEP_BYTES * kind.phases  # of partials, and of results
        self.first_sums = SUMS if kind.half_results else RESULTS  # FP32 results are the sums themselves

    def compute(self) -> None:
        kind = self.kind
        if kind.operand_type == "F32":
            # If no operand is tiny, every product and sum is a multiple of 2 ** -126, and so is never subnormal.
            for phase in range(kind.phases):
                self._note_operand(*self.unit.weights(phase))
            self._make_passes(operator.add)
            with when(self._has_tiny_operand(), rarely=True):
                self._make_passes(partial(accumulated, kind))
        else:
            self._make_passes(partial(accumulated, kind))
        chains = self.cpu.context.chains
        kind.by_unit(self._sums(self.count)).store(chains, EVEN)
        kind.by_unit(self._partials(self._at(self.run.last_partials))).store(chains, ODD)
        self._round_unusual_results()

    def _make_passes(self, add: _Add) -> None:
        kind = self.kind
        at_once = max(1, _WEIGHTS_AT_ONCE // (kind.inputs * kind.units))
        first, *middle, last = (range(phase, phase + at_once) for phase in range(0, kind.phases, at_once))
        for index, inputs, _ in self._each_round():
            self._widen_inputs(index, inputs, half=0)
        self._first_pass(self._multiplier(first, add))
        for phases in middle:
            multiply = self._multiplier(phases, add)
            for index in counting(0, self.count):
                self._put(index + 1, multiply(index, self._sums(index + 1)))
        self._last_pass(self._multiplier(last, add))

    def _each_round(self) -> Iterator[tuple[int, Array[U8], Callable[[], Vector]]]:
        """Trace a `for` body for every round. It gets the number, the inputs, and a way to read the sums to add to."""
        run = self.run
        yield 0, self._at(run.first_inputs), partial(self._accumulators, ODD)
        for index, inputs, partials in each_round(self.runs, self.cpu.memory, run.first_round, run.first_store):
            yield index + 1, inputs, partial(self._partials, partials)

    def _widen_inputs(self, index: int, data: Array[U8], half: int) -> None:
        """A half at a time, since a host is slow to multiply what it has only just widened."""
        inputs = self.unit.widen_inputs(Vector.load(data, half * BLOCK // 2, WORD, _LANES // 2))
        inputs.store(self.buffer, WIDE_INPUTS + 4 * inputs.lanes * (2 * index + half))
        self._note_operand(inputs)

    def _multiplier(self, phases: range, add: _Add) -> Callable[[int, Vector], Vector]:
        """Load the weights of some phases. Returns a function that adds a round's products in those phases to sums."""
        kind = self.kind
        weights = {phase: self.unit.weights(phase) for phase in phases}
        upcoming = self.upcoming
        # Each stream is fetched beside one of the later phases, where the host has time to spare.
        streams = [(upcoming.source, upcoming.source_step), (upcoming.target, upcoming.target_step)]
        streams = [stream for phase, stream in enumerate(streams, kind.phases // 2) if phase in phases]

        def multiply(index: int, sums: Vector) -> Vector:
            for place, step in streams:
                prefetch(self.cpu.memory, place - memory.BASE + step * index)
            for phase in phases:
                start = WIDE_INPUTS + 4 * kind.inputs * (kind.phases * index + phase)
                inputs = [Vector.load(self.buffer, start + 4 * lane, FLOAT, 1) for lane in range(kind.inputs)]
                sums = add(sums, self.unit.dot_products(weights[phase], inputs))
            return sums

        return multiply

    def _first_pass(self, multiply: Callable[[int, Vector], Vector]) -> None:
        for index, inputs, read_sums in self._each_round():
            self._widen_inputs(index, inputs, half=1)
            sums = read_sums()
            self._note_operand(sums)
            self._put(index + 1, multiply(index, sums))

    def _last_pass(self, multiply: Callable[[int, Vector], Vector]) -> None:
        self._give_out(0, self._accumulators(EVEN))
        for item in counting(1, self.count):
            self._give_out(item, multiply(item - 1, self._sums(item)))
        self._put(self.count, multiply(self.count - 1, self._sums(self.count)))
        if not self.kind.half_results:
            # Only what was in the accumulators can be subnormal: partials are flushed, and so are FP32 products.
            for item in (0, 1):
                self._put(item, from_singles(self._sums(item).view(WORD)))

    def _at(self, place: int) -> Array[U8]:
        return at_place(self.runs, self.cpu.memory, place)

    def _accumulators(self, chain: int) -> Vector:
        return self.kind.in_turns(Vector.load(self.cpu.context.chains, chain, FLOAT, self.kind.units))

    def _partials(self, data: Array[U8]) -> Vector:
        words = Vector.load(data, 0, WORD, self.round_bytes // 4)
        return from_halves(words) if self.kind.half_partials else from_singles(words)

    def _sums(self, item: int) -> Vector:
        return Vector.load(self.buffer, self.first_sums + 4 * self.kind.units * item, FLOAT, self.kind.units)

    def _put(self, item: int, sums: Vector) -> None:
        sums.store(self.buffer, self.first_sums + 4 * self.kind.units * item)

    def _note_operand(self, values: Vector) -> None:
        if self.kind.operand_type == "F32":
            _keep_largest(self.extremes.smallest_operand, _negated(abs(values).view(WORD)))

    def _has_tiny_operand(self) -> int:
        smallest = _negated(Vector.load(self.extremes.smallest_operand, 0, WORD, _LANES))
        return (smallest.differs(0) & (smallest.view(FLOAT) < _TINY)).any()

    def _give_out(self, item: int, sums: Vector) -> None:
        """The host rounds all results. Those that are out of the ordinary are done again, as each step would."""
        self._put(item, sums)
        if self.kind.half_results:
            for first in range(0, sums.lanes, _LANES):
                results = sums[first : first + _LANES].float_to_half()
                results.store(self.buffer, RESULTS + self.round_bytes * item + 2 * first)
        _keep_largest(self.extremes.largest_result, abs(sums).view(WORD))

    def _round_unusual_results(self) -> None:
        is_half = self.kind.half_results
        is_unusual = may_overflow(Vector.load(self.extremes.largest_result, 0, FLOAT, _LANES), is_half).any()
        with when(is_unusual | is_stochastic(self.cpu), rarely=True):
            for item in counting(0, self.count):
                with when(may_overflow(self._sums(item), is_half).any() | is_stochastic(self.cpu)):
                    self._round_each_step(item)

    def _round_each_step(self, item: int) -> None:
        kind = self.kind
        lanes = kind.units // kind.phases
        for phase in counting(0, kind.phases):
            sums = Vector.load(self.buffer, self.first_sums + 4 * (kind.units * item + lanes * phase), FLOAT, lanes)
            results = to_halves(self.cpu, sums) if kind.half_results else to_singles(self.cpu, sums)
            results.store(self.buffer, RESULTS + self.round_bytes * item + STEP_BYTES * phase)


def _negated(words: Vector) -> Vector:
    return words.like(0) - words


def _keep_largest(largest: Array[U32], words: Vector) -> None:
    lanes = min(words.lanes, _LANES)
    parts = [words[first : first + lanes] for first in range(0, words.lanes, lanes)]
    reduce(_larger, [*parts, Vector.load(largest, 0, WORD, lanes)]).store(largest, 0)


def _larger(a: Vector, b: Vector) -> Vector:
    return (a > b).where(a, b)
