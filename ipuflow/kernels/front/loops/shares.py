"""Whether the workers can share a loop, which passes each of them runs, and what that leaves in its variables."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.front.analysis import dependence, races, reducing
from ipuflow.kernels.front.analysis.sharing import sources
from ipuflow.kernels.front.context import Mode, PartialValue, TraceContext
from ipuflow.kernels.front.loops.drafts import LoopDraft, assigned_in
from ipuflow.kernels.front.memory import Touch
from ipuflow.kernels.front.values import LaneValue, typed
from ipuflow.kernels.front.variables import Carried, Names, resolved
from ipuflow.kernels.ir import HIGHEST, SsaNode
from ipuflow.kernels.notes import line_mark
from ipuflow.target.chip import WORKERS

SPLITS_WORDS = "two workers might otherwise store parts of one word, and the chip stores only whole words"


class Sharing(NamedTuple):
    is_independent: bool  # so that a worker may overlap its passes
    why_one_worker: str = ""
    if_only: races.MeetingTest | None = None  # which may find, as the loop starts, that it can be shared after all


def common_touches(draft: LoopDraft) -> list[Touch]:
    """Those of arrays that all the workers see."""
    return [touch for touch in draft.touches if touch.place.arrays & ~draft.t.memory.private]


def judge(draft: LoopDraft, count: SsaNode, is_promised: bool) -> Sharing:
    """A generated kernel's `parallel` is taken at its word. A user's must be shown or promised to be safe."""
    t = draft.t
    if draft.loop.leaves_early:
        t.refuse_to_leave("break")
    if t.choices.mode is Mode.HOPEFUL:
        if reason := _why_unfit(draft):
            raise t.restart_serially(reason)
        return Sharing(is_independent=True)
    touches = common_touches(draft)
    if count.high > 1:
        races.refuse_certain_races(t, draft.loop, touches, count.low)
    if not t.choices.is_users:
        return Sharing(is_independent=True)
    t.finishing_operations = reducing.finishing_operations(t, _carried_values(draft))
    groups = list(races.doubtful_groups(t, draft.loop, touches))
    found = races.hazards_between_workers(t, draft.loop, touches)
    if found.race and not found.is_testable and not is_promised:
        return Sharing(is_independent=False, why_one_worker=_explained(t, found.race))
    # The simulator watches whole words, so it would object to passes that are known to share only a word.
    is_on_trust = bool(is_promised and found.race) or any(races.is_placed_by_worker(t, touch) for touch in touches)
    for group in groups:
        for touch in group if is_on_trust or not any(touch.splits_a_word for touch in group) else ():
            t.b.racing_arrays |= touch.place.arrays
    if not found.race or is_promised:
        # Passes that one worker runs may still meet, in its own part of an array.
        return Sharing(is_independent=not found.race and not (groups and t.names_workers))
    with t.b.at(draft.mark.block):
        test = races.meeting_test(t, draft.loop, found, count)
    name = t.memory.name_of(found.race.store.place.arrays)
    cause = "the starts of its rows" if found.rows else "its sizes and offsets"
    return Sharing(False, f'{cause} let two passes use one element of "{name}"', test)


def _carried_values(draft: LoopDraft) -> dict[str, tuple[Sequence[SsaNode], Sequence[SsaNode]]]:
    """What each variable is as a pass starts, and as it ends."""
    ends = ((name, resolved(draft.t.names[name])) for name, variable in draft.carried.items() if variable.phis)
    numbers = ((name, end) for name, end in ends if isinstance(end, LaneValue))
    return {name: (draft.carried[name].phis, end.parts) for name, end in numbers} if draft.t.is_reachable else {}


def _explained(c: TraceContext, race: races.Race) -> str:
    name = c.memory.name_of(race.store.place.arrays)
    use = "stores too" if race.other.stored else "reads"
    return (
        f'a pass may store an element of "{name}" (at {line_mark(race.store.line)}) that another {use} '
        f"(at {line_mark(race.other.line)}); if that cannot happen, write parallel(..., independent=True)"
    )


def _why_unfit(draft: LoopDraft) -> str:
    """Why a loop that is not marked as parallel cannot be shared out, or nothing."""
    t = draft.t
    if draft.carries_values:
        name = next(name for name, variable in draft.carried.items() if variable.phis)
        return f'a loop of the kernel hands "{name}" from one pass to the next'
    if t.b.local_size > 0:
        return "the kernel has a local array"
    if not any(touch.stored for touch in draft.touches):
        return "a loop of the kernel stores nothing"
    if dependence.are_independent(draft.loop, draft.touches, t.limits):
        return ""
    if not t.choices.is_users:
        return "its passes may meet"
    if race := races.possible_race(t, draft.loop, draft.touches):
        name = t.memory.name_of(race.store.place.arrays)
        return f'one pass of a loop may use an element of "{name}" that another stores'
    return ""


def mark_what_is_carried(statement: ast.For, draft: LoopDraft) -> None:
    t = draft.t
    t.varying.update(draft.loop.header.phis)
    for name, variable in draft.carried.items() if t.choices.is_users else ():
        t.partials |= {phi: PartialValue(f'"{name}"', statement.lineno, phi.args) for phi in variable.phis}


def mark_what_is_left(c: TraceContext, statement: ast.For, before: Names, start: SsaNode) -> None:
    """Give each variable that a parallel loop has set a node of its own, which says so. `start` was made before it."""
    for name in dict.fromkeys(assigned_in(statement)) if c.is_reachable else ():
        if not isinstance(value := c.names.get(name), LaneValue):
            continue
        first = before.get(name)
        first = first.value() if isinstance(first, Carried) and first.is_read else first
        starts = typed(c.b, first).parts if isinstance(first, LaneValue | int | float) else ()
        origin = PartialValue(f'"{name}"', statement.lineno, starts, c.finishing_operations.get(name, frozenset()))
        parts = []
        for part in value.parts:
            if part.number > start.number and any(node.op == "phi" for node in sources([part])):
                marked = c.b.pure("copy", (part,), part.file, part.width, (name, start.number))
                part = integers.bounded(marked, part.low, part.high, part.zeros)
                c.partials[part] = origin
            parts.append(part)
        c.names[name] = LaneValue(value.type, tuple(parts))


def for_one_worker(c: TraceContext, count: SsaNode) -> SsaNode:
    """The last worker never has more of any other loop's passes than the rest have."""
    b = c.b
    is_last = integers.equal(b, c.worker, b.constant(WORKERS - 1))
    if count.op == "constant":
        return integers.scale(b, is_last, count.low)
    return integers.bounded(b.pure("mul", (is_last, count), "m"), 0, count.high)


def left_single(c: TraceContext, count: SsaNode) -> SsaNode:
    """How many passes of a loop that is widened to pairs are best done singly, by a worker each.

    Six single passes take less time than three pairs, which would leave three workers idle.
    """
    b = c.b
    rounds = integers.sixth(b, integers.shift_right(b, count, b.constant(1), False))
    rest = integers.assume(b, integers.subtract(b, count, integers.scale(b, rounds, 2 * WORKERS)), 0, 2 * WORKERS - 1)
    is_few = integers.less(b, rest, b.constant(WORKERS + 1))
    return integers.select(b, is_few, rest, integers.bit_and(b, rest, b.constant(1)))


def share(c: TraceContext, total: SsaNode, boundaries: set[int], needs_runs: bool) -> tuple[SsaNode, SsaNode, int]:
    """This worker's count, first pass and stride. A share may start only at a pass that is a boundary, modulo 4."""
    b = c.b
    worker = c.worker
    if not boundaries:
        return for_one_worker(c, total), b.constant(0), 1
    if len(boundaries) == 4 and not needs_runs:
        if total.op == "constant":
            extra = integers.less(b, worker, b.constant(total.low % WORKERS))
            return integers.add_constant(b, extra, total.low // WORKERS), worker, WORKERS
        total = integers.assume(b, total, high=HIGHEST - WORKERS)
        mine = integers.add_constant(b, integers.subtract(b, total, worker), WORKERS - 1)
        return integers.sixth(b, mine), worker, WORKERS
    group, lead = next(
        (size, -start % size) for size in (1, 2, 4) for start in range(size) if {*range(start, 4, size)} <= boundaries
    )
    padded = integers.add_constant(b, integers.assume(b, total, high=HIGHEST // 2), lead + group * WORKERS - 1)
    run = integers.scale(b, integers.sixth(b, integers.shift_right(b, padded, b.constant(group // 2), False)), group)
    start = integers.add_constant(b, integers.multiply(b, worker, run), -lead)
    first = integers.extreme(b, "max", start, b.constant(0))
    mine = integers.subtract(b, integers.extreme(b, "min", integers.add(b, start, run), total), first)
    least = min(run.low - lead, total.low - (WORKERS - 1) * run.high + lead)
    return integers.assume(b, integers.extreme(b, "max", mine, b.constant(0)), max(least, 0), run.high), first, 1
