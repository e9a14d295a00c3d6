"""How many passes a Loop makes, if that follows from constants.

Exporters write a counted loop as a condition on a carried counter. So the nodes that decide the condition are run.
"""

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.importers.onnx.folding.constants import HostFunction
from ipuflow.importers.onnx.model import constant_of, inputs_of, subgraphs_of, type_of
from ipuflow.ir.errors import GraphError

_MOST_TRIED = 1 << 14  # passes
_MOST_PASSES = 2**31 - 1


def trip_count(loop: onnx_ir.Node, body: onnx_ir.Graph) -> int | None:
    """`body` has been folded, with the same types in every pass."""
    limit, condition, *initial = loop.inputs
    most = np.array(_MOST_PASSES + 1) if limit is None else constant_of(limit)
    starts = np.array(True) if condition is None else constant_of(condition)
    if most is None or starts is None or most.size != 1 or starts.size != 1:
        return None
    if most.item() <= 0 or not starts.item():
        return 0

    counter, *carried = body.inputs
    next_values = dict(zip(carried, body.outputs, strict=False))  # the condition comes first
    first_values = dict(zip(carried, [starts, *map(constant_of, initial)], strict=True))
    deciding = _deciding_values(body, next_values)
    variables = [value for value in carried if value in deciding or value is carried[0]]
    state = [array for value in variables if (array := first_values[value]) is not None]
    if len(state) < len(variables) or any(_is_data(value, body) for value in deciding):
        return None
    nodes = [node for node in body if node.op_type != "Constant" and not deciding.isdisjoint(node.outputs)]
    try:
        one_pass = HostFunction(nodes, [counter, *variables], [next_values[value] for value in variables])
        count = _passes_made(one_pass, state, int(most.item()), reads_counter=counter in deciding)
    except (UnsupportedError, GraphError, IndexError):
        return None
    return count if count is not None and count <= _MOST_PASSES else None


def _deciding_values(body: onnx_ir.Graph, next_values: dict[onnx_ir.Value, onnx_ir.Value]) -> set[onnx_ir.Value]:
    """Those that the condition depends on, in its own pass or in earlier ones."""
    found = set()
    waiting = [body.outputs[0]]
    while waiting:
        if (value := waiting.pop()) in found:
            continue
        found.add(value)
        if value in next_values:
            waiting.append(next_values[value])
        elif (node := value.producer()) and node.graph is body:
            waiting += inputs_of(node)
    return found


def _is_data(value: onnx_ir.Value, body: onnx_ir.Graph) -> bool:
    """Whether it cannot be computed on import. Nor are floats carried, since the chip may round them otherwise."""
    if value.const_value is not None:
        return False
    if node := value.producer():
        return node.graph is not body or bool(subgraphs_of(node))
    return value not in body.inputs or type_of(value).dtype.kind not in "iub"


def _passes_made(one_pass: HostFunction, state: list[AnyArray], most: int, reads_counter: bool) -> int | None:
    for number in range(min(most, _MOST_TRIED)):
        before = state
        state = one_pass([np.array(number), *state])
        if not state[0].item():
            return number + 1
        if not reads_counter and all(map(np.array_equal, before, state)):
            return most
    return most if most <= _MOST_TRIED else None
