"""Where an entry point keeps its cycle stamps, and how they become times.

Step i lasts from stamp i to stamp i + 1, with steps numbered as `flattened` gives them. A loop's steps are stamped in
its first pass only, so the loop's own span is all its later passes. A stamp that was not written is 0, and means
that no time passed. Beside the stamps lie some counts: coarse stamps that tell how often the counter has wrapped,
and how often each `WhileStep` body and `IfStep` branch was taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, round_up
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import UNIT
from ipuflow.compiler.plan.steps import EntryPlan, IfStep, RepeatStep, Step, WhileStep, flattened, step_count
from ipuflow.formats.stamps import END, Profiling, Stamps, lost_to_wraps


@dataclass(frozen=True)
class StampLayout:
    stamps: int
    counts: int
    is_per_step: bool
    coarse: dict[int, int]  # by a loop's number in its entry point, which count is the coarse stamp at its end
    taken: dict[int, int]  # the same, for the count of a `WhileStep` or an `IfStep`

    @property
    def size(self) -> int:
        return 4 * (self.stamps + self.counts)


NO_STAMPS = StampLayout(0, 0, False, {}, {})
OVERALL = StampLayout(2, 2, False, {}, {})


def stamp_layout(entry: EntryPlan, profiling: Profiling) -> StampLayout:
    steps = list(flattened(entry.steps))
    if profiling == "off":
        return NO_STAMPS
    if profiling == "overall" or not steps:
        return OVERALL
    loops = [number for number, step in enumerate(steps) if isinstance(step, RepeatStep | WhileStep)]
    choices = [number for number, step in enumerate(steps) if isinstance(step, WhileStep | IfStep)]
    coarse = {number: place for place, number in enumerate(loops, OVERALL.counts)}
    taken = {number: place for place, number in enumerate(choices, OVERALL.counts + len(loops))}
    return StampLayout(len(steps) + 1, OVERALL.counts + len(loops) + len(choices), True, coarse, taken)


def stamp_bytes(plan: Plan, profiling: Profiling) -> int:
    """The entry points share one buffer."""
    return round_up(max(stamp_layout(entry, profiling).size for entry in plan.entries), UNIT)


def decode(plan: Plan, entry: str, stamps: Stamps) -> tuple[Ints, Ints]:
    """By tile, the times from the earliest stamp; and how often each of the entry point's steps was taken.

    With only overall stamps there are two times, and steps that depend on data count as never taken.
    """
    chosen = next(candidate for candidate in plan.entries if candidate.name == entry)
    layout = stamp_layout(chosen, "steps")
    if (layout.stamps, layout.counts) != (stamps.low.shape[1], stamps.counts.shape[1]):
        layout = OVERALL
    passes: list[int] = []
    _count_passes(chosen.steps, 1, {number: int(stamps.counts[0, at]) for number, at in layout.taken.items()}, passes)
    return _times(stamps, layout), np.array(passes, np.int64)


def overall_times(stamps: Stamps) -> Ints:
    """For a call that is stamped only at its ends."""
    return _times(stamps, OVERALL)


def _times(stamps: Stamps, layout: StampLayout) -> Ints:
    is_written = stamps.low != 0
    is_written[:, [0, -1]] = True
    latest = np.maximum.accumulate(np.where(is_written, np.arange(layout.stamps), 0), axis=1)
    low = np.take_along_axis(stamps.low, latest, axis=1)
    times: Ints = np.cumsum(np.diff(low, axis=1, prepend=low[:, :1]), axis=1, dtype=np.int64)
    for number, place in [*layout.coarse.items(), (layout.stamps - 2, END)]:
        lost = lost_to_wraps(times[:, number + 1], stamps.counts, place)
        times[:, number + 1 :] += np.where(is_written[:, number + 1], lost, 0)[:, None]
    return times + stamps.starts[:, None]


def _count_passes(steps: Sequence[Step], times: int, taken: dict[int, int], passes: list[int]) -> None:
    """Add to `passes` how often each step was taken, if the block that holds them was taken so many `times`."""
    for step in steps:
        own = taken.get(len(passes) + step_count([step]) - 1, 0)
        match step:
            case RepeatStep():
                _count_passes(step.body, times * step.count, taken, passes)
            case WhileStep():
                _count_passes(step.condition, times + own, taken, passes)
                _count_passes(step.body, own, taken, passes)
            case IfStep():
                _count_passes(step.then, own, taken, passes)
                _count_passes(step.otherwise, times - own if taken else 0, taken, passes)
        passes.append(times)
