"""Layouts for dynamic slices and updates that serve as a language model's cache of keys and values.

A cache lies where attention will read it. If it is a stack of layers from which a loop's counter selects one, and that
is updated and written back, the layer never leaves the stack.
"""

from dataclasses import replace

from ipuflow.compiler.decide import indexed
from ipuflow.compiler.decide.variables import place_with_copies
from ipuflow.compiler.decide.work import Duplicate
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import PlacedTensor
from ipuflow.compiler.layouts.layers import layer_of, with_shape, write_back_of
from ipuflow.compiler.layouts.relabelling import relabelling
from ipuflow.compiler.products.decide import decide_attention
from ipuflow.compiler.products.few_queries import cache_layout, reads_as_keys
from ipuflow.ir.loops import counted_passes
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Cuts, Layout, at_rank

_FARTHEST = 6  # nodes from a cache to the attention that reads it


def decide_dynamic_slice(decider: Decider, index: int) -> PlacedTensor | None:
    node = decider.nodes[index]
    stack, _ = node.inputs
    if node.options.axis == 0 and node.options.size == 1 and len(node.shape) > 1:
        _place_for_attention(decider, stack, index)
    is_kept_in_place = write_back_of(decider, index) is not None or _attention_reading(decider, index) is not None
    if not is_kept_in_place or not _is_counted_layer(decider, index):
        return indexed.decide_take(decider, index)
    layout = decider.place(stack, indexed.table_layout(decider, stack, 0, 1)).layout
    has_whole_layers = layout.order[0] != 0 and layout.cuts[0].same_as(Cuts.whole(layout.shape[0]))
    has_no_empty_box = all(cuts.sizes.all() for cuts in layout.cuts)
    if has_whole_layers and has_no_empty_box and layout.shape == decider.nodes[stack].shape:
        return None
    return indexed.decide_take(decider, index)


def decide_dynamic_update(decider: Decider, index: int) -> PlacedTensor | None:
    if index in decider.placed:  # it writes back a layer that was updated in its stack
        return None
    target = decider.nodes[index].inputs[0]
    write_back = write_back_of(decider, target)
    before = layer_of(decider, target)
    if write_back is None or before is None:
        _place_for_attention(decider, target, index)
        return indexed.decide_scatter(decider, index)

    stack = decider.compute(write_back, Duplicate("result"), [before.stack], before.stack.layout)
    decider.placed[write_back] = stack
    layer = before._replace(stack=stack)
    window = layer.window_in(layer.layout)
    assert window is not None
    indexed.scatter_into(decider, index, window, layer.layout)
    is_read = decider.computation.consumers[index] != [write_back]
    if is_read and _attention_reading(decider, index) is None:
        return place_layer(decider, index, layer.layout)
    return None


def decide_attention_on_caches(decider: Decider, index: int) -> PlacedTensor:
    """States that nothing has read yet are first put where the plan for few queries would have them."""
    for operand in decider.nodes[index].inputs:
        is_state = decider.nodes[decider.origin(operand)].primitive is STATE
        if is_state and reads_as_keys(decider, index, operand):
            _place_for_attention(decider, operand, operand)
    return decide_attention(decider, index)


def place_layer(decider: Decider, index: int, wanted: Layout) -> PlacedTensor:
    """A copy on the stack's own tiles, for a reader that cannot take the layer where it lies."""
    layer = layer_of(decider, index)
    assert layer is not None
    window = layer.window_in(layer.layout)
    assert window is not None
    (copy,) = decider.rearrange(index, [(window, layer.layout)], "copy this pass's layer")
    return copy


def _is_counted_layer(decider: Decider, index: int) -> bool:
    """Whether it is a slice of one entry along the first axis, at the counter of the loop that it is directly in."""
    node = decider.nodes[index]
    if node.primitive is not DYNAMIC_SLICE or (node.options.axis, node.options.size) != (0, 1) or len(node.shape) < 2:
        return False
    stack, start = node.inputs
    passes = counted_passes(decider.computation, start)
    is_in_range = passes is not None and 1 < passes <= decider.nodes[stack].shape[0]
    return is_in_range and decider.nodes[start].region == node.region


def _attention_reading(decider: Decider, index: int, steps: int = _FARTHEST) -> tuple[int, int] | None:
    """Attention with very few queries, and its keys or values, if those are this node after updates and reshapes."""
    for reader in decider.computation.consumers[index]:
        node = decider.nodes[reader]
        if reads_as_keys(decider, reader, index):
            return reader, index
        is_update = node.primitive is DYNAMIC_UPDATE and node.inputs[0] == index
        is_same_memory = is_update or (node.primitive is RESHAPE and relabelling(decider.nodes, reader) is not None)
        if is_same_memory and steps and (found := _attention_reading(decider, reader, steps - 1)):
            return found
    return None


def _place_for_attention(decider: Decider, cache: int, layer: int) -> None:
    """If a cache has no place yet. `layer` is either one entry along its first axis, or has its shape."""
    if decider.found(cache) or not (reading := _attention_reading(decider, layer)):
        return
    shape = at_rank(decider.nodes[cache].shape)
    layer_shape = at_rank(decider.nodes[layer].shape)
    wanted = cache_layout(decider, *reading, layers=shape[0] // layer_shape[0])
    layout = wanted and with_shape(wanted, layer_shape)
    if layout and shape != layer_shape:
        layout = (
            replace(layout, shape=shape, cuts=(Cuts.whole(shape[0]), *layout.cuts[1:])) if layout.order[0] else None
        )
    if layout:
        place_with_copies(decider, cache, layout)
