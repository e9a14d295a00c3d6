"""Letting independent copies share a phase, in whatever order they were written.

Each step is taken as early as what it reads and writes allows. That can keep more tensors alive at once, so it is done
only around tile-level nodes, and leaner strategies leave it out.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from ipuflow.compiler.memory.reuse import Reuse
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, IfStep, RepeatStep, Step, WhileStep, in_phases


def share_phases(
    steps: Sequence[Step],
    tile_level: Collection[int],
    writes: Mapping[str, Sequence[bool]],
    reuses: Sequence[tuple[Step, Reuse]],
) -> tuple[Step, ...]:
    """No step passes a loop, a branch, a host copy, or a node whose kernels do not say in `writes` what they write."""
    # A copy can only be dropped later if it is the last to read its source, so it counts as writing that too.
    copied = {id(step): reuse.sources for step, reuse in reuses if reuse.is_copy}

    def written(step: ComputeStep | ExchangeStep) -> set[int]:
        if isinstance(step, ExchangeStep):
            return {move.target for move in step.moves}
        flags = zip(step.buffers, writes[step.kernel], strict=True)
        return {*(buffer for buffer, is_written in flags if is_written), *copied.get(id(step), ())}

    def may_move(step: Step) -> bool:
        return isinstance(step, ExchangeStep) or (isinstance(step, ComputeStep) and step.kernel in writes)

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
        fixed_nodes = {step.node for step in block if not may_move(step)}
        result: list[Step] = []
        for is_fixed, neighbours in groupby(block, lambda step: step.node in fixed_nodes):
            run = list(neighbours)
            if is_fixed or not any(step.node in tile_level for step in run):
                result += map(with_blocks_reordered, run)
            else:
                result += _earliest_first(
                    [(step, written(step)) for step in run if isinstance(step, ComputeStep | ExchangeStep)]
                )
        return tuple(result)

    return reordered(steps)


def _earliest_first(steps: Sequence[tuple[ComputeStep | ExchangeStep, Collection[int]]]) -> list[Step]:
    """Each step comes with the buffers that it writes. Level n has the kernels that need n phases, then the next."""
    computes: defaultdict[int, list[Step]] = defaultdict(list)
    exchanges: defaultdict[int, list[ExchangeStep]] = defaultdict(list)
    readable: defaultdict[int, int] = defaultdict(int)  # by buffer, from which level on
    writable: defaultdict[int, int] = defaultdict(int)
    for step, written in steps:
        level = max(writable[buffer] if buffer in written else readable[buffer] for buffer in step.buffers)
        if isinstance(step, ExchangeStep):
            exchanges[level].append(step)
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
            cause = "; ".join(dict.fromkeys(part.cause for part in parts if part.cause))
            phases = in_phases([part.moves for part in parts])
            result += [replace(parts[0], moves=tuple(moves), cause=cause) for moves in phases]
    return result
