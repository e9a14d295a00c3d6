"""An ONNX model in onnx-ir's form, what is known of its values, and what can be wrong with it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.dtypes import is_numeric


class ValueType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # as the model has it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Origin(NamedTuple):
    """The node of the model's own graph that a node is, or is part of."""

    number: int
    function: str = ""  # the operator whose function body it is in, if any


class Problem(NamedTuple):
    operator: str
    reason: str
    place: str
    origin: int | str  # the number of a node of the model's own graph, or the name of an input or output


@dataclass
class Model:
    """A model whose graph the importer's steps change in place. It collects their refusals, to report all at once."""

    path: Path
    graph: onnx_ir.Graph
    opset: int
    wiring: list[tuple[list[str], list[str]]]  # the names that each node read and wrote, before any was changed
    chosen_outputs: list[str] | None  # in place of those that the file has
    problems: list[Problem] = field(default_factory=list)

    @property
    def inputs(self) -> dict[str, onnx_ir.Value]:
        """Older models list their weights as inputs too, and those are left out."""
        return {str(value.name): value for value in self.graph.inputs if not value.is_initializer()}

    def refuse(self, node: onnx_ir.Node, reason: str) -> None:
        origin: Origin = node.meta["origin"]
        if origin.function:
            reason = f"in its function body, {operator_of(node)}: {reason}"
        self.problems.append(Problem(origin.function or operator_of(node), reason, f'"{node.name}"', origin.number))

    def refuse_value(self, role: str, name: str) -> None:
        """`role` is "an input" or "an output"."""
        self.problems.append(Problem(role, "it is not a tensor of floats, integers or bools", f'"{name}"', name))


def place_within(outer: onnx_ir.Node, body: onnx_ir.Graph) -> None:
    """Name the nodes of a graph that belongs to a node. Those that the user never wrote get that node's own name."""
    origin: Origin = outer.meta["origin"]
    is_written = bool(subgraphs_of(outer)) and not origin.function
    for number, node in enumerate(body):
        if is_written:
            node.name = f"{outer.name}/{node.name or f'node {number}'}"
            node.meta["origin"] = origin
        else:
            node.name = outer.name
            node.meta["origin"] = origin._replace(function=origin.function or operator_of(outer))
            node.metadata_props.update(outer.metadata_props)


def opset_of(node: onnx_ir.Node) -> int:
    """That of its domain, in the model or the function body that it came from. It is 0 if that imports none."""
    return node.version or 0


def subgraphs_of(node: onnx_ir.Node) -> list[onnx_ir.Graph]:
    return [
        attribute.value
        for attribute in node.attributes.values()
        if attribute.type == onnx_ir.AttributeType.GRAPH and attribute.value is not None
    ]


def outer_values(graph: onnx_ir.Graph) -> list[onnx_ir.Value]:
    """What a subgraph reads from the graphs around it."""
    own = {*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)}
    return [value for node in graph for value in values_read_by(node) if value not in own]


def values_read_by(node: onnx_ir.Node) -> list[onnx_ir.Value]:
    return [*inputs_of(node), *(value for graph in subgraphs_of(node) for value in outer_values(graph))]


def operator_of(node: onnx_ir.Node) -> str:
    """ONNX's name for a node's operator, after its domain if that is not the standard one."""
    return f"{node.domain}.{node.op_type}" if node.domain else str(node.op_type)


def attributes_of(node: onnx_ir.Node) -> dict[str, Any]:
    return {
        name: attribute.value.numpy() if attribute.type == onnx_ir.AttributeType.TENSOR else attribute.value
        for name, attribute in node.attributes.items()
    }


def inputs_of(node: onnx_ir.Node) -> list[onnx_ir.Value]:
    """Without the optional inputs that are left out."""
    return [value for value in node.inputs if value is not None]


def is_used(value: onnx_ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def remove_unused_nodes(graph: onnx_ir.Graph) -> None:
    for node in reversed(graph):
        if not any(map(is_used, node.outputs)):
            for inner in (inner for body in subgraphs_of(node) for inner in body.all_nodes()):
                inner.resize_inputs(0)
            graph.remove(node, safe=True)


def has_type(value: onnx_ir.Value) -> bool:
    """False for a value that has not been reached yet, or that follows an unsupported node."""
    return value.shape is not None


def items_of(value: onnx_ir.Value) -> list[onnx_ir.Value] | None:
    """The tensors in a sequence. None for any other value."""
    items: list[onnx_ir.Value] | None = value.meta.get("items")
    return items


def set_items(sequence: onnx_ir.Value, items: list[onnx_ir.Value]) -> None:
    sequence.meta["items"] = items


def is_settled(value: onnx_ir.Value) -> bool:
    """Whether it is a tensor of a known type, or a sequence of those."""
    return has_type(value) or items_of(value) is not None


def type_of(value: onnx_ir.Value) -> ValueType:
    assert value.shape is not None
    assert value.dtype is not None
    return ValueType(value.shape.numpy(), value.dtype.numpy())


def set_type(value: onnx_ir.Value, type_: ValueType) -> None:
    """An empty value is a constant too, since it has no elements to compute."""
    value.shape = onnx_ir.Shape(type_.shape)
    value.type = onnx_ir.TensorType(onnx_ir.DataType.from_numpy(type_.dtype))
    if not type_.size:
        value.const_value = onnx_ir.Tensor(np.zeros(*type_))


def constant_of(value: onnx_ir.Value | None) -> AnyArray | None:
    """None for an input that is left out, too."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def set_constant(value: onnx_ir.Value, array: AnyArray) -> None:
    set_type(value, ValueType(array.shape, array.dtype))
    value.const_value = onnx_ir.Tensor(array)


def scalar_of(value: onnx_ir.Value) -> float | None:
    """The number in a constant that has one element."""
    array = constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 and is_numeric(array.dtype) else None
