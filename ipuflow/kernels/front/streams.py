"""Loops of one operation on one or two arrays, which the chip can run at a vector a cycle.

That takes an instruction which makes all the accesses at once, and it faults if two of them meet in one memory
element. So the addresses are tested at run time, and the ordinary loop does whatever is left.
"""

from typing import NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.front import dependence
from ipuflow.kernels.front.context import Context, number
from ipuflow.kernels.front.drafts import Draft
from ipuflow.kernels.front.values import scalar, typed
from ipuflow.kernels.ir import EFFECTS, Affine, Builder, Loop, Node

# With fewer passes for one worker, the test costs more than it can be expected to save.
LEAST_PASSES = 40
_VECTOR = 8


class Stream(NamedTuple):
    instruction: str  # in terms of {result}, {first}, {second} and {other}
    addresses: list[Affine]  # at pass 0: of the store, and of each load
    other: Node | None = None  # an operand that never changes


def find(draft: Draft) -> Stream | None:
    loop, effects = draft.loop, [node for block in draft.blocks for node in block.nodes if node.op in EFFECTS]
    if len(draft.blocks) > 1 or len(effects) != 1 or effects[0].op != "store" or draft.carries_values:
        return None
    value = effects[0].args[0]
    instruction, operands = f"{value.op} {{result}}, {{0}}{value.data or ''}, {{1}}", list(value.args)
    if value.op == "load":
        instruction, operands = "mov {result}, {0}", [value]
    elif not value.op.startswith(("f32v2", "f16v4")) or len(operands) != 2:
        return None
    elif value.op == "f32v2add" and not value.data and draft.t.choices.may_use_accumulators:
        for product, addend in (operands, operands[::-1]):
            if product.op == "f32v2mul" and product.data and product.args[1].op == addend.op == "load":
                instruction, operands = "f32v2axpy {result}, {1}, {2}", [*product.args, addend]
    loads = list(dict.fromkeys(each for each in operands if each.varies & loop.bit))
    others = [each for each in operands if each not in loads]
    if (
        not loads
        or len(others) > 1
        or any(each.op != "load" for each in loads)
        or not all(_can_copy(loop, each) for each in others)
    ):
        return None
    if "axpy" in instruction and (len(loads) != 2 or operands[0] in loads):
        return None
    addresses = [start for each in (effects[0], *loads) if (start := _start(loop, each))]
    written = effects[0].data
    if len(addresses) <= len(loads) or any(
        each.data.arrays & written.arrays and each.data != written for each in loads
    ):
        return None
    names = [("{first}", "{second}")[loads.index(each)] if each in loads else "{other}" for each in operands]
    return Stream(instruction.format(*names, result="{result}"), addresses, *others)


def _start(loop: Loop, access: Node) -> Affine | None:
    found = dependence.motion(loop, access.data.address)
    if found.is_linear and found.stride.constant == access.data.size == _VECTOR:
        return found.fixed.plus(found.rest) if all(_can_copy(loop, node) for node, _ in found.fixed.terms) else None
    return None


def _can_copy(loop: Loop, node: Node) -> bool:
    """A load's place names its nodes, so it can leave the loop only if they are outside already."""
    if _is_outside(loop, node):
        return True
    return all(_is_outside(loop, each) if node.op == "load" else _can_copy(loop, each) for each in node.args)


def _is_outside(loop: Loop, node: Node) -> bool:
    return node.block is None or (loop not in node.block.loops and node.block is not loop.preheader)


def _copied(b: Builder, node: Node) -> Node:
    """The same value, for a node of the discarded draft."""
    if node.block is None or not node.block.is_dropped:
        return node
    return b.pure(node.op, tuple(_copied(b, each) for each in node.args), node.file, node.width, node.data)


def run(c: Context, stream: Stream, first: Node, count: Node) -> Node:
    """Do as many of the passes as can be done this way, and give their number."""
    b = c.b

    def when_long() -> object:
        forms = (
            Affine(tuple((_copied(b, node), n) for node, n in each.terms), each.constant) for each in stream.addresses
        )
        pointers = [integers.build(b, form.plus(Affine.of(first), _VECTOR)) for form in forms]

        def when_apart() -> object:
            pairs = integers.shift_right(b, integers.add_constant(b, count, -3), b.constant(1), False)
            other = [_copied(b, stream.other)] if stream.other else []
            b.effect("stream", (pairs, *pointers, *other), data=(stream.instruction, len(pointers) - 1))
            return scalar(integers.add_constant(b, integers.scale(b, pairs, 2), 3))

        are_apart = c.library("_can_stream", scalar(count), *map(scalar, pointers))
        return c.branch(typed(b, number(are_apart)).parts[0], when_apart, lambda: 0)

    is_long = integers.less(b, b.constant(LEAST_PASSES - 1), count)
    done = when_long() if is_long.op == "constant" else c.branch(is_long, when_long, lambda: 0)
    c.memory.forget()
    return typed(b, number(done)).parts[0]
