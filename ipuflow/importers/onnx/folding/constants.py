"""Computing a node whose inputs are constants.

A node that has a rule is computed by that rule, so that it means the same on a constant as on an input. NumPy runs the
rule's graph, with integers in 64 bits, since shape arithmetic uses all of them. ONNX Runtime computes any other node.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import MAX_CONSTANT_BYTES
from ipuflow.importers.common.dtypes import exceeds_int32, is_float, is_numeric
from ipuflow.importers.common.refusals import UnsupportedError, first_line, require
from ipuflow.importers.onnx.folding.inference import node_proto
from ipuflow.importers.onnx.model import (
    ValueType,
    attributes_of,
    constant_of,
    has_type,
    inputs_of,
    is_used,
    operator_of,
    set_type,
    type_of,
)
from ipuflow.importers.onnx.nodes import NodeConverter
from ipuflow.importers.onnx.onnx_runtime import run_with_onnx_runtime
from ipuflow.importers.onnx.reading import OLDEST_OPSET
from ipuflow.importers.onnx.rules import RULES
from ipuflow.ir.errors import GraphError
from ipuflow.ir.primitives.control import ENTRY
from ipuflow.ir.primitives.host import INPUT, OUTPUT
from ipuflow.target.dtypes import cast_array

OF_SHAPES = ("Shape", "Size")  # these read only the shape of their input

_Results = dict[onnx_ir.Value, AnyArray]


def evaluate(node: onnx_ir.Node, types: Sequence[ValueType | None], schema: onnx.defs.OpSchema) -> _Results:
    """The results of a node that something reads. `types` has what is known of each result's type."""
    attributes = attributes_of(node)
    if node.op_type in OF_SHAPES:
        shape = type_of(inputs_of(node)[0]).shape[attributes.get("start") : attributes.get("end")]
        return {node.outputs[0]: np.array(shape if node.op_type == "Shape" else math.prod(shape), np.int64)}
    if node.op_type == "Identity" and (array := constant_of(inputs_of(node)[0])) is not None:
        return {node.outputs[0]: array}
    if all(types):
        typed = {value: type_ for value, type_ in zip(node.outputs, types, strict=True) if type_}
        if not any(type_.size for type_ in typed.values()):
            return {value: np.zeros(*type_) for value, type_ in typed.items()}
        if node.op_type in CREATORS:
            operands = map(constant_of, inputs_of(node))
            return {node.outputs[0]: CREATORS[node.op_type](typed[node.outputs[0]], *operands, **attributes)}
    opset = schema.since_version if node.domain else max(schema.since_version, OLDEST_OPSET)
    if operator_of(node) in RULES:
        try:
            return _by_rule(node, types)
        except UnsupportedError:  # a form that the chip cannot take
            with contextlib.suppress(UnsupportedError):
                return _by_onnx_runtime(node, types, opset)
            raise
        except (GraphError, IndexError):
            pass  # such as an index out of range, which ONNX Runtime describes
    return _by_onnx_runtime(node, types, opset)


def _constant(type_: ValueType, **attribute: Any) -> AnyArray:
    if len(attribute) != 1 or not is_numeric(type_.dtype) or "sparse_value" in attribute:
        raise UnsupportedError("it must have one value, made of numbers")
    (value,) = attribute.values()
    return np.array(value, type_.dtype)


def _constant_of_shape(type_: ValueType, shape: AnyArray, value: AnyArray | None = None) -> AnyArray:
    if value is not None and value.size != 1:
        raise UnsupportedError("its value must have one element")
    return np.full(type_.shape, 0 if value is None else value.reshape(()), type_.dtype)


def _range(type_: ValueType, start: AnyArray, limit: AnyArray, delta: AnyArray, stash_type: int = 1) -> AnyArray:
    exact = np.float64 if is_float(type_.dtype) else np.int64
    return (start.astype(exact).item() + np.arange(type_.size) * delta.astype(exact).item()).astype(type_.dtype)


# The operators that make a tensor from nothing, and so have no rule.
CREATORS: dict[str, Callable[..., AnyArray]] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
}


class _ConstantConverter(NodeConverter):
    """Each constant is an input of a scratch graph, so its array keeps all its bits."""

    def __init__(self) -> None:
        super().__init__(Graph())
        self.arrays: dict[str, AnyArray] = {}

    def constant(self, name: str, array: AnyArray, dtype: str, is_data: bool = False) -> Tensor:
        if array.dtype == np.uint64 and array.max() > np.iinfo(np.int64).max:
            raise UnsupportedError(f'its constant "{name}" is beyond int64')
        name = f"constant{len(self.arrays)}"
        self.arrays[name] = array
        return self.graph.input(name, array.shape, dtype)


class HostFunction:
    """Some typed nodes as a function that NumPy computes. They read only constants, each other and the `variables`."""

    def __init__(
        self, nodes: Sequence[onnx_ir.Node], variables: Sequence[onnx_ir.Value], results: Sequence[onnx_ir.Value]
    ) -> None:
        converter = _ConstantConverter()
        for position, value in enumerate(variables):
            shape, dtype = type_of(value)
            converter.tensors[value] = converter.graph.input(f"variable{position}", shape, converter.chip_dtype(dtype))
        for node in nodes:
            converter.add(node)
        for position, value in enumerate(results):
            converter.graph.output(f"result{position}", converter.tensor(value))
        self._nodes = converter.graph.traced().computation.nodes
        self._constants = converter.arrays
        self._dtypes = [type_of(value).dtype for value in results]

        read = [type_of(value).dtype for node in nodes for value in inputs_of(node)]
        written = [type_of(value).dtype for node in nodes for value in node.outputs if has_type(value)]
        # Weights are large, so floats are computed in float32 unless the nodes have a use for more.
        is_single = max((dtype.itemsize for dtype in read + written if is_float(dtype)), default=8) <= 4
        floats = "float32" if is_single else "float64"
        self._held_as = {"float16": floats, "float32": floats, "int32": "int64"}
        self._saturates = not any(map(exceeds_int32, written))  # so that floats become int32 as they do on the chip

    def _held(self, array: AnyArray, dtype: str) -> AnyArray:
        if dtype in self._held_as:
            return array.astype(self._held_as[dtype], copy=False)
        return array if array.dtype.name == dtype else cast_array(array, dtype)

    @np.errstate(all="ignore")
    def __call__(self, arguments: Sequence[AnyArray] = ()) -> list[AnyArray]:
        arrays = self._constants | {f"variable{position}": array for position, array in enumerate(arguments)}
        values: dict[int, AnyArray] = {}
        outputs = []
        for index, node in enumerate(self._nodes):
            require(node.nbytes <= MAX_CONSTANT_BYTES, "it needs too much memory")
            operands = [values[source] for source in node.inputs]
            if node.primitive is OUTPUT:
                outputs += operands
            elif node.primitive is INPUT:
                values[index] = self._held(arrays[node.name], node.dtype).reshape(node.shape)
            elif node.primitive.reference:
                array = np.asarray(node.primitive.reference(node.options, *operands))
                if self._saturates and node.dtype == "int32" and array.dtype.kind == "f":
                    array = np.clip(np.nan_to_num(array.astype(np.float64)), -(2**31), 2**31 - 1)
                values[index] = np.broadcast_to(self._held(array, node.dtype), node.shape)
            else:
                require(node.primitive is ENTRY, "it can run only on the chip")
        return [array.astype(dtype, copy=False) for array, dtype in zip(outputs, self._dtypes, strict=True)]


def _by_rule(node: onnx_ir.Node, types: Sequence[ValueType | None]) -> _Results:
    for value, type_ in zip(node.outputs, types, strict=True):
        if type_:
            set_type(value, type_)
        elif is_used(value):
            raise UnsupportedError("the shape of its result is not known")
    typed = [value for value in node.outputs if has_type(value)]
    wanted = [value for value in typed if is_used(value) and type_of(value).size]
    empty = {value: np.zeros(*type_of(value)) for value in typed if not type_of(value).size}
    return empty | dict(zip(wanted, HostFunction([node], [], wanted)(), strict=True))


def _by_onnx_runtime(node: onnx_ir.Node, types: Sequence[ValueType | None], opset: int) -> _Results:
    proto = node_proto(node)
    graph = onnx.GraphProto(name="constants", node=[proto])
    for name, operand in zip(proto.input, node.inputs, strict=True):
        if operand is not None and (array := constant_of(operand)) is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))

    wanted: dict[str, tuple[onnx_ir.Value, ValueType | None]] = {}
    for name, value, type_ in zip(proto.output, node.outputs, types, strict=True):
        if not is_used(value):
            continue
        if type_ and type_.dtype.isbuiltin != 1:  # such as float8 or int4, which ONNX Runtime cannot give to NumPy
            graph.node.append(onnx.helper.make_node("Cast", [name], [f"{name}_wide"], to=onnx.TensorProto.FLOAT))
            name = f"{name}_wide"
        graph.output.add(name=name)
        wanted[name] = value, type_

    try:
        model = onnx.ModelProto(graph=graph, opset_import=[onnx.helper.make_opsetid(node.domain, opset)])
        arrays = run_with_onnx_runtime(model, {})
    except UnsupportedError as error:
        raise UnsupportedError(f"it fails on its constant inputs: {first_line(error)}") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise UnsupportedError("sequence and optional values are not supported")
    return {value: np.asarray(arrays[name], type_.dtype if type_ else None) for name, (value, type_) in wanted.items()}
