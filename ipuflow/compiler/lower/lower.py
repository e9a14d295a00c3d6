"""From a graph to a plan."""

from collections.abc import Callable

import numpy as np

from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.lower import host, variables
from ipuflow.compiler.lower.capacity import require_room
from ipuflow.compiler.lower.indexed import lower_scatter, lower_take, lower_tally
from ipuflow.compiler.lower.maps import lower_map
from ipuflow.compiler.lower.reduce import lower_cumsum, lower_reduction
from ipuflow.compiler.lower.rules import TILED_RULES
from ipuflow.compiler.lower.views import lower_view
from ipuflow.compiler.memory.misfit import Misfit, RejectedError
from ipuflow.compiler.memory.reuse import share_buffers
from ipuflow.compiler.move.phases import share_phases
from ipuflow.compiler.plan.plan import Entry, HostTensor, If, Plan, Sharded, While, Word
from ipuflow.compiler.plan.strategy import Strategy
from ipuflow.compiler.products.decide import lower_attention, lower_matmul
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.control import ENTRY, IF, ITERATED, READ, REPEAT, STATE, TEST, VARIABLE, WHILE
from ipuflow.ir.primitives.host import INPUT, OUTPUT, PARAMETER
from ipuflow.ir.primitives.indexing import DYNAMIC_SLICE, DYNAMIC_UPDATE, SCATTER_ADD, TAKE, TALLY
from ipuflow.ir.primitives.products import ATTENTION, MATMUL
from ipuflow.ir.primitives.reductions import CUMSUM
from ipuflow.ir.verify import verify
from ipuflow.target.layout import Layout, at_rank


def lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan | Misfit:
    """One candidate. Whether it fits is only certain once it has been placed and linked."""
    verify(computation)
    try:
        require_room(computation, tiles)
        return _lower(computation, tiles, strategy)
    except RejectedError as rejection:
        return rejection.misfit


def _lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan:
    builder = Builder(tiles, strategy.is_roomy)
    values = Values(computation, builder, strategy)

    def named(scope: int, primitive: Primitive) -> list[int]:
        return [index for index in computation.children[scope] if computation.nodes[index].primitive is primitive]

    def host_tensor(index: int, value: Sharded | None = None) -> HostTensor:
        return HostTensor(computation.nodes[index].name, computation.nodes[index].shape, value or values.home(index))

    _lower_nodes(values, computation.children[ROOT])
    entries = []
    for name, scope in computation.entries.items():
        with builder.block(scope, is_loop=False) as steps:
            results = _lower_nodes(values, computation.children[scope])
        outputs = tuple(map(host_tensor, named(scope, OUTPUT), results))
        inputs = tuple(map(host_tensor, named(scope, INPUT)))
        entries.append(Entry(name, inputs, share_phases(steps, builder, computation.nodes), outputs))
    parameters = tuple(map(host_tensor, named(ROOT, PARAMETER)))
    plan = Plan(
        tiles,
        tuple(builder.buffers),
        tuple(builder.apart),
        parameters,
        tuple(entries),
        kernels=tuple(builder.kernels.values()),
        host_buffers=host.host_buffers(computation.nodes),
        notes=tuple(builder.notes.items()),
    )
    return share_buffers(plan, builder.reuses)


def _lower_nodes(values: Values, indices: list[int]) -> list[Sharded]:
    """Some nodes of one region. Returns the values of the outputs among them."""
    builder, assignments, outputs = values.builder, [], []
    for index in indices:
        builder.node, node = index, values.nodes[index]
        if node.has(Trait.ASSIGNMENT):
            assignments.append(index)
        elif node.primitive is OUTPUT:
            outputs.append(host.for_host(values, node.inputs[0]))
        elif index in values.groups or not fusion.is_elementwise(node):
            rule = lower_map if fusion.is_elementwise(node) else _RULES[node.primitive]
            if value := rule(values, node):
                values.placed[index] = value
    return variables.assign(values, assignments, outputs)


def _lower_repeat(values: Values, node: Node) -> None:
    with values.builder.repeat(node.options.count, scope=values.builder.node):
        _lower_nodes(values, values.computation.children[values.builder.node])


def _lower_while(values: Values, node: Node) -> None:
    builder, index, children = values.builder, values.builder.node, values.computation.children[values.builder.node]
    test = next(place for place, each in enumerate(children) if values.nodes[each].primitive is TEST)
    with builder.block(index, is_loop=True) as steps:
        _lower_nodes(values, children[:test])
        predicate, split = _predicate(values, children[test]), len(steps)
        _lower_nodes(values, children[test + 1 :])
    builder.steps.append(While(index, tuple(steps[:split]), predicate, tuple(steps[split:])))


def _lower_if(values: Values, node: Node) -> None:
    builder, index, children = values.builder, values.builder.node, values.computation.children[values.builder.node]
    predicate = _predicate(values, index)
    with builder.block(index, is_loop=False) as steps:
        _lower_nodes(values, children)
    builder.steps.append(If(index, predicate, *((tuple(steps), ()) if node.options.when else ((), tuple(steps)))))


def _predicate(values: Values, reader: int) -> Word:
    """On every tile, since they must all go the same way."""
    values.builder.node, (index,) = reader, values.nodes[reader].inputs
    shape = at_rank(values.nodes[index].shape)
    everywhere = Layout.over(np.arange(values.builder.tiles), shape, -1, [None] * len(shape))
    value = values.builder.settled(values.fetch([(index, everywhere)])[0])
    return Word(value.buffer, value.offset)


# A rule gives its node's value, or leaves that until a consumer has chosen a layout.
_RULES: dict[Primitive, Callable[[Values, Node], Sharded | None]] = {
    **{primitive: lower_reduction for primitive in PRIMITIVES.values() if Trait.REDUCTION in primitive.traits},
    **{primitive: lower_view for primitive in PRIMITIVES.values() if Trait.VIEW in primitive.traits},
    **TILED_RULES,
    CUMSUM: lower_cumsum,
    TAKE: lower_take,
    DYNAMIC_SLICE: lower_take,
    SCATTER_ADD: lower_scatter,
    DYNAMIC_UPDATE: lower_scatter,
    TALLY: lower_tally,
    MATMUL: lower_matmul,
    ATTENTION: lower_attention,
    INPUT: variables.lower_from_host,
    PARAMETER: variables.lower_from_host,
    STATE: variables.lower_state,
    VARIABLE: variables.lower_variable,
    READ: variables.lower_read,
    ITERATED: variables.lower_iterated,
    ENTRY: lambda values, node: None,
    REPEAT: _lower_repeat,
    WHILE: _lower_while,
    IF: _lower_if,
}
