"""From a graph to a plan."""

from collections.abc import Callable

from ipuflow.compiler import runtime
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.matmul import lower_matmul
from ipuflow.compiler.misfit import Consumer, Misfit, RejectedError
from ipuflow.compiler.plan import RUN, Entry, HostTensor, Plan, Sharded
from ipuflow.compiler.pointwise import lower_add, lower_cast, lower_gelu
from ipuflow.compiler.spread import spread
from ipuflow.compiler.strategy import Strategy
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Computation, Node
from ipuflow.layout import at_rank

_RULES: dict[str, Callable[[Values, Node], Sharded]] = {
    "add": lower_add,
    "cast": lower_cast,
    "gelu": lower_gelu,
    "gelu_tanh": lower_gelu,
    "matmul": lower_matmul,
}


def lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan | Misfit:
    """One candidate. Whether it fits is only certain once it has been placed and linked."""
    try:
        _require_room(computation, tiles)
        return _lower(computation, tiles, strategy)
    except RejectedError as rejection:
        return rejection.misfit


def _require_room(computation: Computation, tiles: int) -> None:
    """Refuse what no plan could hold, before anything is allocated for it."""
    nodes, available = computation.nodes, tiles * len(runtime.DATA)
    stored = {index for index, node in enumerate(nodes) if node.op == "parameter"}
    stored_bytes = sum(nodes[index].nbytes for index in stored)
    inputs = {index for index, node in enumerate(nodes) if node.op == "input"}
    moments = [inputs, *({index, *node.inputs} for index, node in enumerate(nodes))]
    fullest = max(moments, key=lambda live: sum(nodes[index].nbytes for index in live - stored))
    needed = stored_bytes + sum(nodes[index].nbytes for index in fullest - stored)
    if needed > available:
        consumers = tuple(Consumer(nodes[index].nbytes, "value", index) for index in sorted(stored | fullest))
        raise RejectedError(
            Misfit(f"for tensors on its {tiles:,} tile{'s' * (tiles > 1)}", needed, available, consumers)
        )


def _lower(computation: Computation, tiles: int, strategy: Strategy) -> Plan:
    builder = Builder(tiles)
    values = Values(computation, builder, strategy)
    for builder.node, node in enumerate(computation.nodes):
        if node.inputs and node.op != "output":
            values.placed[builder.node] = _RULES[node.op](values, node)

    def host_tensor(name: str, index: int) -> HostTensor:
        shape = computation.nodes[index].shape
        value = values.placed.get(index) or values.near(index, spread(at_rank(shape), tiles))
        return HostTensor(name, shape, value)

    def sent(op: str) -> tuple[HostTensor, ...]:
        return tuple(host_tensor(node.name, index) for index, node in enumerate(computation.nodes) if node.op == op)

    parameters, inputs = sent("parameter"), sent("input")
    outputs = tuple(
        host_tensor(name, index) for name, node in computation.named("output").items() for index in node.inputs
    )
    entry = Entry(RUN, inputs, tuple(builder.steps), outputs)
    return Plan(tiles, tuple(builder.buffers), tuple(builder.apart), parameters, (entry,))
