"""Layouts for an optimiser's updates. A weight and its moments lie where its gradient is made, so nothing is moved."""

from dataclasses import replace

from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.plan.spread import spread
from ipuflow.ir.nodes import UPDATING
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE, UPDATE
from ipuflow.ir.primitives.host import OUTPUT
from ipuflow.target.layout import Layout

_UNEVENNESS = 1.25  # how much more of a tile a state may take than its even share
_SPARE_LINES = 2  # that it may take even so


def home_for(decider: Decider, update: int) -> Layout | None:
    """Where the state of an update should lie, if that is an optimiser's."""
    node = decider.nodes[update]
    state, _ = node.inputs
    if node.primitive is not UPDATE or node.phase != UPDATING or decider.is_scalar(state):
        return None
    gradient = _gradient_of(decider, update)
    if gradient is None or not (made := decider.found(gradient)):
        return None
    shape = decider.nodes[state].shape
    even = spread(shape, decider.tiles, smallest=1, minor=made.layout.minor)
    layout = one_of_the_copies(made.layout.with_rank(len(even.shape)), 0)
    return layout if layout.lines <= _UNEVENNESS * even.lines + _SPARE_LINES else even


def one_of_the_copies(layout: Layout, turn: int) -> Layout:
    return replace(layout, tiles=layout.tiles[..., [turn % layout.copies]])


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


def is_due_at_once(decider: Decider, update: int) -> bool:
    """Whether to store a state's new value now, and not when the call ends.

    Most states are computed in place anyway. One of a loop's layers shares its memory with the others, so its new
    value is made elsewhere, and all those would be held at once. It is stored now if nothing can still read the old.
    """
    nodes = decider.nodes
    state, _ = nodes[update].inputs
    target = decider.found(state) if nodes[update].primitive is UPDATE else None
    if not target or decider.declarations[target.storage].count == 1:
        return False
    entry = nodes[update].region
    end = min((later for later in decider.computation.entries.values() if later > entry), default=len(nodes))
    waiting = [state]
    while waiting:
        for reader in decider.computation.consumers[waiting.pop()]:
            node = nodes[reader]
            if reader == update or not entry < reader < end:
                continue
            if reader > update or node.has(Trait.ASSIGNMENT) or node.primitive is OUTPUT:
                return False
            if node.region == entry and _may_read_later(decider, reader, target.storage):
                waiting.append(reader)
    return True


def _may_read_later(decider: Decider, index: int, storage: int) -> bool:
    """Whether a node that has had its turn is another name for that storage, or is deferred, or lies in a fusion."""
    if value := decider.placed.get(index):
        return storage in (value.storage, *decider.may_alias.get(value.storage, ()))
    return not decider.nodes[index].has(Trait.REDUCTION)
