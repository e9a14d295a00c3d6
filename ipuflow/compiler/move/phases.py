"""Letting independent copies share a phase, in whatever order they were written.

A step is taken as early as what it reads and writes allows. That keeps its result alive for longer, so a step with a
small result moves back by only a few phases, and one with a large result passes no kernel. Around tile-level nodes,
whose users count on shared phases, there is no such limit. Leaner strategies leave all this out.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from ipuflow.compiler.memory.reuse import Reuse
from ipuflow.compiler.plan.buffers import Buffer
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, IfStep, RepeatStep, Step, WhileStep, in_phases

_SMALL_RESULT = 4096  # bytes on a tile
_SMALL_REACH = 4  # phases


class _Movable(NamedTuple):
    step: ComputeStep | ExchangeStep
    written: Collection[int]  # buffers
    reach: int  # how many phases it may move back by


def share_phases(
    steps: Sequence[Step],
    buffers: Sequence[Buffer],
    writes: Mapping[str, Sequence[bool]],
    reuses: Sequence[tuple[Step, Reuse]],
    tile_level: Collection[int],
    clocks: Collection[int],
) -> tuple[Step, ...]:
    """No step passes a loop, a branch, a host copy, or a step of one of the nodes in `clocks`.

    A kernel that is not in `writes` is taken to write all its arrays.
    """
    # A copy can only be dropped later if it is the last to read its source, so it counts as writing that too.
    copied = {id(step): reuse.sources for step, reuse in reuses if reuse.is_copy}

    def written_by(step: ComputeStep | ExchangeStep) -> set[int]:
        if isinstance(step, ExchangeStep):
            return {move.target for move in step.moves}
        if step.kernel not in writes:
            return set(step.buffers)
        flags = zip(step.buffers, writes[step.kernel], strict=True)
        return {*(buffer for buffer, is_written in flags if is_written), *copied.get(id(step), ())}

    def movable(step: ComputeStep | ExchangeStep) -> _Movable:
        written = written_by(step)
        is_small = all(buffers[number].size <= _SMALL_RESULT for number in written)
        return _Movable(step, written, _SMALL_REACH if is_small else 0)

    def is_fence(step: Step) -> bool:
        return not isinstance(step, ComputeStep | ExchangeStep) or step.node in clocks

    def with_blocks_reordered(step: Step) -> Step:
        match step:
            case RepeatStep():
                return replace(step, body=reordered(step.body))
            case WhileStep():
                return replace(step, condition=reordered(step.condition), body=reordered(step.body))
            case IfStep():
                return replace(step, then=reordered(step.then), otherwise=reordered(step.otherwise))
        return step

    def reordered(block: Sequence[Step]) -> tuple[Step, ...]:
        result: list[Step] = []
        for are_fences, neighbours in groupby(block, is_fence):
            if are_fences:
                result += map(with_blocks_reordered, neighbours)
                continue
            run = [movable(step) for step in neighbours if isinstance(step, ComputeStep | ExchangeStep)]
            if any(entry.step.node in tile_level for entry in run):
                run = [entry._replace(reach=len(run)) for entry in run]
            result += _earliest_first(run)
        return tuple(result)

    return reordered(steps)


def _earliest_first(steps: Sequence[_Movable]) -> list[Step]:
    """Level n has the kernels that come after n phases, and then the next phase."""
    computes: defaultdict[int, list[Step]] = defaultdict(list)
    exchanges: dict[int, list[ExchangeStep]] = {}
    readable: defaultdict[int, int] = defaultdict(int)  # by buffer, from which level on
    writable: defaultdict[int, int] = defaultdict(int)
    for step, written, reach in steps:
        newest = len(exchanges)
        earliest = newest - reach
        if isinstance(step, ExchangeStep) and not computes[newest]:
            earliest -= 1  # it can join the phase just before it without passing anything
        needed = (writable[buffer] if buffer in written else readable[buffer] for buffer in step.buffers)
        level = max(0, earliest, *needed)
        if isinstance(step, ExchangeStep):
            exchanges.setdefault(level, []).append(step)
            level += 1
        else:
            computes[level].append(step)
        for buffer in step.buffers:
            writable[buffer] = max(writable[buffer], level)
        readable |= dict.fromkeys(written, level)

    result: list[Step] = []
    for level in range(len(exchanges) + 1):
        result += computes[level]
        if parts := exchanges.get(level):
            result += _as_phases(parts)
    return result


def _as_phases(parts: Sequence[ExchangeStep]) -> list[ExchangeStep]:
    """Profiles charge a shared phase to the operation that moves the most in it."""
    if len(parts) == 1:
        return list(parts)
    largest = max(parts, key=lambda part: sum(move.packed.most_received for move in part.moves))
    cause = "; ".join(dict.fromkeys(part.cause for part in parts if part.cause))
    return [replace(largest, moves=tuple(moves), cause=cause) for moves in in_phases([part.moves for part in parts])]
