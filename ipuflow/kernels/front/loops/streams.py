"""Loops of one operation on one or two arrays, which the chip can run at a vector a cycle.

That takes an instruction which makes all the accesses at once, and it faults if two of them meet in one memory
element. So the addresses are tested at run time, and the ordinary loop does whatever is left.
"""

from typing import NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.front.analysis import dependence
from ipuflow.kernels.front.context import TraceContext, number
from ipuflow.kernels.front.loops.drafts import LoopDraft
from ipuflow.kernels.front.values import scalar, typed
from ipuflow.kernels.ir import EFFECTS, Affine, SsaBuilder, SsaLoop, SsaNode

# With fewer passes for one worker, the test costs more than it can be expected to save.
LEAST_PASSES = 40
_VECTOR = 8


class StreamedLoop(NamedTuple):
    instruction: str  # in terms of {result}, {first}, {second} and {other}
    addresses: list[Affine]  # at pass 0: of the store, and of each load
    accesses: list[SsaNode]  # the store and the loads, in the loop that this replaces
    other: SsaNode | None = None  # an operand that never changes


def find(draft: LoopDraft) -> StreamedLoop | None:
    loop = draft.loop
    effects = [node for block in draft.blocks for node in block.nodes if node.op in EFFECTS]
    if len(draft.blocks) > 1 or len(effects) != 1 or effects[0].op != "store" or draft.carries_values:
        return None
    value = effects[0].args[0]
    instruction = f"{value.op} {{result}}, {{0}}{value.data or ''}, {{1}}"
    operands = list(value.args)
    if value.op == "load":
        instruction = "mov {result}, {0}"
        operands = [value]
    elif not value.op.startswith(("f32v2", "f16v4")) or len(operands) != 2:
        return None
    elif value.op == "f32v2add" and not value.data and draft.t.choices.may_use_accumulators:
        for product, addend in (operands, operands[::-1]):
            if product.op == "f32v2mul" and product.data and product.args[1].op == addend.op == "load":
                instruction = "f32v2axpy {result}, {1}, {2}"
                operands = [*product.args, addend]
    loads = list(dict.fromkeys(operand for operand in operands if operand.varies & loop.bit))
    others = [operand for operand in operands if operand not in loads]
    if (
        not loads
        or len(others) > 1
        or any(load.op != "load" for load in loads)
        or not all(_can_copy(loop, other) for other in others)
    ):
        return None
    if "axpy" in instruction and (len(loads) != 2 or operands[0] in loads):
        return None
    addresses = [start for node in (effects[0], *loads) if (start := _start(loop, node))]
    written = effects[0].data
    if len(addresses) <= len(loads) or any(
        load.data.arrays & written.arrays and load.data != written for load in loads
    ):
        return None
    names = [("{first}", "{second}")[loads.index(operand)] if operand in loads else "{other}" for operand in operands]
    return StreamedLoop(instruction.format(*names, result="{result}"), addresses, [effects[0], *loads], *others)


def _start(loop: SsaLoop, access: SsaNode) -> Affine | None:
    found = dependence.motion(loop, access.data.address)
    if found.is_linear and found.stride.constant == access.data.size == _VECTOR:
        return found.fixed.plus(found.rest) if all(_can_copy(loop, node) for node, _ in found.fixed.terms) else None
    return None


def _can_copy(loop: SsaLoop, node: SsaNode) -> bool:
    """A load's place names its nodes, so it can leave the loop only if they are outside already."""
    if _is_outside(loop, node):
        return True
    return all(
        _is_outside(loop, argument) if node.op == "load" else _can_copy(loop, argument) for argument in node.args
    )


def _is_outside(loop: SsaLoop, node: SsaNode) -> bool:
    return node.block is None or (loop not in node.block.loops and node.block is not loop.preheader)


def _copied(b: SsaBuilder, node: SsaNode) -> SsaNode:
    """The same value, for a node of the discarded draft."""
    if node.block is None or not node.block.is_dropped:
        return node
    copy = b.pure(node.op, tuple(_copied(b, argument) for argument in node.args), node.file, node.width, node.data)
    copy.line = node.line
    return copy


def run(c: TraceContext, stream: StreamedLoop, first: SsaNode, count: SsaNode) -> SsaNode:
    """Do as many of the passes as can be done this way, and give their number."""
    b = c.b

    def when_long() -> object:
        forms = (
            Affine(tuple((_copied(b, node), n) for node, n in address.terms), address.constant)
            for address in stream.addresses
        )
        pointers = [integers.build(b, form.plus(Affine.of(first), _VECTOR)) for form in forms]

        def when_apart() -> object:
            pairs = integers.shift_right(b, integers.add_constant(b, count, -3), b.constant(1), False)
            other = [_copied(b, stream.other)] if stream.other else []
            b.effect("stream", (pairs, *pointers, *other), data=(stream.instruction, stream.accesses))
            return scalar(integers.add_constant(b, integers.scale(b, pairs, 2), 3))

        are_apart = c.library("_can_stream", scalar(count), *map(scalar, pointers))
        return c.branch(typed(b, number(are_apart)).parts[0], when_apart, lambda: 0)

    is_long = integers.less(b, b.constant(LEAST_PASSES - 1), count)
    done = when_long() if is_long.op == "constant" else c.branch(is_long, when_long, lambda: 0)
    c.memory.forget()
    return typed(b, number(done)).parts[0]
