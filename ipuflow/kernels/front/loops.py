"""Deciding how a loop runs: unrolled, widened, streamed, and shared among the workers."""

import ast
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import dependence, operators, reductions, sharing, streams
from ipuflow.kernels.front.builtins import MOST_UNROLLED, Range
from ipuflow.kernels.front.context import Mode, Region, number
from ipuflow.kernels.front.drafts import Draft, assigned_in, draft_loop, run_pass
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.front.reductions import Totals
from ipuflow.kernels.front.statements import Interpreter
from ipuflow.kernels.front.values import LaneValue, scalar, typed
from ipuflow.kernels.front.variables import Join, Undefined, describe
from ipuflow.kernels.ir import HIGHEST, Affine, SsaLoop, SsaNode
from ipuflow.kernels.types import I32, Type
from ipuflow.target.chip import WORKERS

_DEEPEST = 12
_MOST_PASSES_UNROLLED = 8
_MOST_OPERATIONS_UNROLLED = 48


@dataclass(frozen=True)
class _Passes:
    start: SsaNode
    step: int
    count: SsaNode
    limit: Affine  # the count, before it was kept from being negative
    lanes: int = 1
    is_shared: bool = False


class LoopTracer(Interpreter):
    def run_loop(self, statement: ast.For | ast.While) -> None:
        if len(self.b.block.loops) >= _DEEPEST:
            raise MistakeError(f"loops nest at most {_DEEPEST} deep")
        if isinstance(statement, ast.While):
            draft_loop(self, statement, lambda _: self._test_while(statement)).close_endless()
            self.note_obstacle()
            return
        source = self.evaluate(statement.iter)
        if isinstance(source, tuple) and len(source) <= MOST_UNROLLED:
            self._unroll(statement, source)
        elif isinstance(source, Range):
            self._run_range(statement, source)
        else:
            what = f"range, parallel, unrolled or a tuple of up to {MOST_UNROLLED:,} items"
            raise MistakeError(f"a for loop goes over {what}, not {describe(source)}")

    def _test_while(self, statement: ast.While) -> None:
        test = self.evaluate(statement.test)
        leave = partial(self.run, [ast.copy_location(ast.Break(), statement)])
        if (decided := self.decided(test)) is None:
            self.branch(integers.is_zero(self.b, self.test_of(test)), leave, lambda: None)
        elif not decided:
            leave()

    def _unroll(self, statement: ast.For, items: Iterable[object]) -> None:
        breaks = Join()
        start = self.b.block
        guards = self.memory.guards
        for item in items:
            if self.is_reachable:
                run_pass(self, statement, breaks, partial(self.assign, statement.target, item))
        self.leave(breaks)
        self.arrive(breaks, start)
        self.memory.guards = guards

    def _run_range(self, statement: ast.For, span: Range) -> None:
        b = self.b
        size = abs(span.step)
        distance = integers.subtract(b, *((span.stop, span.start) if span.step > 0 else (span.start, span.stop)))
        count = integers.extreme(b, "max", integers.add_constant(b, distance, size - 1), b.constant(0))
        count = typed(b, number(operators.divide_whole(self, scalar(count), size, False))).parts[0]
        passes = _Passes(span.start, span.step, count, Affine.of(distance if size == 1 else count))
        if span.is_parallel:
            self.need_workers()
            if self.is_sharing:
                raise MistakeError("parallel loops do not nest; make the inner or the outer one a range")
        is_outermost = self.choices.mode is Mode.HOPEFUL and not (self.is_sharing or self.in_library)
        if is_outermost and b.block.loops:
            raise self.restart(Mode.SERIAL)
        if span.is_parallel or is_outermost:
            self._run_shared(statement, replace(passes, is_shared=True))
        else:
            self._run_passes(statement, passes, may_widen=True)

    def _run_shared(self, statement: ast.For, passes: _Passes) -> None:
        first = len(self.memory.touches)
        before = self.barrier(is_needed=False)
        self.note_fence(is_barrier=False)
        self.is_sharing, self.sharing_depth = True, len(self.callers)
        try:
            self._run_passes(statement, passes, may_widen=True)
        finally:
            self.is_sharing = False
        if self.choices.mode is Mode.HOPEFUL:
            self._lose_variables(statement)
        touches = range(first, len(self.memory.touches))
        self.regions.append(Region(touches, before, self.barrier(is_needed=False), passes.count))

    def _lose_variables(self, statement: ast.For, kept: Container[str] = ()) -> None:
        lost = (name for name in assigned_in(statement) if name not in kept)
        self.names.update(dict.fromkeys(lost, Undefined("", lost_in=statement)))

    def _variable(self, passes: _Passes, index: SsaNode) -> LaneValue:
        first = integers.add(self.b, passes.start, integers.scale(self.b, index, passes.step))
        return LaneValue(
            Type(I32, passes.lanes), tuple(integers.add_constant(self.b, first, n) for n in range(passes.lanes))
        )

    def _draft(self, statement: ast.For, passes: _Passes) -> Draft:
        def begin(loop: SsaLoop) -> None:
            loop.index = integers.bounded(self.b.phi(loop.header, [], passes.count), 0, passes.count.high - 1)
            self.limits[loop.index] = passes.limit
            self.memory.guards += (passes.count,)
            self.assign(statement.target, self._variable(passes, loop.index))

        return draft_loop(self, statement, begin)

    def _run_passes(self, statement: ast.For, passes: _Passes, may_widen: bool = False) -> None:
        b = self.b
        count = integers.constant_of(passes.count)
        if passes.count.high < 1:
            return
        regions = len(self.regions)
        draft = self._draft(statement, passes)
        if passes.is_shared:
            self._check_sharing(draft, passes)
        most = dependence.most_passes(draft.loop, draft.touches, b.block.dominators) if self.is_reachable else None
        with b.at(draft.mark.block):
            passes = replace(passes, count=integers.assume(b, passes.count, high=most or HIGHEST))
        # The order of a sum in a parallel loop is not defined anyway. In any other it is, and must be kept.
        totals = reductions.find(draft) if may_widen and passes.is_shared else {}
        if may_widen and (plan := self._widening(statement, passes, draft, totals)):
            draft.discard()
            if self._widen(statement, passes, *plan, totals):
                if not passes.is_shared:  # the loops around this one are judged by what the source said
                    self.memory.touches[draft.mark.lengths[2] :] = draft.touches
                return
            draft = self._draft(statement, passes)
        if count and not passes.is_shared and len(self.regions) == regions and _is_short(draft, count):
            draft.discard()
            self._unroll(statement, [self._variable(passes, b.constant(index)) for index in range(count)])
            return
        self.note_obstacle()
        self._close(statement, passes, draft)

    def _check_sharing(self, draft: Draft, passes: _Passes) -> None:
        if draft.loop.leaves_early:
            self.refuse_to_leave("break")
        if self.choices.mode is Mode.HOPEFUL:
            has_stores = any(touch.stored for touch in draft.touches)
            uses_locals = self.b.local_size > 0
            is_fit = has_stores and not uses_locals and not draft.carries_values
            if not is_fit or not dependence.are_independent(draft.loop, draft.touches, self.limits):
                raise self.restart(Mode.SERIAL)
        elif passes.count.high > 1:
            sharing.check_passes(self, draft.loop, draft.touches, passes.count.low)

    def _widening(self, statement: ast.For, passes: _Passes, draft: Draft, totals: Totals) -> tuple[int, int] | None:
        is_simple = not (draft.has_obstacles or draft.loop.leaves_early) and (bool(totals) or not draft.carries_values)
        if passes.step != 1 or not is_simple or statement in self.choices.plain_loops:
            return None
        plan = dependence.widening(draft.loop, draft.touches, bool(totals))
        return plan if plan and passes.count.high >= sum(plan) else None

    def _widen(self, statement: ast.For, passes: _Passes, lanes: int, head: int, totals: Totals) -> bool:
        """Trace the body again with a vector for its variable. That fails if, say, it branches on an element."""
        b = self.b
        mark = self.mark()
        b.open([b.block], b.block.loops)
        before = integers.extreme(b, "min", passes.count, b.constant(head))
        rest = integers.assume(b, integers.subtract(b, passes.count, before), 0, passes.count.high)
        vectors = integers.shift_right(b, rest, b.constant(lanes // 2), False)
        after = integers.bit_and(b, rest, b.constant(lanes - 1))
        start = integers.add_constant(b, passes.start, head)
        end = integers.add(b, start, integers.scale(b, vectors, lanes))
        try:
            self._run_few(statement, passes, passes.start, before, totals)
            with reductions.in_lanes(self, totals, lanes):
                self._run_passes(statement, _Passes(start, lanes, vectors, Affine.of(vectors), lanes, passes.is_shared))
            self._lose_variables(statement, totals)
            self._run_few(statement, passes, end, after, totals)
        except MistakeError:
            self.go_back(mark)
            return False
        self.obstacles += 1
        return True

    def _run_few(self, statement: ast.For, whole: _Passes, start: SsaNode, count: SsaNode, totals: Totals) -> None:
        """The passes at either end of a widened loop. One worker does them all, so they may split words."""
        if whole.is_shared:
            count = self._for_one_worker(count)
        self._run_passes(statement, _Passes(start, 1, count, Affine.of(count)))
        self._lose_variables(statement, totals)

    def _for_one_worker(self, count: SsaNode) -> SsaNode:
        # The last worker never has more of the other passes than any other has.
        return integers.select(
            self.b, integers.equal(self.b, self.worker, self.b.constant(WORKERS - 1)), count, self.b.constant(0)
        )

    def _close(self, statement: ast.For, passes: _Passes, draft: Draft) -> None:
        b = self.b
        count = passes.count
        first = self.b.constant(0)
        stride = 1
        is_long = count.high >= streams.LEAST_PASSES * (WORKERS if passes.is_shared else 1)
        stream = streams.find(draft) if is_long and self.is_reachable and count.high < 1 << 17 else None
        if stream and statement in self.choices.plain_loops:
            stream = None
        is_tally = passes.is_shared and sharing.is_tally(self, draft.loop, self._shared_touches(draft))
        if passes.is_shared:
            touches = self._shared_touches(draft)
            boundaries = set() if is_tally else dependence.word_boundaries(draft.loop, touches, self.limits)
            with b.at(draft.mark.block):
                count, first, stride = self._share(count, boundaries, needs_runs=stream is not None)
        if stream:
            draft.discard()
            done = streams.run(self, stream, first, count)
            first = integers.add(b, first, done)
            count = integers.assume(b, integers.subtract(b, count, done), 0, count.high)
            draft = self._draft(statement, passes)
        if passes.is_shared:
            self.varying.update(draft.loop.header.phis)
        is_independent = passes.is_shared or dependence.are_independent(draft.loop, draft.touches, self.limits)
        draft.loop.is_independent = is_independent and len(self._shared_touches(draft)) == len(draft.touches)
        draft.loop.is_independent &= not is_tally and not any(touch.splits_a_word for touch in draft.touches)
        draft.close_counted(count, first, stride)
        if stream:
            self._lose_variables(statement)

    def _shared_touches(self, draft: Draft) -> list[Touch]:
        return [touch for touch in draft.touches if touch.place.arrays & ~self.memory.private]

    def _share(self, total: SsaNode, boundaries: set[int], needs_runs: bool) -> tuple[SsaNode, SsaNode, int]:
        """This worker's count, first pass and stride. A share may start only at a pass that is a boundary, modulo 4."""
        b = self.b
        worker = self.worker
        if not boundaries:
            return self._for_one_worker(total), b.constant(0), 1
        if len(boundaries) == 4 and not needs_runs:
            if total.op == "constant":
                extra = integers.less(b, worker, b.constant(total.low % WORKERS))
                return integers.add_constant(b, extra, total.low // WORKERS), worker, WORKERS
            total = integers.assume(b, total, high=HIGHEST - WORKERS)
            mine = integers.add_constant(b, integers.subtract(b, total, worker), WORKERS - 1)
            return integers.sixth(b, mine), worker, WORKERS
        group, lead = next(
            (size, -start % size)
            for size in (1, 2, 4)
            for start in range(size)
            if {*range(start, 4, size)} <= boundaries
        )
        padded = integers.add_constant(b, integers.assume(b, total, high=HIGHEST // 2), lead + group * WORKERS - 1)
        run = integers.scale(
            b, integers.sixth(b, integers.shift_right(b, padded, b.constant(group // 2), False)), group
        )
        start = integers.add_constant(b, integers.multiply(b, worker, run), -lead)
        first = integers.extreme(b, "max", start, b.constant(0))
        mine = integers.subtract(b, integers.extreme(b, "min", integers.add(b, start, run), total), first)
        least = min(run.low - lead, total.low - (WORKERS - 1) * run.high + lead)
        return integers.assume(b, integers.extreme(b, "max", mine, b.constant(0)), max(least, 0), run.high), first, 1


def _is_short(draft: Draft, count: int) -> bool:
    if count == 1:
        return True
    if count > _MOST_PASSES_UNROLLED or len(draft.blocks) > 1:
        return False
    size = sum(node.affine is None and node.op not in ("lane", "pack") for node in draft.blocks[0].nodes)
    return count * size <= _MOST_OPERATIONS_UNROLLED
