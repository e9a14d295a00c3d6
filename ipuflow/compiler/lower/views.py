"""Lowering of views. A whole chain of them becomes one gather, straight into the layout that a consumer wants."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.compiler.move.gather import gather
from ipuflow.compiler.move.runs import FILL, FIRST_ADDRESS, is_aligned
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import spread, subdivide
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import LINE, Layout, at_rank


class Gather(NamedTuple):
    layout: Layout
    dtype: str
    addresses: AnyArray
    sources: tuple[Sharded, ...]
    fill: bytes


def lower_view(values: Values, node: Node) -> None:
    index = values.builder.node
    values.defer(lambda layout: _made(values, index, layout))


def _made(values: Values, index: int, layout: Layout) -> Sharded:
    node, builder = values.nodes[index], values.builder
    source = node.inputs[0]
    if (
        node.primitive is RESHAPE
        and values.nodes[source].has(Trait.FROM_HOST)
        and values.computation.consumers[source] == [index]
    ):
        layout = layout if layout.copies == 1 or values.may_replicate(source) else subdivide(layout)
        values.placed[source] = replace(builder.allocate("value", layout, node.dtype), zero_padded=True)
        return values.placed[source]  # the host reshapes it on its way

    plan = gather_for(values, index, layout)
    natural = values.minor_of(index)
    if natural and natural != layout.minor and node.shape[natural] >= LINE // 2:  # turning squares is far quicker
        plan = plan._replace(layout=spread(node.shape, builder.tiles, minor=natural))
    elif layout.copies > 1 and not is_aligned(layout.pack(plan.addresses), LINE):  # so that the copies share the work
        plan = plan._replace(layout=subdivide(layout))
    with builder.because(f"move the data of {node.operation}"):
        return gather(builder, *plan)


def gather_for(values: Values, index: int, layout: Layout) -> Gather:
    """Find where each element of a view lies, by doing to its sources' addresses what it does to their values."""
    nodes, reached, waiting = values.nodes, set(), [index]
    while waiting:
        if (each := waiting.pop()) not in reached:
            reached.add(each)
            waiting += nodes[each].inputs if nodes[each].has(Trait.VIEW) and not values.found(each) else ()

    addresses: dict[int, AnyArray] = {}
    sources: list[Sharded] = []
    first, fill = FIRST_ADDRESS, None
    readers = {source: each for each in sorted(reached) for source in nodes[each].inputs}
    for each in sorted(reached):
        node = nodes[each]
        if node.primitive is CONSTANT and fill in (None, value := np.array(node.options.value, node.dtype).tobytes()):
            fill, addresses[each] = value, np.broadcast_to(np.int32(FILL), node.shape)
        elif node.has(Trait.VIEW) and not values.found(each):
            assert node.primitive.reference is not None
            addresses[each] = node.primitive.reference(node.options, *(addresses[source] for source in node.inputs))
            for source in {source for source in node.inputs if readers[source] == each}:
                del addresses[source]
        else:
            sources.append(_placed(values, each, index, layout.minor))
            addresses[each] = _addresses(sources[-1].layout, first).reshape(node.shape)
            first += len(sources[-1].layout.holders.tiles) * sources[-1].layout.lines * LINE
    return Gather(layout, nodes[index].dtype, addresses[index], tuple(sources), fill or b"")


def _placed(values: Values, source: int, view: int, minor: int) -> Sharded:
    """If it has no place yet, with its lines running as the view's will."""
    if value := values.found(source):
        return value
    shape = at_rank(values.nodes[source].shape)
    suited = (each for each in range(-1, -1 - len(shape), -1) if values.minor_of(view, {source: each}) == minor)
    return values.near(source, spread(shape, values.builder.tiles, minor=next(suited, None)))


@lru_cache(maxsize=1)  # many slices are often taken of one tensor
def _addresses(layout: Layout, first: int) -> AnyArray:
    return layout.unpack(first + np.arange(math.prod((len(layout.holders.tiles), layout.lines, LINE)), dtype=np.int32))
