"""Letting independent copies share a phase, in whatever order they were written.

Each step is taken as early as what it reads and writes allows. That can keep more tensors alive at once, so it is done
only around tile-level nodes, and leaner strategies leave it out.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from ipuflow.compiler.builder import Builder
from ipuflow.compiler.plan.plan import Compute, Exchange, If, Repeat, Step, While, in_phases
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.tiles import MAP


def share_phases(steps: Sequence[Step], builder: Builder, nodes: Sequence[Node]) -> tuple[Step, ...]:
    """No step passes a loop, a branch, a host copy, or a node whose kernels do not say what they write."""
    pinned = [node for node in nodes if node.has(Trait.PINNED)]
    views = [nodes[each] for node in pinned for each in node.inputs if nodes[each].has(Trait.VIEW)]
    tile_level = {node.operation for node in (*pinned, *views)}
    # A copy can only be dropped later if it is the last to read its source, so it counts as writing that too.
    copied = {id(each.step): each.sources for each in builder.reuses if each.is_copy}

    def inside(step: Step) -> Step:
        match step:
            case Repeat():
                return replace(step, body=block(step.body))
            case While():
                return replace(step, condition=block(step.condition), body=block(step.body))
            case If():
                return replace(step, then=block(step.then), otherwise=block(step.otherwise))
        return step

    def block(steps: Sequence[Step]) -> tuple[Step, ...]:
        pairs = [(inside(step), _writes(step, builder, nodes[step.node])) for step in steps]
        fixed = {step.node for step, written in pairs if written is None}
        result: list[Step] = []
        for is_fixed, group in groupby(pairs, lambda pair: pair[0].node in fixed):
            run = [(step, {*(written or ()), *copied.get(id(step), ())}) for step, written in group]
            is_free = not is_fixed and any(nodes[step.node].operation in tile_level for step, _ in run)
            result += _in_phases(run) if is_free else [step for step, _ in run]
        return tuple(result)

    return block(steps) if tile_level and builder.roomy else tuple(steps)


def _writes(step: Step, builder: Builder, node: Node) -> set[int] | None:
    if isinstance(step, Exchange):
        return {move.target for move in step.moves}
    if not isinstance(step, Compute):
        return None
    if step.kernel in ("copy", "copy_nest", "fill"):
        return {step.buffers[0]}
    if step.kernel in builder.kernels:
        flags = [each.is_written for each in builder.kernels[step.kernel].parameters if each.is_array]
    elif node.primitive is MAP:
        flags = [each.is_written for each in node.options.arguments if each.access]
    else:
        return None
    return {buffer for buffer, is_written in zip(step.buffers, flags, strict=True) if is_written}


def _in_phases(steps: Sequence[tuple[Step, Collection[int]]]) -> list[Step]:
    """Level n has the kernels that need n phases before them, and then the next phase."""
    computes: defaultdict[int, list[Step]] = defaultdict(list)
    exchanges: defaultdict[int, list[Exchange]] = defaultdict(list)
    readable: defaultdict[int, int] = defaultdict(int)  # by buffer, from which level on
    writable: defaultdict[int, int] = defaultdict(int)
    for step, written in steps:
        assert isinstance(step, Compute | Exchange)
        level = max((writable if each in written else readable)[each] for each in step.buffers)
        if isinstance(step, Exchange):
            exchanges[level].append(step)
            level += 1
        else:
            computes[level].append(step)
        for each in step.buffers:
            writable[each] = max(writable[each], level)
        readable |= dict.fromkeys(written, level)

    result: list[Step] = []
    for level in range(len(exchanges) + 1):
        result += computes[level]
        if parts := exchanges.get(level):
            cause = "; ".join(dict.fromkeys(each.cause for each in parts if each.cause))
            phases = in_phases([part.moves for part in parts])
            result += [replace(parts[0], moves=tuple(moves), cause=cause) for moves in phases]
    return result
