"""Running the passes of one loop as several loops, such as a widened one and the passes that are left over."""

import ast
from abc import abstractmethod
from dataclasses import replace
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.context import number
from ipuflow.kernels.front.loops import reductions, shares, unrolling
from ipuflow.kernels.front.loops.closing import LoopCloser, Passes
from ipuflow.kernels.front.loops.drafts import LoopDraft
from ipuflow.kernels.front.loops.reductions import Totals
from ipuflow.kernels.front.loops.shares import Sharing
from ipuflow.kernels.front.loops.widening import Widening
from ipuflow.kernels.front.values import scalar, typed
from ipuflow.kernels.ir import Affine, SsaNode
from ipuflow.target.chip import WORKERS


class LoopSplitter(LoopCloser):
    @abstractmethod
    def _run_passes(self, statement: ast.For, passes: Passes, may_widen: bool = False) -> None: ...

    def _widen(self, statement: ast.For, passes: Passes, plan: Widening, totals: Totals) -> bool:
        """Trace the body again with a vector for its variable. That fails if, say, an inner loop depends on it."""
        b = self.b
        mark = self.mark()
        notes = len(b.notes)
        b.open([b.block], b.block.loops)
        try:
            self._run_widened(statement, passes, plan, totals)
        except MistakeError:
            self.go_back(mark)
            return False
        b.notes[notes:] = [note for note in b.notes[notes:] if not note.is_of_widening]
        self.obstacles += 1
        self.note_inner_loop()
        return True

    def _run_widened(self, statement: ast.For, passes: Passes, plan: Widening, totals: Totals) -> None:
        b = self.b
        lanes = plan.lanes
        before = integers.extreme(b, "min", passes.count, b.constant(plan.head))
        rest = integers.assume(b, integers.subtract(b, passes.count, before), 0, passes.count.high)
        shares_end = plan.has_long_passes and passes.is_shared and not totals
        if shares_end:
            after = shares.left_single(self, rest)
            paired = integers.assume(b, integers.subtract(b, rest, after), 0, passes.count.high)
            vectors = integers.shift_right(b, paired, b.constant(1), False)
        else:
            vectors = integers.shift_right(b, rest, b.constant(lanes // 2), False)
            after = integers.bit_and(b, rest, b.constant(lanes - 1))
        start = integers.add_constant(b, passes.start, plan.head)
        end = integers.add(b, start, integers.scale(b, vectors, lanes))
        expected = vectors.low if vectors.op == "constant" else max((passes.expected - plan.head) // lanes, 1)
        main = Passes(start, lanes, vectors, Affine.of(vectors), expected, tuple(range(lanes)))
        has_paired_ends = plan.is_independent and not totals and passes.count.op == "constant"
        if not has_paired_ends:
            self._run_few(statement, passes, passes.start, before, totals)
        kept_in_lanes = {} if plan.sums_in_order else totals
        with (
            reductions.in_lanes(self, kept_in_lanes, lanes),
            self.widened(lanes, plan.specialised | plan.sums_in_order),
        ):
            self._run_passes(statement, replace(main, is_shared=passes.is_shared, sharing=passes.sharing))
        self._lose_variables(statement, totals)
        if shares_end:
            self._run_one_each(statement, end, after)
        elif has_paired_ends:
            ends = [*range(passes.count.low - after.low, passes.count.low), *range(plan.head)]
            self._run_in_pairs(statement, passes, ends, plan)
        else:
            self._run_few(statement, passes, end, after, totals)

    def _run_few(
        self,
        statement: ast.For,
        whole: Passes,
        start: SsaNode,
        count: SsaNode,
        totals: Totals,
        lanes: tuple[int, ...] = (0,),
    ) -> None:
        """The passes at either end of a widened loop. One worker does them all, so they may split words."""
        expected = (count.low + count.high) / 2
        if whole.is_shared:
            count = shares.for_one_worker(self, count)
        self._run_passes(statement, Passes(start, 1, count, Affine.of(count), expected, lanes))
        self._lose_variables(statement, totals)

    def _run_one_each(self, statement: ast.For, start: SsaNode, count: SsaNode) -> None:
        """Up to six passes, from the last worker back, as the last have least of the loop before."""
        turn = integers.subtract(self.b, self.b.constant(WORKERS - 1), self.worker)
        mine = integers.less(self.b, turn, count)
        self._run_passes(statement, Passes(integers.add(self.b, start, turn), 1, mine, Affine.of(mine), 1))
        self._lose_variables(statement)

    def _run_in_pairs(self, statement: ast.For, whole: Passes, positions: list[int], plan: Widening) -> None:
        """Any two independent passes can be the lanes of one, even the first and the last."""
        for at in range(0, len(positions), 2):
            lanes = tuple(positions[at : at + 2])
            with self.widened(len(lanes), plan.specialised):
                self._run_few(statement, whole, whole.start, self.b.constant(1), {}, lanes)

    def _run_two_at_a_time(self, statement: ast.For, passes: Passes, draft: LoopDraft) -> None:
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
        self._run_passes(statement, Passes(end, passes.step, odd, Affine.of(odd), expected))
        self._keep_touches(draft, passes)

    def _share_if_safe(self, statement: ast.For, passes: Passes, sharing: Sharing) -> None:
        """The loop is compiled twice, and a test chooses between six workers and one."""
        assert sharing.if_only
        notes = self.b.notes

        def alone() -> None:
            count = len(notes)
            self._run_passes(statement, replace(passes, sharing=sharing._replace(if_only=None)))
            del notes[count:]

        shared = replace(passes, sharing=Sharing(is_independent=not self.names_workers))
        may_meet, starts = sharing.if_only
        if starts:
            self.is_sharing = False  # the workers wait for each other's findings
            falls = self.library("_ever_falls", starts, scalar(passes.count))
            self.is_sharing = True
            may_meet = integers.bit_or(self.b, may_meet, typed(self.b, number(falls)).parts[0])
        is_safe = integers.is_zero(self.b, may_meet)
        self.branch(is_safe, partial(self._run_passes, statement, shared, True), alone, is_guard=False, chance=1)
        self.note(statement, f"this loop is tested as it starts, and is not shared if {sharing.why_one_worker}")
