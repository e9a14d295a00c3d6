"""Lowering of elementwise nodes. A group of them is one kernel, which runs where its operands already lie."""

from collections.abc import Collection

from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.expressions import Expression, Walk
from ipuflow.compiler.kernelgen.fusion import Group
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.target.layout import Layout, at_rank

_EXCHANGE_LINES = 64  # that a kernel gets through in about the time of a phase


def lower_map(values: Values, node: Node) -> Sharded | None:
    """With nothing to say where it should run, it waits for a consumer to say."""
    group = values.groups[values.builder.node]
    if anchor(values, group) or any(values.is_waiting(leaf) for leaf in group.leaves):
        return _compute(values, node, group, layout_for(values, group))
    if layout := _needing_no_copies(values, group):
        return _compute(values, node, group, layout)
    values.defer(lambda layout: _compute(values, node, group, subdivide(layout) if layout.copies > 1 else layout))
    return None


def anchor(values: Values, group: Group) -> Layout | None:
    """The layout of the oldest operand of the full shape, unless another is spread far better."""
    shape = at_rank(values.nodes[group.result].shape)
    full = (leaf for leaf in group.leaves if at_rank(values.nodes[leaf].shape, len(shape)) == shape)
    layouts = [layout.with_rank(len(shape)) for layout in map(values.layout_of, full) if layout]
    # Copies of a small tensor are worth keeping in step, since that saves sending the result to them.
    is_random = any(values.nodes[each].has(Trait.RANDOM) for each in group.members)
    layouts = [
        subdivide(each) if each.copies > 1 and (is_random or each.lines > SMALLEST_SHARD) else each for each in layouts
    ]
    least = min((each.lines for each in layouts), default=0)
    return next((each for each in layouts if each.lines <= 2 * least + SMALLEST_SHARD), None)


def _needing_no_copies(values: Values, group: Group) -> Layout | None:
    """An input is sent only once. If it is broadcast, leaving those axes whole may cost less than an exchange."""
    shape, tiles = at_rank(values.nodes[group.result].shape), values.builder.tiles
    single = (leaf for leaf in group.leaves if not values.found(leaf) and not values.may_replicate(leaf))
    sizes = [at_rank(values.nodes[leaf].shape, len(shape)) for leaf in single]
    whole = {axis for each in sizes for axis, size in enumerate(each) if size < shape[axis]}
    layout = spread(shape, tiles, whole=whole)
    return layout if whole and layout.lines <= spread(shape, tiles).lines + _EXCHANGE_LINES else None


def layout_for(values: Values, group: Group, whole: Collection[int] = ()) -> Layout:
    shape = values.nodes[group.result].shape
    minors = (values.minor_of(leaf) for leaf in group.leaves if values.nodes[leaf].shape == shape)
    minor = next((each for each in minors if each), None)
    return anchor(values, group) or spread(shape, values.builder.tiles, minor=minor, whole=whole)


def fetch_leaves(values: Values, group: Group, layout: Layout) -> list[Sharded]:
    return values.fetch([(leaf, layout.broadcast_source(values.nodes[leaf].shape)) for leaf in group.leaves])


def _compute(values: Values, node: Node, group: Group, layout: Layout) -> Sharded:
    builder, operands = values.builder, fetch_leaves(values, group, layout)
    result = builder.allocate("result", layout, node.dtype)
    walk = Walk(KernelWriter(builder, layout), layout, _lanes(values, group))
    walk.array("out", result, "Out")
    expression = Expression(walk, values.nodes, group, operands)
    with walk.kernel.loops(walk.levels()) as at:
        walk.kernel.write(f"out[{at['out']}] = {expression.at(at)}")
    walk.kernel.call(expression.name, expression.cycles, expression.flops)
    builder.may_overwrite(result, [each for each in operands if each.layout.shape == layout.shape])
    return result


def _lanes(values: Values, group: Group) -> int:
    """Four halves fill a register pair. Anything wider would run out of registers."""
    stored = {values.nodes[each].dtype for each in (group.result, *group.leaves)}
    members = [values.nodes[each] for each in group.members]
    is_narrow = all(each.dtype in ("float16", "bool") and fusion.cycles(each) <= 1 for each in members)
    return 4 if stored == {"float16"} and is_narrow else 2
