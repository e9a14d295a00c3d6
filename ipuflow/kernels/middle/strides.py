"""Strength reduction: an offset such as `i * n` becomes a variable to which each pass adds `n`."""

from functools import partial, reduce

from ipuflow.kernels import integers
from ipuflow.kernels.ir import Affine, SsaBuilder, SsaLoop, SsaNode
from ipuflow.kernels.middle.tidy import first_index, is_inside, standing_alone


def reduce_strides(b: SsaBuilder) -> None:
    for loop in (loop for loop in b.loops if loop.count):
        offsets: dict[Affine, SsaNode] = {}
        for node in [node for block in b.blocks if loop in block.loops for node in block.nodes]:
            if node.op not in ("load", "store"):
                continue
            address: Affine = node.data.address
            moving = Affine(tuple(term for term in address.terms if _factors_beside_index(loop, term[0]) is not None))
            if all(term is loop.index for term, _ in moving.terms):
                continue
            if moving not in offsets:
                offsets[moving] = _running_offset(b, loop, moving)
            address = address.plus(moving, -1).plus(Affine.of(offsets[moving]))
            node.data = node.data._replace(address=address)
            stored = node.args[:1] if node.op == "store" else ()
            node.args = (*stored, *(term for term, _ in address.terms))


def _factors_beside_index(loop: SsaLoop, node: SsaNode) -> list[SsaNode] | None:
    """If the node is the loop's index times values that the loop does not change, those values."""
    if node is loop.index:
        return []
    if node.op != "mul" or not is_inside(loop, node):
        return None
    for inner, other in (node.args, node.args[::-1]):
        if not is_inside(loop, other) and (factors := _factors_beside_index(loop, inner)) is not None:
            return [*factors, other]
    return None


def _running_offset(b: SsaBuilder, loop: SsaLoop, moving: Affine) -> SsaNode:
    assert loop.latch
    first = first_index(b, loop)
    with b.at(loop.preheader):
        per_index = Affine()
        for term, factor in moving.terms:
            product = reduce(
                partial(integers.multiply, b),
                (standing_alone(b, node) for node in _factors_beside_index(loop, term) or ()),
                b.constant(1),
            )
            per_index = per_index.plus(Affine.of(product), factor)
        stride = standing_alone(b, integers.build(b, per_index))
        start = integers.multiply(b, stride, first)
        step = integers.scale(b, stride, loop.stride)
    offset = b.phi(loop.header, (start,), start)
    offset.zeros = moving.term_zeros
    with b.at(loop.latch):
        offset.args = (start, b.pure("add", (offset, step), "m"))
    return offset
