"""Deciding how a loop runs: unrolled, widened, streamed, and shared among the workers."""

import ast
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import operators
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.builtins import MOST_UNROLLED, Range
from ipuflow.kernels.front.context import Mode, Region, number
from ipuflow.kernels.front.loops import reductions, shares, streams, unrolling, widening
from ipuflow.kernels.front.loops.drafts import Draft, assigned_in, draft_loop, run_pass
from ipuflow.kernels.front.loops.reductions import Totals
from ipuflow.kernels.front.loops.shares import Sharing
from ipuflow.kernels.front.loops.widening import NotWidened, Widening
from ipuflow.kernels.front.statements import Interpreter
from ipuflow.kernels.front.values import LaneValue, scalar, typed
from ipuflow.kernels.front.variables import Join, Undefined, describe
from ipuflow.kernels.ir import HIGHEST, MOST_REPEATS, Affine, SsaLoop, SsaNode
from ipuflow.kernels.tactics import Tactic
from ipuflow.kernels.types import I32, Type
from ipuflow.target.chip import WORKERS

_DEEPEST = 12
_MOST_PASSES_UNROLLED = 8
_MOST_OPERATIONS_UNROLLED = 48
_MOST_OPERATIONS_VERSIONED = 80
# The passes that a loop is supposed to have when estimates are compared, if its count is not a constant.
_USUAL_PASSES = 32
_USUAL_ROWS = 96
_USUAL_ELEMENTS = 720


@dataclass(frozen=True)
class _Passes:
    start: SsaNode
    step: int
    count: SsaNode
    limit: Affine  # the count, before it was kept from being negative
    expected: float
    lanes: tuple[int, ...] = (0,)  # what each lane adds to the loop's variable
    is_shared: bool = False
    is_promised: bool = False
    sharing: Sharing | None = None  # of a shared loop, once its passes have been looked at singly


class LoopTracer(Interpreter):
    def run_loop(self, statement: ast.For | ast.While) -> None:
        if len(self.b.block.loops) >= _DEEPEST:
            raise MistakeError(f"loops nest at most {_DEEPEST} deep")
        if isinstance(statement, ast.While):
            self._note_if_serial(statement)
            draft_loop(self, statement, lambda _: self._test_while(statement)).close_endless()
            self.note_inner_loop()
            return
        source = self.evaluate(statement.iter)
        if isinstance(source, tuple) and len(source) <= MOST_UNROLLED:
            self._unroll(statement, source)
        elif isinstance(source, Range):
            self._run_range(statement, source)
        else:
            what = f"range, parallel, unrolled or a tuple of up to {MOST_UNROLLED:,} items"
            raise MistakeError(f"a for loop goes over {what}, not {describe(source)}")

    def _note_if_serial(self, statement: ast.For | ast.While) -> None:
        if self.choices.mode is Mode.SERIAL and not self.b.block.loops:
            self.note(statement, f"this loop runs on one worker, because {self.choices.why_serial}")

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
        if span.is_parallel:
            self.need_workers()
            if self.is_sharing:
                raise MistakeError("parallel loops do not nest; make the inner or the outer one a range")
        is_outermost = self.choices.mode is Mode.HOPEFUL and not (self.is_sharing or self.in_library)
        if is_outermost and b.block.loops:
            raise self.restart_serially("the kernel has a while loop around a for loop")
        is_shared = span.is_parallel or is_outermost
        is_innermost = not any(isinstance(node, ast.For) for inner in statement.body for node in ast.walk(inner))
        usual = _USUAL_PASSES if not is_shared else _USUAL_ELEMENTS if is_innermost else _USUAL_ROWS
        expected = count.low if count.op == "constant" else min(count.high, usual)
        passes = _Passes(span.start, span.step, count, Affine.of(distance if size == 1 else count), expected)
        if is_shared:
            self._run_shared(statement, replace(passes, is_shared=True, is_promised=span.is_promised))
        else:
            self._note_if_serial(statement)
            self._run_passes(statement, passes, may_widen=self.lanes == 1 and not self.b.is_rare)

    def _run_shared(self, statement: ast.For, passes: _Passes) -> None:
        first = len(self.memory.touches)
        before = self.barrier(is_needed=False)
        names = dict(self.names)
        self.note_fence(is_barrier=False)
        self.is_sharing = True
        self.sharing_depth = len(self.callers)
        try:
            self._run_passes(statement, passes, may_widen=True)
        finally:
            self.is_sharing = False
        if self.choices.mode is Mode.HOPEFUL:
            self._lose_variables(statement)
        elif self.choices.is_users:
            shares.mark_what_is_left(self, statement, names, before)
        touches = range(first, len(self.memory.touches))
        self.regions.append(Region(touches, before, self.barrier(is_needed=False), passes.count))

    def _lose_variables(self, statement: ast.For, kept: Container[str] = ()) -> None:
        lost = (name for name in assigned_in(statement) if name not in kept)
        self.names.update(dict.fromkeys(lost, Undefined("", lost_in=statement)))

    def _variable(self, passes: _Passes, index: SsaNode) -> LaneValue:
        first = integers.add(self.b, passes.start, integers.scale(self.b, index, passes.step))
        parts = tuple(integers.add_constant(self.b, first, lane) for lane in passes.lanes)
        return LaneValue(Type(I32, len(parts)), parts)

    def _draft(self, statement: ast.For, passes: _Passes) -> Draft:
        def begin(loop: SsaLoop) -> None:
            loop.index = integers.bounded(self.b.phi(loop.header, [], passes.count), 0, passes.count.high - 1)
            self.limits[loop.index] = passes.limit
            self.loop_counts.add(passes.count)
            if passes.is_shared:
                self.shared_indices.add(loop.index)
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
        if passes.is_shared and passes.sharing is None:
            sharing = shares.judge(draft, passes.count, passes.is_promised)
            if sharing.if_only:
                draft.discard()
                self._share_if_safe(statement, passes, sharing)
                return
            passes = replace(passes, sharing=sharing)
        most = dependence.most_passes(draft.loop, draft.touches, b.block.dominators) if self.is_reachable else None
        with b.at(draft.mark.block):
            passes = replace(passes, count=integers.assume(b, passes.count, high=most or HIGHEST))
        refusal = NotWidened("")
        if may_widen:
            # The order of a sum in a parallel loop is not defined anyway. In any other it is, and must be kept.
            totals = reductions.find(draft) if passes.is_shared or self.choices.is_users else {}
            in_order = frozenset() if passes.is_shared else reductions.sums_in_order(statement, totals)
            if not passes.is_shared and not (in_order and self.choices.tactics.uses(Tactic.WIDEN_SUMS)):
                totals = {}
            plan = widening.plan(statement, draft, passes.step, bool(totals))
            if isinstance(plan, NotWidened):
                refusal = plan
            elif passes.count.high >= plan.lanes + plan.head:
                draft.discard()
                if self._widen(statement, passes, plan._replace(sums_in_order=in_order), totals):
                    self._keep_touches(draft, passes)
                    return
                refusal = NotWidened("it branches on an element, or uses its variable where only one number will do")
                draft = self._draft(statement, passes)
        if count and not passes.is_shared and len(self.regions) == regions and _is_short(draft, count):
            draft.discard()
            self._unroll(statement, [self._variable(passes, b.constant(index)) for index in range(count)])
            return
        self.note_inner_loop()
        is_rolled = (
            may_widen and self.choices.is_users and not self.in_library and statement not in self.choices.plain_loops
        )
        if is_rolled and unrolling.may_gain(draft, passes.expected) and self.choices.tactics.uses(Tactic.UNROLL):
            self._run_two_at_a_time(statement, passes, draft)
        elif self._has_costly_count(passes, draft):
            self._close_by_count(statement, passes, draft)
        else:
            self._close(statement, passes, draft)
        if refusal.reason and not draft.has_loops:
            self.note(statement, f"this loop is not widened, because {refusal.reason}", is_of_widening=True)

    def _share_if_safe(self, statement: ast.For, passes: _Passes, sharing: Sharing) -> None:
        """The loop is compiled twice, and a test chooses between six workers and one."""
        assert sharing.if_only
        notes = self.b.notes

        def alone() -> None:
            count = len(notes)
            self._run_passes(statement, replace(passes, sharing=sharing._replace(if_only=None)))
            del notes[count:]

        shared = replace(passes, sharing=Sharing(is_independent=not self.names_workers))
        is_safe = integers.is_zero(self.b, sharing.if_only)
        self.branch(is_safe, partial(self._run_passes, statement, shared, True), alone, is_guard=False, chance=1)
        self.note(statement, f"this loop is tested as it starts, and is not shared if {sharing.why_one_worker}")

    def _keep_touches(self, draft: Draft, passes: _Passes) -> None:
        """The loops around one that was traced in several pieces are judged by what its source said."""
        if not passes.is_shared:
            self.memory.touches[draft.mark.lengths[2] :] = draft.touches

    def _widen(self, statement: ast.For, passes: _Passes, plan: Widening, totals: Totals) -> bool:
        """Trace the body again with a vector for its variable. That fails if, say, an inner loop depends on it."""
        b = self.b
        lanes = plan.lanes
        mark = self.mark()
        notes = len(b.notes)
        b.open([b.block], b.block.loops)
        before = integers.extreme(b, "min", passes.count, b.constant(plan.head))
        rest = integers.assume(b, integers.subtract(b, passes.count, before), 0, passes.count.high)
        vectors = integers.shift_right(b, rest, b.constant(lanes // 2), False)
        after = integers.bit_and(b, rest, b.constant(lanes - 1))
        shares_end = plan.has_long_passes and passes.is_shared and not totals
        if shares_end:
            after = shares.left_single(self, rest)
            paired = integers.assume(b, integers.subtract(b, rest, after), 0, passes.count.high)
            vectors = integers.shift_right(b, paired, b.constant(1), False)
        start = integers.add_constant(b, passes.start, plan.head)
        end = integers.add(b, start, integers.scale(b, vectors, lanes))
        expected = vectors.low if vectors.op == "constant" else max((passes.expected - plan.head) // lanes, 1)
        main = _Passes(start, lanes, vectors, Affine.of(vectors), expected, tuple(range(lanes)))
        main = replace(main, is_shared=passes.is_shared, sharing=passes.sharing)
        has_paired_ends = plan.is_independent and not totals and passes.count.op == "constant"
        try:
            if not has_paired_ends:
                self._run_few(statement, passes, passes.start, before, totals)
            kept_in_lanes = {} if plan.sums_in_order else totals
            with (
                reductions.in_lanes(self, kept_in_lanes, lanes),
                self.widened(lanes, plan.specialised | plan.sums_in_order),
            ):
                self._run_passes(statement, main)
            self._lose_variables(statement, totals)
            if shares_end:
                self._run_one_each(statement, end, after)
            elif has_paired_ends:
                ends = [*range(passes.count.low - after.low, passes.count.low), *range(plan.head)]
                self._run_in_pairs(statement, passes, ends, plan)
            else:
                self._run_few(statement, passes, end, after, totals)
        except MistakeError:
            self.go_back(mark)
            return False
        b.notes[notes:] = [note for note in b.notes[notes:] if not note.is_of_widening]
        self.obstacles += 1
        self.note_inner_loop()
        return True

    def _run_few(
        self,
        statement: ast.For,
        whole: _Passes,
        start: SsaNode,
        count: SsaNode,
        totals: Totals,
        lanes: tuple[int, ...] = (0,),
    ) -> None:
        """The passes at either end of a widened loop. One worker does them all, so they may split words."""
        expected = (count.low + count.high) / 2
        if whole.is_shared:
            count = shares.for_one_worker(self, count)
        self._run_passes(statement, _Passes(start, 1, count, Affine.of(count), expected, lanes))
        self._lose_variables(statement, totals)

    def _run_one_each(self, statement: ast.For, start: SsaNode, count: SsaNode) -> None:
        """Up to six passes, from the last worker back, as the last have least of the loop before."""
        turn = integers.subtract(self.b, self.b.constant(WORKERS - 1), self.worker)
        mine = integers.less(self.b, turn, count)
        self._run_passes(statement, _Passes(integers.add(self.b, start, turn), 1, mine, Affine.of(mine), 1))
        self._lose_variables(statement)

    def _run_in_pairs(self, statement: ast.For, whole: _Passes, positions: list[int], plan: Widening) -> None:
        """Any two independent passes can be the lanes of one, even the first and the last."""
        for at in range(0, len(positions), 2):
            lanes = tuple(positions[at : at + 2])
            with self.widened(len(lanes), plan.specialised):
                self._run_few(statement, whole, whole.start, self.b.constant(1), {}, lanes)

    def _run_two_at_a_time(self, statement: ast.For, passes: _Passes, draft: Draft) -> None:
        b = self.b
        draft.discard()
        b.open([b.block], b.block.loops)
        pairs = integers.shift_right(b, passes.count, b.constant(1), False)
        odd = integers.bit_and(b, passes.count, b.constant(1))
        end = integers.add(b, passes.start, integers.scale(b, pairs, 2 * passes.step))
        doubled = replace(
            passes, step=2 * passes.step, count=pairs, limit=Affine.of(pairs), expected=passes.expected // 2
        )
        self._run_passes(unrolling.doubled(statement, passes.step), doubled)
        expected = (odd.low + odd.high) / 2
        odd = shares.for_one_worker(self, odd) if passes.is_shared else odd
        self._run_passes(statement, _Passes(end, passes.step, odd, Affine.of(odd), expected))
        self._keep_touches(draft, passes)

    def _has_costly_count(self, passes: _Passes, draft: Draft) -> bool:
        """A count that may be 0, or too large for one `rpt`, costs a short inner loop several tests at each start."""
        is_inner = bool(draft.mark.block.loops) and not passes.is_shared and not self.in_library
        is_small = len(draft.blocks) == 1 and len(draft.blocks[0].nodes) <= _MOST_OPERATIONS_VERSIONED
        is_candidate = is_inner and is_small and passes.count.high > MOST_REPEATS and not self.b.is_rare
        return is_candidate and self.choices.is_users and self.choices.tactics.uses(Tactic.SHORT_COUNTS)

    def _close_by_count(self, statement: ast.For, passes: _Passes, draft: Draft) -> None:
        """One unsigned comparison sends both kinds of awkward count to a second copy of the loop."""
        b = self.b
        draft.discard()
        further = integers.build(b, passes.limit.moved(-1))

        def run_with(count: SsaNode) -> None:
            counted = replace(passes, count=count)
            self._close(statement, counted, self._draft(statement, counted))

        def usual() -> None:
            run_with(integers.add_constant(b, integers.assume(b, further, 0, MOST_REPEATS - 1), 1))

        def awkward() -> None:
            least = integers.extreme(b, "max", further, b.constant(-1))
            run_with(integers.add_constant(b, integers.assume(b, least, high=passes.count.high - 1), 1))

        is_usual = integers.less(b, further, b.constant(MOST_REPEATS), is_signed=False)
        self.branch(is_usual, usual, awkward, is_guard=False, chance=1)
        self._keep_touches(draft, passes)

    def _close(self, statement: ast.For, passes: _Passes, draft: Draft) -> None:
        b = self.b
        count = passes.count
        first = self.b.constant(0)
        stride = 1
        expected = passes.expected
        is_long = count.high >= streams.LEAST_PASSES * (WORKERS if passes.is_shared else 1)
        stream = streams.find(draft) if is_long and self.is_reachable and count.high < 1 << 17 else None
        if stream and statement in self.choices.plain_loops:
            stream = None
        why_one_worker = ""
        if passes.sharing:
            boundaries = dependence.word_boundaries(draft.loop, shares.common_touches(draft), self.limits)
            why_one_worker = passes.sharing.why_one_worker or ("" if boundaries else shares.SPLITS_WORDS)
            expected = expected if why_one_worker else math.ceil(expected / WORKERS)
            needs_runs = stream is not None or (len(passes.lanes) == 2 and widening.gains_from_runs(draft))
            with b.at(draft.mark.block):
                count, first, stride = shares.share(self, count, set() if why_one_worker else boundaries, needs_runs)
        if stream:
            draft.discard()
            done = streams.run(self, stream, first, count)
            first = integers.add(b, first, done)
            count = integers.assume(b, integers.subtract(b, count, done), 0, count.high)
            draft = self._draft(statement, passes)
        if passes.sharing:
            shares.mark_what_is_carried(statement, draft)
            is_independent = passes.sharing.is_independent
        else:
            is_independent = dependence.are_independent(draft.loop, draft.touches, self.limits)
        draft.loop.is_independent = is_independent and len(shares.common_touches(draft)) == len(draft.touches)
        draft.loop.is_independent &= not any(touch.splits_a_word for touch in draft.touches)
        draft.loop.expected_passes = expected
        draft.close_counted(count, first, stride, is_rarely_skipped=self.choices.is_users and expected > 2)
        if stream:
            self._lose_variables(statement)
        if why_one_worker:
            self.note(statement, f"this loop runs on one worker, because {why_one_worker}")


def _is_short(draft: Draft, count: int) -> bool:
    if count == 1:
        return True
    if count > _MOST_PASSES_UNROLLED or len(draft.blocks) > 1:
        return False
    size = sum(node.affine is None and node.op not in ("lane", "pack") for node in draft.blocks[0].nodes)
    return count * size <= _MOST_OPERATIONS_UNROLLED
