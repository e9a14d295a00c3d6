"""Layouts for what differs in each pass of a `repeat`: its lists of tensors, the rows it reads and those it writes.

What the passes read lies end to end on each tile, so that a pass only moves a pointer.
"""

from dataclasses import replace

from ipuflow.compiler.decide.updates import first_copy
from ipuflow.compiler.decide.work import Copy, RowsEndToEnd, StoreRow
from ipuflow.compiler.layouts.decider import Decider, Sent
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.plan.buffers import line_bytes
from ipuflow.compiler.plan.spread import SMALLEST_SHARD, spread, subdivide
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.control import ASSIGN_ROW, PASS_RESULT, STATE
from ipuflow.ir.types import Shape
from ipuflow.target.layout import Cuts, Layout

_LINING_UP = "line up the passes"
_SMALL_STACK = 32 * 1024  # bytes on a tile, that the rows of any tensor may take
_SENT_SHARE = 0.5  # of a tile's memory, that all the rows which the host sends may take


def decide_iterated(decider: Decider, index: int) -> PlacedTensor | None:
    """It is deferred, unless another loop has put its entries at a constant stride already."""
    entries = [value for entry in decider.nodes[index].inputs if (value := decider.found(entry))]
    if not entries and (home := decider.variable_layouts.get(decider.nodes[index].inputs[0])):
        return place_iterated(decider, index, home)
    if len(entries) < max(2, len(decider.nodes[index].inputs)):
        return None
    first = entries[0]
    stride = entries[1].offset - first.offset
    for number, entry in enumerate(entries):
        is_in_turn = entry.storage == first.storage and entry.offset == first.offset + number * stride
        if not stride or entry.advance or not is_in_turn or not entry.layout.same_as(first.layout):
            return None
    return replace(first, advance=((decider.loop_depth, stride),))


def place_iterated(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    """The host puts its own entries in their places directly. The others are copied there before the loop."""
    node = decider.nodes[index]
    ends = " to ".join(dict.fromkeys(map(decider.label, (node.inputs[0], node.inputs[-1]))))
    first = decider.declare(index, f"values for each pass ({ends})", layout, len(node.inputs), is_sent=True)
    with decider.hoisted_to(decider.nodes[node.region].region):
        for number, entry in enumerate(node.inputs):
            slot = replace(first, offset=number * first.shard_bytes)
            if decider.nodes[entry].primitive is STATE and not decider.found(entry):
                _keep_state_in(decider, entry, slot)
            elif not _have_host_send(decider, entry, slot):
                (source,) = decider.fetch(index, [(entry, layout)], _LINING_UP)
                decider.add(Group(Copy(), (slot, source), (), index, _LINING_UP))
                decider.declarations[first.storage] = replace(decider.declarations[first.storage], is_sent=False)
    return replace(first, advance=((decider.loop_depth, first.shard_bytes),))


def _keep_state_in(decider: Decider, state: int, slot: PlacedTensor) -> None:
    decider.placed[state] = slot
    for first_value in decider.nodes[state].inputs:
        decider.send(first_value, slot)
    decider.declarations[slot.storage] = replace(decider.declarations[slot.storage], is_sent=False, persists=True)


def _have_host_send(decider: Decider, index: int, slot: PlacedTensor) -> bool:
    layout = slot.layout
    while traced := decider.traced_back(index, layout):
        index, layout = traced
    if decider.found(index) or index not in decider.host_reshapes.sent:
        return False
    decider.send(index, replace(slot, layout=layout))
    return True


def decide_row(decider: Decider, index: int) -> PlacedTensor | None:
    """It is deferred, unless its tensor has a place already in which every row is cut alike."""
    node = decider.nodes[index]
    layout = decider.layout_of(node.inputs[0])
    if layout and layout.copies == 1 and (row := _row_of(layout, node.shape)):
        return _this_pass(decider, index, row)
    return None


def place_row(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    node = decider.nodes[index]
    (source,) = node.inputs
    budget = _SMALL_STACK
    if source in decider.host_reshapes.sent:
        share = _SENT_SHARE * decider.strategy.working_share * decider.nodes[source].nbytes / decider.host_bytes
        budget = max(budget, int(share * len(runtime.DATA)))
    return _this_pass(decider, index, _fit_for_stacking(decider, node, decider.nodes[source].shape[0], layout, budget))


def _this_pass(decider: Decider, index: int, row: Layout) -> PlacedTensor:
    """The value of a `row` node, in this layout."""
    node = decider.nodes[index]
    (source,) = node.inputs
    count = decider.nodes[source].shape[0]
    # A shard has its strips outermost, so its rows are end to end only if it has just one strip.
    is_end_to_end = row.block[row.minor] == 1 or count == 1
    is_ours = decider.computation.consumers[source] == [index] and not decider.found(source)
    with decider.hoisted_to(decider.nodes[node.region].region):
        if not is_end_to_end and is_ours and source in decider.host_reshapes.sent:
            first = decider.declare(source, "value", row, count, is_sent=True)
            decider.sent[decider.host_reshapes.sent[source]] = Sent(first, count)
        else:
            (whole,) = decider.fetch(index, [(source, _stack_of(row, node.shape, count))], _LINING_UP)
            if is_end_to_end:
                first = replace(whole, layout=row)
            else:
                first = decider.compute(index, RowsEndToEnd(count, row), [whole], row, cause=_LINING_UP)
    return replace(first, advance=(*first.advance, (decider.loop_depth, first.shard_bytes)))


def decide_assign_row(decider: Decider, index: int) -> None:
    """Nothing reads the variable until the loop has ended, so the row is stored at once, from where it lies."""
    variable, value = decider.nodes[index].inputs
    node = decider.nodes[value]
    count = decider.nodes[variable].shape[0]
    if is_read_by_passes(decider, variable):
        _store_end_to_end(decider, index)
        return
    layout = decider.layout_of(value) or spread(node.shape, decider.tiles, minor=decider.minor_of(value))
    row = _fit_for_stacking(decider, node, count, subdivide(layout) if layout.copies > 1 else layout, _SMALL_STACK)
    stack = decider.place(variable, _stack_of(row, node.shape, count))
    (source,) = decider.fetch(index, [(value, row)])
    decider.add(Group(StoreRow(count, decider.loop_depth), (stack, source), (), index, "keep this pass's result"))


def is_read_by_passes(decider: Decider, variable: int) -> bool:
    """Whether it keeps a value of each pass of a training step's loop, and those are read one by one."""
    consumers = decider.computation.consumers
    readers = [reader for read in consumers[variable] for reader in consumers[read]]
    return bool(readers) and all(decider.nodes[reader].primitive is PASS_RESULT for reader in readers)


def _store_end_to_end(decider: Decider, assignment: int) -> None:
    """Each row lies as it was made, so a later loop reads them by moving a pointer, in either direction."""
    variable, value = decider.nodes[assignment].inputs
    if decider.found(variable):  # the value's kernel has written it there
        return
    slot = _new_slots(decider, assignment, decider.variable_layouts.get(variable) or _where_made(decider, value))
    (source,) = decider.fetch(assignment, [(value, slot.layout)])
    decider.add(Group(Copy(), (slot, source), (), assignment, "keep this pass's result"))


def _where_made(decider: Decider, value: int) -> Layout:
    """A layout of one copy, on tiles that have the value."""
    decider.place(value, spread(decider.nodes[value].shape, decider.tiles, smallest=1, minor=decider.minor_of(value)))
    made = decider.layout_of(value)
    assert made
    return first_copy(made) if made.lines <= SMALLEST_SHARD or made.copies == 1 else subdivide(made)


def slot_for_kept_value(decider: Decider, value: int, layout: Layout) -> PlacedTensor | None:
    """Where a kernel can write a value in this layout, if a training step's loop keeps that of each pass."""
    for reader in decider.computation.consumers[value]:
        node = decider.nodes[reader]
        if node.primitive is ASSIGN_ROW and is_read_by_passes(decider, variable := node.inputs[0]):
            is_at_home = layout.copies == 1 and layout.same_as(decider.variable_layouts.get(variable, layout))
            return _new_slots(decider, reader, layout) if is_at_home else None
    return None


def _new_slots(decider: Decider, assignment: int, layout: Layout) -> PlacedTensor:
    """Storage for all the rows of an assignment's variable. It gives the present pass's."""
    variable, value = decider.nodes[assignment].inputs
    count = decider.nodes[variable].shape[0]
    decider.placed[variable] = first = decider.declare(value, "values kept from each pass", layout, count)
    return replace(first, advance=((decider.loop_depth, first.shard_bytes),))


def decide_pass_result(decider: Decider, index: int) -> PlacedTensor:
    node = decider.nodes[index]
    first = decider.placed[decider.origin(node.inputs[0])]
    return replace(first, offset=node.options.position * first.shard_bytes)


def _fit_for_stacking(decider: Decider, row: Node, count: int, wanted: Layout, budget: int) -> Layout:
    """The layout that is wanted of a row, unless `count` such shards would take much more of a tile than they need."""
    minor = wanted.minor if len(row.shape) > 1 else -1  # the tensor has no other axis for its lines to run along
    finest = spread(row.shape, decider.tiles, smallest=1, minor=minor)
    affordable = max(budget // (count * line_bytes(row.dtype)), 3 * finest.lines // 2)
    if wanted.minor == minor and wanted.lines <= affordable:
        return wanted
    return spread(row.shape, decider.tiles, smallest=max(1, affordable // 2), minor=minor)


def _stack_of(row: Layout, shape: Shape, count: int) -> Layout:
    """The layout of a tensor whose `count` rows have this shape, and each lie on the tiles as `row` says."""
    rows = Cuts.whole(count)
    if not shape:  # each element has a line to itself
        return Layout((1, count), -2, (Cuts.whole(1), rows), row.tiles)
    if len(shape) == 1:
        return Layout((count, *shape), -1, (rows, row.cuts[-1]), row.tiles)
    return Layout((count, *shape), row.minor, (rows, *row.cuts), row.tiles[None])


def _row_of(stack: Layout, shape: Shape) -> Layout | None:
    """The inverse of `_stack_of`, for rows of at least one axis. None if `stack` is no such layout."""
    if not shape or stack.order[0] == 0 or not stack.cuts[0].same_as(Cuts.whole(stack.shape[0])):
        return None
    if len(shape) == 1:
        return Layout((1, *shape), -1, (Cuts.whole(1), stack.cuts[-1]), stack.tiles)
    return Layout(shape, stack.minor, stack.cuts[1:], stack.tiles[0])
