"""Where an entry point keeps its cycle stamps, and how they become times.

Stamp i + 1 is taken when step i first ends, with steps numbered as `flattened` gives them. So a loop's own stamp ends
all its later passes. A stamp that was not written is 0, and means that no time passed.

Beside the stamps lie some counts. Coarse stamps tell how often the counter has wrapped. A *branch* is a block that runs
only if the data says so: the body of a `WhileStep`, or a side of an `IfStep`. Each has three words: how often it was
taken, and a stamp and a coarse stamp from when it first was.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import UNIT
from ipuflow.compiler.plan.steps import EntryPlan, IfStep, RepeatStep, Step, WhileStep, blocks, flattened, step_count
from ipuflow.formats.stamps import END, Profiling, Stamps, lost_to_wraps

_TAKEN, _FIRST_STAMP, _FIRST_COARSE_STAMP = _BRANCH_WORDS = range(3)
_WRAP = 2**32


@dataclass(frozen=True)
class StampLayout:
    stamps: int
    counts: int
    is_per_step: bool
    coarse: dict[int, int]  # by a loop's number in its entry point, which count is the coarse stamp at its end
    branches: dict[tuple[int, int], int]  # by a step's number and a place among its blocks, the first of its counts

    @property
    def size(self) -> int:
        return 4 * (self.stamps + self.counts)


NO_STAMPS = StampLayout(0, 0, False, {}, {})
OVERALL = StampLayout(2, 2, False, {}, {})


class Intervals(NamedTuple):
    """A call, cut at its stamps.

    Each step has one interval, and they are in the steps' order, but for a branch that a loop first took in a later
    pass. Its steps come when they ran, and so they cut the loop's own interval in two.
    """

    times: Ints  # by tile, from the earliest stamp: one more than there are intervals
    steps: Ints  # by interval, its step's number in the entry point
    passes: Ints  # by step, how often it was taken


def stamp_layout(entry: EntryPlan, profiling: Profiling) -> StampLayout:
    steps = list(flattened(entry.steps))
    if profiling == "off":
        return NO_STAMPS
    if profiling == "overall" or not steps:
        return OVERALL
    loops = [number for number, step in enumerate(steps) if isinstance(step, RepeatStep | WhileStep)]
    coarse = {number: place for place, number in enumerate(loops, OVERALL.counts)}
    counts = OVERALL.counts + len(loops)
    branches = {}
    for number, step in enumerate(steps):
        for side in _branches_of(step):
            branches[number, side] = counts
            counts += len(_BRANCH_WORDS)
    return StampLayout(len(steps) + 1, counts, True, coarse, branches)


def _branches_of(step: Step) -> list[int]:
    """Their places among the step's blocks."""
    if isinstance(step, IfStep):
        return [side for side, block in enumerate(blocks(step)) if block]
    return [1] if isinstance(step, WhileStep) else []


def stamp_bytes(plan: Plan, profiling: Profiling) -> int:
    """The entry points share one buffer."""
    return round_up(max(stamp_layout(entry, profiling).size for entry in plan.entries), UNIT)


def decode(plan: Plan, entry: str, stamps: Stamps) -> Intervals:
    """With only overall stamps there are two times and no steps, and branches count as never taken."""
    chosen = next(candidate for candidate in plan.entries if candidate.name == entry)
    layout = stamp_layout(chosen, "steps")
    if (layout.stamps, layout.counts) != (stamps.low.shape[1], stamps.counts.shape[1]):
        layout = OVERALL
    taken = {branch: int(stamps.counts[0, place + _TAKEN]) for branch, place in layout.branches.items()}
    passes = ints(list(_passes(chosen.steps, 0, 1, taken)))
    if not layout.is_per_step:
        return Intervals(overall_times(stamps), ints([]), passes)
    marks = _Marks(stamps, layout).in_order(chosen.steps)
    return Intervals(_times(stamps, marks), ints([mark.step for mark in marks]), passes)


def overall_times(stamps: Stamps) -> Ints:
    """For a call that is stamped only at its ends."""
    return _times(stamps, [_Mark(0, 1, None)])


def _numbered(steps: Sequence[Step], first: int) -> Iterator[tuple[int, Step, list[int]]]:
    """Each step of a block with its number, and with that of the first step in each of its own blocks."""
    for step in steps:
        firsts = []
        for block in blocks(step):
            firsts.append(first)
            first += step_count(block)
        yield first, step, firsts
        first += 1


def _passes(steps: Sequence[Step], first: int, times: int, taken: dict[tuple[int, int], int]) -> Iterator[int]:
    """How often each step was taken, if the block that holds them was taken so many `times`."""
    for number, step, firsts in _numbered(steps, first):
        for side, block in enumerate(blocks(step)):
            if isinstance(step, RepeatStep):
                own = times * step.count
            elif isinstance(step, WhileStep) and side == 0:  # the condition is tested once more than the body runs
                own = times + taken.get((number, 1), 0)
            else:
                own = taken.get((number, side), 0)
            yield from _passes(block, firsts[side], own, taken)
        yield times


class _Mark(NamedTuple):
    """The end of an interval."""

    step: int
    column: int  # of its stamp, with the counts set after the stamps
    coarse: int | None  # which count is its coarse stamp


class _Marks:
    """Puts the stamps in order of time. All tiles take the same way through a program, so the first tile's decide."""

    def __init__(self, stamps: Stamps, layout: StampLayout) -> None:
        self._stamps = stamps
        self._layout = layout
        self._words: list[int] = [*stamps.low[0].tolist(), *stamps.counts[0].tolist()]
        self._timed: list[tuple[int, _Mark]] = []
        self._late: list[tuple[int, _Mark, tuple[int, ...]]] = []  # the starts of branches, and the loops around them

    def in_order(self, steps: Sequence[Step]) -> list[_Mark]:
        self._walk(steps, 0, 0, ())
        ends = {mark.step: time for time, mark in self._timed}
        starts = []
        for time, mark, loops in self._late:
            interrupted = next((loop for loop in loops if ends[loop] > time), loops[-1])
            starts.append((time, mark._replace(step=interrupted)))
        return [mark for _, mark in sorted([*starts, *self._timed], key=lambda timed: timed[0])]

    def _walk(self, steps: Sequence[Step], first: int, now: int, loops: tuple[int, ...]) -> int:
        """Time a block that starts at `now`, and return its end. `loops` are those around it, innermost first."""
        for number, step, firsts in _numbered(steps, first):
            end = _Mark(number, number + 1, self._layout.coarse.get(number))
            inner = loops if isinstance(step, IfStep) else (number, *loops)
            for side, block in enumerate(blocks(step)):
                start = self._start_of_branch(number, side) if loops and block else None
                if start and self._is_late(start, end, now):
                    self._late.append((self._time(start, now), start, loops))
                    self._walk(block, firsts[side], self._time(start, now), inner)
                else:
                    now = self._walk(block, firsts[side], now, inner)
            now = self._time(end, now)
            self._timed.append((now, end))
        return now

    def _start_of_branch(self, number: int, side: int) -> _Mark | None:
        """None if the block is no branch, or was never taken."""
        place = self._layout.branches.get((number, side))
        if place is None or not self._stamps.counts[0, place + _TAKEN]:
            return None
        return _Mark(number, self._layout.stamps + place + _FIRST_STAMP, place + _FIRST_COARSE_STAMP)

    def _is_late(self, start: _Mark, end: _Mark, now: int) -> bool:
        """Whether a branch was first taken after the first `end` of the step that holds it."""
        return self._time(start, now) > self._time(end, now)

    def _time(self, mark: _Mark, now: int) -> int:
        """In cycles from the tile's first stamp, given a time that is no later."""
        if not (stamp := self._words[mark.column]):
            return now
        time = now + (stamp - self._words[0] - now) % _WRAP
        if mark.coarse is None:
            return time
        return time + int(lost_to_wraps(ints([time]), self._stamps.counts[:1], mark.coarse)[0])


def _times(stamps: Stamps, marks: Sequence[_Mark]) -> Ints:
    low = np.hstack([stamps.low, stamps.counts])[:, [0, *(mark.column for mark in marks)]]
    is_written = low != 0
    is_written[:, [0, -1]] = True
    latest = np.maximum.accumulate(np.where(is_written, np.arange(low.shape[1]), 0), axis=1)
    low = np.take_along_axis(low, latest, axis=1)
    times: Ints = np.cumsum(np.diff(low, axis=1, prepend=low[:, :1]), axis=1, dtype=np.int64)
    coarse = [(column, mark.coarse) for column, mark in enumerate(marks, 1) if mark.coarse is not None]
    for column, place in [*coarse, (len(marks), END)]:
        lost = lost_to_wraps(times[:, column], stamps.counts, place)
        times[:, column:] += np.where(is_written[:, column], lost, 0)[:, None]
    return times + stamps.starts[:, None]
