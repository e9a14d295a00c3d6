"""Adding one ONNX node to a graph: its operands are made ready for its rule, and its results get their ONNX types."""

import abc
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import SHARED_ABOVE
from ipuflow.importers.common.dtypes import chip_dtype, computed_as, exceeds_int32
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.importers.onnx.model import (
    attributes_of,
    constant_of,
    has_type,
    inputs_of,
    is_used,
    operator_of,
    opset_of,
    type_of,
)
from ipuflow.importers.onnx.rules import RULES, Rule, Site
from ipuflow.ops.operands import exact_integers

_INT32 = np.iinfo(np.int32)


class NodeConverter(abc.ABC):
    """A subclass says what a constant becomes."""

    def __init__(self, graph: Graph, may_round: bool = False) -> None:
        self.graph = graph
        self.may_round = may_round
        self.tensors: dict[onnx_ir.Value, Tensor] = {}
        self._constants: dict[onnx_ir.Value, Tensor] = {}

    @abc.abstractmethod
    def constant(self, name: str, array: AnyArray, dtype: str, is_data: bool = False) -> Tensor: ...

    def chip_dtype(self, dtype: np.dtype[Any]) -> str:
        """The type that holds an ONNX type on the chip."""
        return chip_dtype(dtype)

    def tensor(self, value: onnx_ir.Value) -> Tensor:
        if value in self.tensors:
            return self.tensors[value]
        shape, dtype = type_of(value)
        array = constant_of(value)
        if array is None:  # the result of a refused node has a stand-in, so that the nodes after it are tried too
            return ops.zeros(self.graph, shape, self.chip_dtype(dtype))
        if array.size <= SHARED_ABOVE or value not in self._constants:
            self._constants[value] = self.constant(str(value.name), array, self.chip_dtype(dtype))
        return self._constants[value]

    def add_graph(self, graph: onnx_ir.Graph) -> None:
        for node in graph:
            if node.op_type != "Constant":
                self.add(node)

    def call(self, body: onnx_ir.Graph, arguments: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Add the nodes of a subgraph. None stands for an empty value."""
        for value, tensor in zip(body.inputs, arguments, strict=True):
            if tensor is not None and is_used(value):
                self.tensors[value] = tensor.reshape(type_of(value).shape)
        self.add_graph(body)
        return [self.tensor(value) if type_of(value).size else None for value in body.outputs]

    def add(self, node: onnx_ir.Node) -> None:
        rule = RULES[operator_of(node)]
        wanted = [value for value in node.outputs if is_used(value) and type_of(value).size]
        if not wanted:
            return
        types = [type_of(value) if has_type(value) else None for value in node.outputs]
        own_dtype = next(filter(None, types)).dtype
        site = Site(
            graph=self.graph,
            operator=node.op_type,
            opset=opset_of(node),
            shapes=[type_.shape if type_ else () for type_ in types],
            dtype=_working_dtype(rule, self.chip_dtype(own_dtype)),
            own_dtype=own_dtype,
            may_round=self.may_round,
            constants=[constant_of(value) for value in node.inputs],
            make_constant=lambda label, array, dtype: self.constant(f"{node.outputs[0].name}.{label}", array, dtype),
            call=self.call,
        )
        operands = [self.operand(node, rule, position) for position in range(len(node.inputs))]
        is_long = rule.overflows and exceeds_int32(type_of(wanted[0]).dtype)
        with exact_integers(is_long):
            results = rule(site, operands, attributes_of(node))
        for value, tensor in itertools.zip_longest(node.outputs, results):
            if value not in wanted:
                continue
            if tensor is None:
                raise UnsupportedError("only its first output is supported")
            shape, own = type_of(value)
            tensor = tensor.astype(self.chip_dtype(own)).reshape(shape)
            if is_long and own.kind == "u" and _is_at_run_time(node):
                self.graph.assert_true(tensor >= 0, f"a {own} result does not fit in the chip's int32")
            self.tensors[value] = tensor

    def operand(self, node: onnx_ir.Node, rule: Rule, position: int) -> Tensor | AnyArray | None:
        value = node.inputs[position]
        if value is None or not type_of(value).size:
            return None
        array = constant_of(value)
        if array is not None and rule.takes_array(position):
            return array
        if array is not None and exceeds_int32(array.dtype) and _is_at_run_time(node):
            # A limit beyond int32 does to the values on the chip what the edge of int32 does.
            if position in rule.upper_limits:
                return self.constant(str(value.name), np.minimum(array, _INT32.max), "int32")
            if position in rule.lower_limits and array.dtype.kind == "i":
                return self.constant(str(value.name), np.maximum(array, _INT32.min), "int32")
        if array is not None and array.size == 1 and position in rule.parameters:
            tensor = self.constant(str(value.name), array, self.chip_dtype(array.dtype), is_data=True)
        else:
            tensor = self.tensor(value)
        return tensor.astype(_working_dtype(rule, tensor.dtype.name))


def _working_dtype(rule: Rule, dtype: str) -> str:
    if rule.in_float32 and dtype == "float16":
        return "float32"
    return dtype if rule.only_moves else computed_as(dtype)


def _is_at_run_time(node: onnx_ir.Node) -> bool:
    return any(value.const_value is None for value in inputs_of(node))
