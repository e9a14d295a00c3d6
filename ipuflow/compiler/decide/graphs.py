"""From a graph to its decisions: the walk over its regions, and the rule for each kind of node."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from ipuflow.compiler.decide import (
    caches,
    clocks,
    elementwise,
    host,
    indexed,
    reductions,
    sequences,
    tile_level,
    variables,
    views,
)
from ipuflow.compiler.decide.capacity import give_way_if_cramped, require_room
from ipuflow.compiler.decide.packed_rows import decide_packed_take
from ipuflow.compiler.decide.updates import homes_for_updates
from ipuflow.compiler.decide.windows import decide_windows
from ipuflow.compiler.decide.work import FixedAddress
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import (
    Decisions,
    EntryRegion,
    Group,
    HostValue,
    IfRegion,
    PlacedTensor,
    RepeatRegion,
    WhileRegion,
)
from ipuflow.compiler.memory.out_of_memory import OutOfMemory, OutOfMemoryError
from ipuflow.compiler.products.decide import decide_convolution, decide_matmul, decide_packed_matmul
from ipuflow.compiler.strategy import Strategy
from ipuflow.ir.nodes import ROOT, UPDATING, Computation, Node
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives import control, indexing, packed, products, tiles
from ipuflow.ir.primitives.host import INPUT, OUTPUT, PARAMETER
from ipuflow.ir.primitives.library import LIBRARY_MAP, LINES_ALONG
from ipuflow.ir.primitives.reductions import CUMSUM
from ipuflow.ir.primitives.windows import CONVOLVE, DEPTHWISE, MAX_POOL, MEAN_POOL
from ipuflow.target.layout import Layout, at_rank

# A node's rule is called in its turn. It gives the node's value, or None if it has none or is deferred.
Rule: TypeAlias = Callable[[Decider, int], PlacedTensor | None]
# A deferred node's is called when a consumer first asks for its value, with the layout that the consumer wants.
DeferredRule: TypeAlias = Callable[[Decider, int, Layout], PlacedTensor]

_AnyRule = TypeVar("_AnyRule")


def decide(computation: Computation, tile_count: int, strategy: Strategy) -> Decisions | OutOfMemory:
    """One candidate. Whether it fits is only certain once it has been lowered, placed and linked."""
    try:
        decider = Decider(computation, tile_count, strategy, _place_deferred)
        require_room(decider)
        give_way_if_cramped(decider)
        entries = _decide_entries(decider)
        # Only now is it known where the loops leave their values. They start there, unless the user places them.
        homes = decider.left_in | homes_for_updates(decider)
        if homes and not tile_level.tile_level_nodes(computation.nodes):
            decider = Decider(computation, tile_count, strategy, _place_deferred, homes)
            variables.place_settled_states(decider)
            entries = _decide_entries(decider)
        parameters = _sent_values(decider, ROOT, PARAMETER)
    except OutOfMemoryError as error:
        return error.rejection
    return Decisions(
        tile_count,
        strategy.is_roomy,
        tuple(decider.declarations.values()),
        parameters,
        entries,
        host.host_buffers(computation.nodes),
        tile_level.tile_level_nodes(computation.nodes),
    )


def _decide_entries(decider: Decider) -> tuple[EntryRegion, ...]:
    return tuple(_decide_entry(decider, name, region) for name, region in decider.computation.entries.items())


def _decide_entry(decider: Decider, name: str, region: int) -> EntryRegion:
    nodes = decider.nodes
    children = decider.computation.children[region]
    with decider.region(region) as items:
        values = _decide_nodes(decider, children)
        inputs = _sent_values(decider, region, INPUT)
    outputs = [nodes[index] for index in children if nodes[index].primitive is OUTPUT]
    fetched = tuple(HostValue(node.name, node.shape, value) for node, value in zip(outputs, values, strict=True))
    has_optimizer = any(nodes[index].phase == UPDATING for index in children)
    return EntryRegion(name, inputs, host.with_destinations(decider, items), fetched, has_optimizer)


def _sent_values(decider: Decider, region: int, primitive: Primitive) -> tuple[HostValue, ...]:
    """The inputs or the parameters. The host also sends those that nothing reads."""
    values = []
    for index in decider.computation.children[region]:
        node = decider.nodes[index]
        if node.primitive is primitive:
            if index not in decider.sent:
                decider.place_anywhere(index)
            values.append(HostValue(node.name, node.shape, *decider.sent[index]))
    return tuple(values)


def _decide_nodes(decider: Decider, indices: Sequence[int]) -> list[PlacedTensor]:
    """Some nodes of one region, and then the assignments among them. It gives the values of the outputs among them."""
    assignments = []
    outputs = []
    for index in indices:
        node = decider.nodes[index]
        if node.primitive is OUTPUT:
            outputs.append((index, host.place_for_host(decider, node.inputs[0])))
        elif node.has(Trait.ASSIGNMENT) and node.primitive not in _RULES:
            assignments.append(index)
        elif value := _rule_for(node, _RULES)(decider, index):
            decider.placed[index] = value
    return variables.assign_all(decider, assignments, outputs)


def _decide_repeat(decider: Decider, index: int) -> None:
    with decider.region(index) as items:
        _decide_nodes(decider, decider.computation.children[index])
    decider.add(RepeatRegion(index, decider.nodes[index].options.count, host.with_destinations(decider, items)))


def _decide_while(decider: Decider, index: int) -> None:
    children = decider.computation.children[index]
    test = next(place for place, child in enumerate(children) if decider.nodes[child].primitive is control.TEST)
    assignments = [child for child in children[:test] if decider.nodes[child].has(Trait.ASSIGNMENT)]
    with decider.region(index) as items:
        _decide_nodes(decider, [child for child in children[:test] if child not in assignments])
        predicate = _fetch_predicate(decider, children[test])
        tested = len(items)
        _decide_nodes(decider, [*assignments, *children[test + 1 :]])
    body = host.with_destinations(decider, items)
    decider.add(WhileRegion(index, body[:tested], predicate, body[tested:]))


def _decide_if(decider: Decider, index: int) -> None:
    predicate = _fetch_predicate(decider, index)
    with decider.region(index) as items:
        _decide_nodes(decider, decider.computation.children[index])
    decider.add(IfRegion(index, predicate, decider.nodes[index].options.when, host.with_destinations(decider, items)))


def _fetch_predicate(decider: Decider, reader: int) -> PlacedTensor:
    """To every tile, since they must all go the same way."""
    (index,) = decider.nodes[reader].inputs
    shape = at_rank(decider.nodes[index].shape)
    everywhere = Layout.over(np.arange(decider.tiles), shape, -1, [None] * len(shape))
    (fetched,) = decider.fetch(reader, [(index, everywhere)])
    predicate = decider.new_value(everywhere, fetched.dtype)
    decider.add(Group(FixedAddress(), (fetched,), (predicate,), reader))
    return predicate


def _defer(decider: Decider, index: int) -> None:
    """The rule of a node that gets its place from another node's rule, or from its first consumer."""


def _place_deferred(decider: Decider, index: int, layout: Layout) -> PlacedTensor:
    return _rule_for(decider.nodes[index], _DEFERRED_RULES)(decider, index, layout)


def _rule_for(node: Node, rules: Mapping[Primitive | Trait, _AnyRule]) -> _AnyRule:
    """That of its primitive, or else that of one of its traits."""
    if node.primitive in rules:
        return rules[node.primitive]
    for key, rule in rules.items():
        if isinstance(key, Trait) and node.has(key):
            return rule
    raise LookupError(f"compiler/decide/graphs.py has no rule for {node.op}")


_RULES: dict[Primitive | Trait, Rule] = {
    Trait.ELEMENTWISE | Trait.GENERATED: elementwise.decide_elementwise,
    Trait.REDUCTION: reductions.decide_reduction,
    Trait.VIEW | Trait.FROM_HOST: _defer,
    CUMSUM: reductions.decide_cumsum,
    products.MATMUL: decide_matmul,
    packed.PACKED_MATMUL: decide_packed_matmul,
    packed.PACKED_TAKE: decide_packed_take,
    products.ATTENTION: caches.decide_attention_on_caches,
    CONVOLVE: decide_convolution,
    **dict.fromkeys((DEPTHWISE, MAX_POOL, MEAN_POOL), decide_windows),
    indexing.TAKE: indexed.decide_take,
    indexing.DYNAMIC_SLICE: caches.decide_dynamic_slice,
    **dict.fromkeys(indexing.SCATTERS, indexed.decide_scatter),
    indexing.DYNAMIC_UPDATE: caches.decide_dynamic_update,
    indexing.TALLY: indexed.decide_tally,
    control.REPEAT: _decide_repeat,
    control.WHILE: _decide_while,
    control.IF: _decide_if,
    control.VARIABLE: variables.decide_variable,
    control.READ: _defer,
    control.RESULT: _defer,
    control.ITERATED: sequences.decide_iterated,
    control.ROW: sequences.decide_row,
    control.ASSIGN_ROW: sequences.decide_assign_row,
    control.PASS_RESULT: sequences.decide_pass_result,
    control.START_CLOCK: clocks.decide_start_clock,
    control.STOP_CLOCK: clocks.decide_stop_clock,
    tiles.PLACE: tile_level.decide_place,
    tiles.PREFER: tile_level.decide_prefer,
    **dict.fromkeys((tiles.MAP, LIBRARY_MAP), tile_level.decide_map),
    LINES_ALONG: views.decide_lines_along,
    **dict.fromkeys(host.INWARD, host.decide_inward),
    **dict.fromkeys(host.OUTWARD, host.decide_outward),
}

_DEFERRED_RULES: dict[Primitive | Trait, DeferredRule] = {
    Trait.ELEMENTWISE | Trait.GENERATED: elementwise.place_elementwise,
    Trait.VIEW: views.place_view,
    indexing.DYNAMIC_SLICE: caches.place_layer,
    indexing.DYNAMIC_UPDATE: caches.place_layer,
    tiles.JOINED: tile_level.place_joined,
    control.STATE: variables.place_state,
    control.VARIABLE: variables.place_variable,
    control.ITERATED: sequences.place_iterated,
    control.ROW: sequences.place_row,
    **dict.fromkeys(host.INWARD, host.place_inward),
}
