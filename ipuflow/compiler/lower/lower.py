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
from ipuflow.compiler.products.attention import lower_attention
from ipuflow.compiler.products.matmul import lower_matmul
from ipuflow.compiler.values import Values
from ipuflow.graph.listing import check_graph
from ipuflow.graph.nodes import EVERYWHERE, Computation, Node
from ipuflow.ops.movement import VIEWS
from ipuflow.ops.reductions import REDUCTIONS
from ipuflow.target.layout import Layout, at_rank


def lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan | Misfit:
    """One candidate. Whether it fits is only certain once it has been placed and linked."""
    check_graph(computation)
    try:
        require_room(computation, tiles)
        return _lower(computation, tiles, strategy)
    except RejectedError as rejection:
        return rejection.misfit


def _lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan:
    builder = Builder(tiles, strategy.is_roomy)
    values = Values(computation, builder, strategy)

    def named(scope: int, op: str) -> list[int]:
        return [index for index in computation.children[scope] if computation.nodes[index].op == op]

    def host_tensor(index: int, value: Sharded | None = None) -> HostTensor:
        return HostTensor(computation.nodes[index].name, computation.nodes[index].shape, value or values.home(index))

    _lower_nodes(values, computation.children[EVERYWHERE])
    entries = []
    for name, scope in computation.entries.items():
        with builder.block(scope, is_loop=False) as steps:
            results = _lower_nodes(values, computation.children[scope])
        outputs = tuple(map(host_tensor, named(scope, "output"), results))
        inputs = tuple(map(host_tensor, named(scope, "input")))
        entries.append(Entry(name, inputs, share_phases(steps, builder, computation.nodes), outputs))
    parameters = tuple(map(host_tensor, named(EVERYWHERE, "parameter")))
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
        if node.op == "assign":
            assignments.append(index)
        elif node.op == "output":
            outputs.append(host.for_host(values, node.inputs[0]))
        elif index in values.groups or not fusion.is_elementwise(node):
            rule = lower_map if fusion.is_elementwise(node) else _RULES[node.op]
            if value := rule(values, node):
                values.placed[index] = value
    return variables.assign(values, assignments, outputs)


def _body(values: Values) -> list[int]:
    """The nodes of the current region. A branch's variables are declared after it, and are needed in it."""
    index = values.builder.node
    for each in values.computation.children[index]:
        variable = values.nodes[each].inputs[0] if values.nodes[each].op == "assign" else index
        if variable > index:
            _lower_nodes(values, [variable])
    return values.computation.children[index]


def _lower_repeat(values: Values, node: Node) -> None:
    with values.builder.repeat(node.options["count"], scope=values.builder.node):
        _lower_nodes(values, _body(values))


def _lower_while(values: Values, node: Node) -> None:
    builder, index, children = values.builder, values.builder.node, _body(values)
    test = next(place for place, each in enumerate(children) if values.nodes[each].op == "test")
    with builder.block(index, is_loop=True) as steps:
        _lower_nodes(values, children[:test])
        predicate, split = _predicate(values, children[test]), len(steps)
        _lower_nodes(values, children[test + 1 :])
    builder.steps.append(While(index, tuple(steps[:split]), predicate, tuple(steps[split:])))


def _lower_if(values: Values, node: Node) -> None:
    builder, index, children = values.builder, values.builder.node, _body(values)
    predicate = _predicate(values, index)
    with builder.block(index, is_loop=False) as steps:
        _lower_nodes(values, children)
    builder.steps.append(If(index, predicate, *((tuple(steps), ()) if node.options["when"] else ((), tuple(steps)))))


def _predicate(values: Values, reader: int) -> Word:
    """On every tile, since they must all go the same way."""
    values.builder.node, (index,) = reader, values.nodes[reader].inputs
    shape = at_rank(values.nodes[index].shape)
    everywhere = Layout.over(np.arange(values.builder.tiles), shape, -1, [None] * len(shape))
    value = values.builder.settled(values.fetch([(index, everywhere)])[0])
    return Word(value.buffer, value.offset)


# A rule gives its node's value, or leaves that until a consumer has chosen a layout.
_RULES: dict[str, Callable[[Values, Node], Sharded | None]] = {
    **dict.fromkeys(REDUCTIONS, lower_reduction),
    **dict.fromkeys(VIEWS, lower_view),
    **TILED_RULES,
    "cumsum": lower_cumsum,
    "take": lower_take,
    "dynamic_slice": lower_take,
    "scatter_add": lower_scatter,
    "dynamic_update": lower_scatter,
    "tally": lower_tally,
    "matmul": lower_matmul,
    "attention": lower_attention,
    "input": variables.lower_from_host,
    "parameter": variables.lower_from_host,
    "state": variables.lower_state,
    "variable": variables.lower_variable,
    "read": variables.lower_read,
    "iterated": variables.lower_iterated,
    "entry": lambda values, node: None,
    "repeat": _lower_repeat,
    "while": _lower_while,
    "if": _lower_if,
}
