"""The entry points through which a session reads a graph's states, and restores them."""

from ipuflow.formats.stamps import RESTORE, STATES
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.control import ENTRY, UPDATE, Named
from ipuflow.ir.primitives.host import INPUT, OUTPUT, Input
from ipuflow.ir.rewrite import Rewriter


def with_state_entries(computation: Computation, is_checked: bool, whole: Computation) -> Computation:
    """`STATES` gives out each state that is updated, and `RESTORE` sets it.

    The first is there if the check or `session.parameters()` may need it, and the second if the graph trains.
    `whole` is that graph, of which `computation` may be one card's part.
    """
    nodes = computation.nodes
    updates = {node.inputs[0]: node.operation for node in nodes if node.primitive is UPDATE}
    has_first_values = any(nodes[state].inputs for state in updates)
    trains = whole.trains and any(node.primitive is UPDATE for node in whole.nodes)
    if STATES in computation.entries or not (trains or has_first_values or (is_checked and updates)):
        return computation

    rewriter = Rewriter(computation, Value)
    for index in range(len(nodes)):
        rewriter.keep(index)
    for name in (STATES, RESTORE) if trains else (STATES,):
        rewriter.operation = next(iter(updates.values()), nodes[-1].operation)
        with rewriter.inside(rewriter.emit(ENTRY, (), Named(name)).index):
            for index, operation in updates.items():
                rewriter.operation = operation
                state = nodes[index]
                port = f"{name}.{state.name}"
                if name == STATES:
                    rewriter.emit(OUTPUT, [rewriter.values[index]], Named(port))
                else:
                    value = rewriter.emit(INPUT, (), Input(port, state.shape, state.dtype))
                    rewriter.emit(UPDATE, [rewriter.values[index], value])
    return rewriter.finish()
