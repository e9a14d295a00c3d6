"""Layouts for states, and for the values that loops and branches pass on."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ipuflow.compiler.decide.sequences import is_read_by_passes
from ipuflow.compiler.decide.work import Copy, Duplicate
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.compiler.plan.spread import subdivide
from ipuflow.compiler.products.planner.slices import line_to_a_tile
from ipuflow.ir.loops import counted_passes
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ASSIGN, ITERATED, STATE, VARIABLE
from ipuflow.target.layout import Layout, at_rank

_PASSING_ON = "pass a value on"
_MANY_ROWS = 16


def place_state(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    """One with a first value lies in the memory of that parameter."""
    inputs = decider.nodes[index].inputs
    layout = decider.variable_layouts.get(index, layout)
    value = decider.place(inputs[0], layout) if inputs else decider.declare(index, "value", layout)
    decider.declarations[value.storage] = replace(decider.declarations[value.storage], is_sent=False, persists=True)
    return value


def place_settled_states(decider: Decider) -> None:
    """Those whose layouts are settled beforehand, so that their readers come to them. A loop places its own."""
    for index, layout in decider.variable_layouts.items():
        readers = (decider.nodes[reader] for reader in decider.computation.consumers[index])
        if decider.nodes[index].primitive is STATE and not any(reader.primitive is ITERATED for reader in readers):
            decider.place(index, layout)


def place_with_copies(decider: Decider, index: int, layout: Layout) -> None:
    """Like `decider.place`, but a state, or a variable that starts as one, gets the layout's copies too.

    That pays for a cache, of which a call writes little and reads all.
    """
    while traced := decider.traced_back(index, layout):
        index, layout = traced
    node = decider.nodes[index]
    if decider.found(index):
        return
    if node.primitive is VARIABLE and node.inputs and decider.nodes[decider.origin(node.inputs[0])].primitive is STATE:
        place_with_copies(decider, node.inputs[0], layout)
        with decider.hoisted_to(node.region):
            decider.placed[index] = place_variable(decider, index, layout)
    elif node.primitive is STATE:
        decider.placed[index] = place_state(decider, index, layout)
    else:
        decider.place(index, layout)


def decide_variable(decider: Decider, index: int) -> PlacedTensor | None:
    """It lies where its first value does. If that is deferred, so is the variable.

    A scalar is always deferred, so that it is kept on all the tiles that its first reader runs on. A vector to which
    matrix-vector products are added lies as they leave theirs, with a line on each tile.
    """
    if decider.is_scalar(index) or is_read_by_passes(decider, index):
        return None
    if layout := decider.variable_layouts.get(index):
        return place_variable(decider, index, layout)
    shape = at_rank(decider.nodes[index].shape)
    if math.prod(shape[:-1]) == 1 and _is_assigned_products(decider, index):
        return place_variable(decider, index, line_to_a_tile(shape, range(decider.tiles)))
    inputs = decider.nodes[index].inputs
    if inputs and (layout := decider.layout_of(inputs[0])):
        is_state = decider.nodes[decider.origin(inputs[0])].primitive is STATE
        if layout.copies == 1 or is_state:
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


def _counts_passes(decider: Decider, assignment: int) -> bool:
    """Whether it steps a counter of a loop's passes that nothing reads after the loop."""
    computation = decider.computation
    variable, _ = decider.nodes[assignment].inputs
    reads = [reader for reader in computation.consumers[variable] if decider.nodes[reader].primitive is not ASSIGN]
    return len(reads) == 1 and counted_passes(computation, reads[0]) is not None


def _is_better_home(decider: Decider, variable: int, made_in: Layout, home: Layout) -> bool:
    """Whether a variable should lie where its next value is made, which saves moving that in each pass."""
    node = decider.nodes[variable]
    is_free_to_move = node.primitive is VARIABLE and home.copies == 1
    if not is_free_to_move or (node.inputs and decider.nodes[decider.origin(node.inputs[0])].primitive is STATE):
        return False
    if math.prod(node.shape[:-1]) == 1 and _is_assigned_products(decider, variable):  # its home was only a guess
        return made_in.copies == 1 and made_in.minor == home.minor and not made_in.same_as(home)
    is_spread_as_well = made_in.copies == 1 and made_in.minor == home.minor and made_in.lines <= 2 * home.lines
    return is_spread_as_well and math.prod(node.shape[:-1]) >= _MANY_ROWS and not made_in.same_as(home)


def assign_all(
    decider: Decider, assignments: Sequence[int], outputs: Sequence[tuple[int, PlacedTensor]]
) -> list[PlacedTensor]:
    """Make a region's assignments take effect at once. It gives the outputs' values, kept safe from them."""
    copies = []
    counters = {index for index in assignments if _counts_passes(decider, index)}
    for index in sorted(assignments, key=counters.__contains__):  # any other value may be the first to need a counter
        variable, value = decider.nodes[index].inputs
        if index in counters and not decider.found(variable):  # it has only selected layers, which does not read it
            continue
        if value in decider.new_states:
            decider.send(value, decider.place_anywhere(variable))
        if not (target := decider.found(variable)):
            layout = decider.place_anywhere(value).layout
            target = decider.place(variable, subdivide(layout) if layout.copies > 1 else layout)
        if (made_in := decider.layout_of(value)) and _is_better_home(decider, variable, made_in, target.layout):
            decider.left_in[variable] = made_in
        (source,) = decider.fetch(index, [(value, target.layout)])
        if (source.storage, source.offset) != (target.storage, target.offset):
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
