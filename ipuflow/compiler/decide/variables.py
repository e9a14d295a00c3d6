"""Layouts for states, and for the values that loops and branches pass on."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.work import Copy, Duplicate
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.plan.spread import spread, subdivide
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ASSIGN
from ipuflow.target.layout import Layout, at_rank

_PASSING_ON = "pass a value on"


def place_state(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    """One with a first value lies in the memory of that parameter."""
    inputs = decider.nodes[index].inputs
    value = decider.place(inputs[0], layout) if inputs else decider.declare(index, "value", layout)
    decider.declarations[value.storage] = replace(decider.declarations[value.storage], is_sent=False, persists=True)
    return value


def decide_variable(decider: Decider, index: int) -> PlacedTensor | None:
    """It lies where its first value does. If that is deferred, so is the variable.

    A scalar is always deferred, so that it is kept on all the tiles that its first reader runs on. A vector to which
    matrix-vector products are added lies as they leave theirs, with a line on each tile.
    """
    if decider.is_scalar(index):
        return None
    shape = at_rank(decider.nodes[index].shape)
    if math.prod(shape[:-1]) == 1 and _is_assigned_products(decider, index):
        return place_variable(decider, index, spread(shape, decider.tiles, smallest=1))
    inputs = decider.nodes[index].inputs
    if inputs and (layout := decider.layout_of(inputs[0])) and layout.copies == 1:
        return place_variable(decider, index, layout)
    return None


def _is_assigned_products(decider: Decider, variable: int) -> bool:
    nodes = decider.nodes
    assignments = (nodes[index] for index in decider.computation.consumers[variable])
    values = (node.inputs[1] for node in assignments if node.primitive is ASSIGN and node.inputs[0] == variable)
    leaves = (
        leaf for value in values for leaf in (decider.fusions[value].leaves if value in decider.fusions else [value])
    )
    return any(nodes[decider.origin(leaf)].has(Trait.PRODUCT) for leaf in leaves)


def place_variable(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    inputs = decider.nodes[index].inputs
    if not inputs:
        return decider.declare(index, "result", layout)
    cause = "give a loop its first value"
    first = decider.fetch(index, [(inputs[0], layout)], cause)
    return decider.compute(index, Duplicate("carried value"), first, layout, cause=cause)


def assign_all(
    decider: Decider, assignments: Sequence[int], outputs: Sequence[tuple[int, PlacedTensor]]
) -> list[PlacedTensor]:
    """Make a region's assignments take effect at once. It gives the outputs' values, kept safe from them."""
    copies = []
    for index in assignments:
        variable, value = decider.nodes[index].inputs
        if not (target := decider.found(variable)):
            layout = decider.place_anywhere(value).layout
            target = decider.place(variable, subdivide(layout) if layout.copies > 1 else layout)
        (source,) = decider.fetch(index, [(value, target.layout)])
        if source.storage != target.storage:
            copies.append((index, target, source))
    changed = {target.storage for _, target, _ in copies}

    def preserved(reader: int, value: PlacedTensor) -> PlacedTensor:
        if changed.isdisjoint({value.storage, *decider.may_alias.get(value.storage, ())}):
            return value
        duplicate = decider.new_value(value.layout, value.dtype)
        decider.add(Group(Duplicate("old value"), (value,), (duplicate,), reader, _PASSING_ON))
        return duplicate

    kept_outputs = [preserved(index, value) for index, value in outputs]
    copies = [(index, target, preserved(index, source)) for index, target, source in copies]
    for index, target, source in copies:
        decider.add(Group(Copy(), (target, source), (), index, _PASSING_ON))
    return kept_outputs
