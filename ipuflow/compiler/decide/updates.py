"""Layouts for an optimiser's updates. A weight and its moments lie where its gradient is made, and change in place."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.plan.spread import spread
from ipuflow.ir.nodes import UPDATING
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import PASS_RESULT, STATE, UPDATE
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.ir.types import Shape
from ipuflow.target.layout import Layout, at_rank, in_lines

_UNEVENNESS = 1.25  # how much more of a tile a state may take than its even share
_SPARE_LINES = 2  # that it may take even so
_SMALL_LINES = 256  # in all of a small tensor, such as a bias
_LEAST_IDLE_TILES = 16


def homes_for_updates(decider: Decider) -> dict[int, Layout]:
    """Where each optimiser's states should lie, and the variables in which loops keep their gradients.

    The graph must have been decided once, so that the gradients have places. Tensors of one shape get one layout, since
    a loop's layers share their storage, and since the check for an overflow adds them up.
    """
    nodes = decider.nodes
    gradients: dict[int, int] = {}  # by state
    for index, node in enumerate(nodes):
        if _updates_tensor(decider, index) and (gradient := _gradient_of(decider, index)) in decider.placed:
            gradients.setdefault(node.inputs[0], gradient)
    states_by_shape: dict[Shape, list[int]] = defaultdict(list)
    for state in gradients:
        states_by_shape[nodes[state].shape].append(state)

    # A backward loop may leave out the first layer or the last, so the one in the middle is typical.
    by_shape = {
        shape: _home_beside(decider, gradients[states[len(states) // 2]]) for shape, states in states_by_shape.items()
    }
    counts = {shape: len(states) for shape, states in states_by_shape.items()}
    by_shape |= _on_idle_tiles(by_shape, counts, decider.tiles)
    homes = {}
    for state, gradient in gradients.items():
        homes[state] = by_shape[nodes[state].shape]
        if nodes[gradient].primitive is PASS_RESULT:
            homes[decider.origin(nodes[gradient].inputs[0])] = homes[state]
    return homes


def _on_idle_tiles(homes: Mapping[Shape, Layout], counts: Mapping[Shape, int], tiles: int) -> dict[Shape, Layout]:
    """Homes for the small tensors on the tiles that hold no large one, if there are enough of those.

    Their many short kernels then run while the other tiles update the large tensors.
    """
    small = [shape for shape in homes if math.prod(in_lines(at_rank(shape), -1)) <= _SMALL_LINES]
    large = homes.keys() - small
    first_idle = max((int(homes[shape].tiles.max()) + 1 for shape in large), default=tiles)
    if tiles - first_idle < _LEAST_IDLE_TILES:
        return {}
    layouts = {shape: spread(shape, tiles - first_idle, smallest=1, minor=-1) for shape in small}
    large_lines = sum(counts[shape] * homes[shape].lines for shape in large)
    if sum(counts[shape] * layouts[shape].lines for shape in small) > large_lines:
        return {}
    return {shape: replace(layout, tiles=layout.tiles + first_idle) for shape, layout in layouts.items()}


def _updates_tensor(decider: Decider, index: int) -> bool:
    """Whether a node is an optimiser's update of a state that is no scalar."""
    node = decider.nodes[index]
    return node.primitive is UPDATE and node.phase == UPDATING and not decider.is_scalar(node.inputs[0])


def _gradient_of(decider: Decider, update: int) -> int | None:
    """The value from before the update that has the state's shape, and from which its new value is computed."""
    nodes = decider.nodes
    state, value = nodes[update].inputs
    seen: set[int] = set()
    waiting = [value]
    while waiting:
        node = nodes[index := waiting.pop()]
        if index in seen or node.shape != nodes[state].shape or node.primitive is STATE:
            continue
        seen.add(index)
        if node.phase != UPDATING or not node.has(Trait.ELEMENTWISE):
            return index
        waiting += node.inputs
    return None


def _home_beside(decider: Decider, gradient: int) -> Layout:
    """Where a gradient lies, unless that is too uneven for what is stored for good."""
    made = decider.placed[gradient].layout
    even = spread(decider.nodes[gradient].shape, decider.tiles, smallest=1, minor=made.minor)
    layout = first_copy(made.with_rank(len(even.shape)))
    return layout if layout.lines <= _UNEVENNESS * even.lines + _SPARE_LINES else even


def first_copy(layout: Layout) -> Layout:
    return replace(layout, tiles=layout.tiles[..., :1])


def overwritten_state(decider: Decider, value: int) -> int | None:
    """The optimiser's state of which a node is the next value, if nothing can still read the old one after it."""
    consumers = decider.computation.consumers[value]
    update = next((reader for reader in consumers if _updates_tensor(decider, reader)), None)
    if update is None:
        return None
    state, _ = decider.nodes[update].inputs
    return None if _is_read_later(decider, state, value, update) else state


def _is_read_later(decider: Decider, state: int, value: int, update: int) -> bool:
    nodes = decider.nodes
    entry = nodes[update].region
    end = min((later for later in decider.computation.entries.values() if later > entry), default=len(nodes))
    waiting = [state]
    while waiting:
        for reader in decider.computation.consumers[waiting.pop()]:
            node = nodes[reader]
            if reader in (value, update) or not entry < reader < end:
                continue
            if reader > value or node.has(Trait.ASSIGNMENT) or node.primitive is OUTPUT:
                return True
            if node.region == entry and _still_needs(decider, reader, state):
                waiting.append(reader)
    return False


def _still_needs(decider: Decider, index: int, state: int) -> bool:
    """Whether a node that has had its turn is another name for the state, or is deferred, or lies in a fusion."""
    if value := decider.placed.get(index):
        return decider.placed[state].storage in (value.storage, *decider.may_alias.get(value.storage, ()))
    return not decider.nodes[index].has(Trait.REDUCTION)
