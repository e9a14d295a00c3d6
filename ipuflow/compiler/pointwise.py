"""Lowering of the operators that work element by element. They run where their operand already lies."""

import numpy as np

from ipuflow.compiler.builder import Builder, Loop
from ipuflow.compiler.plan import UNIT, Sharded
from ipuflow.compiler.redistribute import redistribute
from ipuflow.compiler.spread import spread
from ipuflow.compiler.sums import add_up
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node
from ipuflow.layout import Layout, at_rank
from ipuflow.tensors import SHORT_NAMES


def lower_add(values: Values, node: Node) -> Sharded:
    result, operands = _operands(values, node)
    _call(values.builder, f"add_{SHORT_NAMES[node.dtype]}", result, operands)
    return result


def lower_gelu(values: Values, node: Node) -> Sharded:
    result, operands = _operands(values, node)
    variant = node.op
    _call(values.builder, f"{variant}_{SHORT_NAMES[node.dtype]}", result, operands)
    return result


def lower_cast(values: Values, node: Node) -> Sharded:
    result, (operand,) = _operands(values, node)
    add_up(values.builder, result, operand, parts=1)
    return result


def _call(builder: Builder, kernel: str, result: Sharded, operands: list[Sharded]) -> None:
    builder.call_on_shards(kernel, [result, *operands], result.shard_bytes // UNIT)


def _operands(values: Values, node: Node) -> tuple[Sharded, list[Sharded]]:
    """A buffer for the result, and each operand in the same layout. One of them may be in the result's buffer."""
    builder, layout = values.builder, _layout_for(values, node)
    stored = [index for index in dict.fromkeys(node.inputs) if values.nodes[index].op != "constant"]
    wanted = {index: _before_broadcast(layout, values.nodes[index].shape) for index in stored}
    fetched = redistribute(builder, [(values.near(index, wanted[index]), wanted[index]) for index in stored])
    result = builder.allocate("result", layout, node.dtype)

    operands: list[Sharded] = []
    for index in node.inputs:
        value = fetched[stored.index(index)] if index in stored else None
        if value is None or value.layout.shape != layout.shape:
            is_free = all(each is not result for each in operands)
            full = result if is_free else builder.allocate("broadcast operand", layout, node.dtype)
            if value is None:
                word = np.full(2, values.nodes[index].options["value"], node.dtype).view(np.uint32)[0]
                builder.call_on_shards("fill", [full], full.shard_bytes // UNIT, word)
            else:
                _broadcast(builder, full, value)
            value = full
        operands.append(value)
    return result, operands


def _layout_for(values: Values, node: Node) -> Layout:
    shape = at_rank(node.shape)
    for index in node.inputs:
        if index in values.placed and at_rank(values.nodes[index].shape, len(shape)) == shape:
            layout = values.placed[index].layout
            if layout.minor == -1 and layout.copies == 1:
                return layout.with_rank(len(shape))
    return spread(shape, values.builder.tiles)


def _before_broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """The part of an operand that each shard of `layout` needs."""
    shape = at_rank(shape, len(layout.shape))
    axes = [(axis, cuts) if shape[axis] == layout.shape[axis] else None for axis, cuts in enumerate(layout.cuts)]
    return Layout.over(layout.tiles, shape, -1, axes)


def _broadcast(builder: Builder, target: Sharded, source: Sharded) -> None:
    units, layout = target.line_bytes // UNIT, target.layout
    repeats = np.not_equal(source.layout.shape, layout.shape)
    read = np.where(repeats, 0, source.layout.strides)
    loops = [Loop(layout.block[axis], units * layout.strides[axis], units * read[axis]) for axis in layout.order]
    kernel, loops = (
        (f"spread_{SHORT_NAMES[target.dtype]}", loops) if repeats[-1] else ("copy", [*loops, Loop(units, 1, 1)])
    )
    builder.call_nest(kernel, layout.holders.tiles.ravel(), (target, 0), (source, 0), loops)
