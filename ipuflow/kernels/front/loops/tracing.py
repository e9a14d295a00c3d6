"""Deciding how a loop runs: unrolled, widened, streamed, and shared among the workers."""

import ast
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import operators
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.builtins import MOST_UNROLLED, Range
from ipuflow.kernels.front.context import Mode, Region, number
from ipuflow.kernels.front.loops import reductions, shares, unrolling, widening
from ipuflow.kernels.front.loops.closing import Passes
from ipuflow.kernels.front.loops.drafts import LoopDraft, draft_loop, run_pass
from ipuflow.kernels.front.loops.splitting import LoopSplitter
from ipuflow.kernels.front.loops.widening import NotWidened
from ipuflow.kernels.front.values import scalar, typed
from ipuflow.kernels.front.variables import Join, describe
from ipuflow.kernels.ir import HIGHEST, Affine
from ipuflow.kernels.tactics import Tactic

_DEEPEST = 12
_MOST_PASSES_UNROLLED = 8
_MOST_OPERATIONS_UNROLLED = 48
# The passes that a loop is supposed to have when estimates are compared, if its count is not a constant.
_USUAL_PASSES = 32
_USUAL_ROWS = 96
_USUAL_ELEMENTS = 720


class LoopTracer(LoopSplitter):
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
        passes = Passes(span.start, span.step, count, Affine.of(distance if size == 1 else count), expected)
        if is_shared:
            self._run_shared(statement, replace(passes, is_shared=True, is_promised=span.is_promised))
        else:
            self._note_if_serial(statement)
            self._run_passes(statement, passes, may_widen=self.lanes == 1 and not self.b.is_rare)

    def _run_shared(self, statement: ast.For, passes: Passes) -> None:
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

    def _run_passes(self, statement: ast.For, passes: Passes, may_widen: bool = False) -> None:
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
            totals, in_order = reductions.to_widen(statement, draft, passes.is_shared)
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
        if (
            may_widen
            and unrolling.may_gain(statement, draft, passes.expected)
            and self.choices.tactics.uses(Tactic.UNROLL)
        ):
            self._run_two_at_a_time(statement, passes, draft)
        elif self._has_costly_count(passes, draft):
            self._close_by_count(statement, passes, draft)
        else:
            self._close(statement, passes, draft)
        if refusal.reason and not draft.has_loops:
            self.note(statement, f"this loop is not widened, because {refusal.reason}", is_of_widening=True)


def _is_short(draft: LoopDraft, count: int) -> bool:
    if count == 1:
        return True
    if count > _MOST_PASSES_UNROLLED or len(draft.blocks) > 1:
        return False
    size = sum(node.affine is None and node.op not in ("lane", "pack") for node in draft.blocks[0].nodes)
    return count * size <= _MOST_OPERATIONS_UNROLLED
