"""An ONNX model in onnx-ir's form, what is known of its values, and what can be wrong with it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.dtypes import is_numeric
from ipuflow.importers.common.refusals import Refusals


class ValueType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # as the model has it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass
class Model:
    """A model whose graph the importer's steps change in place. It collects their refusals, to report all at once."""

    path: Path
    graph: onnx_ir.Graph
    opset: int
    problems: Refusals = field(default_factory=Refusals)

    @property
    def inputs(self) -> dict[str, onnx_ir.Value]:
        """Older models list their weights as inputs too, and those are left out."""
        return {str(value.name): value for value in self.graph.inputs if not value.is_initializer()}

    def refuse(self, node: onnx_ir.Node, reason: str) -> None:
        self.problems.add(operator_of(node), reason, f'"{node.name}"')

    def raise_problems(self) -> None:
        fix = "check `shapes`, or export the model without these; docs/models.md lists what is supported"
        self.problems.raise_any(f"{self.path} has nodes that cannot be imported:", fix)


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
            graph.remove(node, safe=True)


def has_type(value: onnx_ir.Value) -> bool:
    """False for a value that has not been reached yet, or that follows an unsupported node."""
    return value.shape is not None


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


def constant_of(value: onnx_ir.Value) -> AnyArray | None:
    return None if value.const_value is None else value.const_value.numpy()


def set_constant(value: onnx_ir.Value, array: AnyArray) -> None:
    set_type(value, ValueType(array.shape, array.dtype))
    value.const_value = onnx_ir.Tensor(array)


def scalar_of(value: onnx_ir.Value) -> float | None:
    """The number in a constant that has one element."""
    array = constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 and is_numeric(array.dtype) else None
