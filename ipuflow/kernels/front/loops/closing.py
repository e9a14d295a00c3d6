"""Making one loop of some passes, once it is decided how they run."""

import ast
import math
from collections.abc import Container
from dataclasses import dataclass, replace

from ipuflow.kernels import integers
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.branches import BranchTracer
from ipuflow.kernels.front.loops import shares, streams, widening
from ipuflow.kernels.front.loops.drafts import LoopDraft, assigned_in, draft_loop
from ipuflow.kernels.front.loops.shares import Sharing
from ipuflow.kernels.front.values import LaneValue
from ipuflow.kernels.front.variables import Undefined
from ipuflow.kernels.ir import MOST_REPEATS, Affine, SsaLoop, SsaNode
from ipuflow.kernels.tactics import Tactic
from ipuflow.kernels.types import I32, Type
from ipuflow.target.chip import WORKERS

_MOST_OPERATIONS_VERSIONED = 80


@dataclass(frozen=True)
class Passes:
    """All of a loop's, or some of them."""

    start: SsaNode
    step: int
    count: SsaNode
    limit: Affine  # the count, before it was kept from being negative
    expected: float
    lanes: tuple[int, ...] = (0,)  # what each lane adds to the loop's variable
    is_shared: bool = False
    is_promised: bool = False  # to be independent
    sharing: Sharing | None = None  # of a shared loop, once its passes have been looked at singly


class LoopCloser(BranchTracer):
    def _lose_variables(self, statement: ast.For, kept: Container[str] = ()) -> None:
        lost = (name for name in assigned_in(statement) if name not in kept)
        self.names.update(dict.fromkeys(lost, Undefined("", lost_in=statement)))

    def _variable(self, passes: Passes, index: SsaNode) -> LaneValue:
        first = integers.add(self.b, passes.start, integers.scale(self.b, index, passes.step))
        parts = tuple(integers.add_constant(self.b, first, lane) for lane in passes.lanes)
        return LaneValue(Type(I32, len(parts)), parts)

    def _draft(self, statement: ast.For, passes: Passes) -> LoopDraft:
        def begin(loop: SsaLoop) -> None:
            loop.index = integers.bounded(self.b.phi(loop.header, [], passes.count), 0, passes.count.high - 1)
            self.limits[loop.index] = passes.limit
            self.loop_counts.add(passes.count)
            if passes.is_shared:
                self.shared_indices.add(loop.index)
            self.memory.guards += (passes.count,)
            self.assign(statement.target, self._variable(passes, loop.index))

        return draft_loop(self, statement, begin)

    def _keep_touches(self, draft: LoopDraft, passes: Passes) -> None:
        """The loops around one that was traced in several pieces are judged by what its source said."""
        if not passes.is_shared:
            self.memory.touches[draft.mark.lengths[2] :] = draft.touches

    def _has_costly_count(self, passes: Passes, draft: LoopDraft) -> bool:
        """A count that may be 0, or too large for one `rpt`, costs a short inner loop several tests at each start."""
        is_inner = bool(draft.mark.block.loops) and not passes.is_shared and not self.in_library
        is_small = len(draft.blocks) == 1 and len(draft.blocks[0].nodes) <= _MOST_OPERATIONS_VERSIONED
        is_candidate = is_inner and is_small and passes.count.high > MOST_REPEATS and not self.b.is_rare
        return is_candidate and self.choices.is_users and self.choices.tactics.uses(Tactic.SHORT_COUNTS)

    def _close_by_count(self, statement: ast.For, passes: Passes, draft: LoopDraft) -> None:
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

    def _close(self, statement: ast.For, passes: Passes, draft: LoopDraft) -> None:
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
