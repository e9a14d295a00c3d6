"""The types of one node's results, by ONNX's own inference, with corrections where that is wrong or silent."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.importers.common.refusals import UnsupportedError, first_line, reason_of, require
from ipuflow.importers.onnx.model import (
    ValueType,
    attributes_of,
    constant_of,
    inputs_of,
    operator_of,
    opset_of,
    type_of,
)
from ipuflow.importers.onnx.rules.definition import integers, require_axis
from ipuflow.importers.onnx.rules.packed import MATMUL_N_BITS
from ipuflow.importers.onnx.rules.resizing import resized_shape
from ipuflow.ir.errors import GraphError
from ipuflow.ops.arrays.contraction import einsum_shape

_SHAPE_DATA = 1024  # elements. No longer constant can decide a shape
_POSITIVE = ("strides", "dilations", "kernel_shape", "blocksize", "num_outputs", "group", "num_groups")
_TYPED_LIKE = {"Erfc": "Erf"}  # ONNX has no Erfc, but tf2onnx writes one for the GELU of Keras
# The least opset whose inference is used. Before it, inference is missing, or needs sorted axes, or counts a last
# window that lies wholly in the padding, which no runtime does.
_INFERENCE_OPSETS = {
    "AveragePool": 22,
    "GreaterOrEqual": 16,
    "LessOrEqual": 16,
    "LpPool": 22,
    "MaxPool": 22,
    "Squeeze": 11,
    "Unsqueeze": 11,
}


def schema_of(node: onnx_ir.Node) -> onnx.defs.OpSchema | None:
    """None for an operator that ONNX does not define."""
    if operator_of(node) == MATMUL_N_BITS:  # which ONNX Runtime defines
        return onnx.defs.OpSchema(node.op_type, node.domain, since_version=1)
    name = _TYPED_LIKE.get(node.op_type, node.op_type)
    is_text = all(isinstance(text, str) and text.isascii() for text in (name, node.domain))
    if not is_text or not 0 < opset_of(node) < 2**31 or not onnx.defs.has(name, opset_of(node), node.domain):
        return None
    return onnx.defs.get_schema(name, opset_of(node), node.domain)


def node_proto(node: onnx_ir.Node) -> onnx.NodeProto:
    """With its values named by their positions, since those from two branches may share a name."""
    inputs = ["" if value is None else f"input{position}" for position, value in enumerate(node.inputs)]
    outputs = [f"output{position}" if value.name else "" for position, value in enumerate(node.outputs)]
    attributes = map(onnx_ir.serde.serialize_attribute, node.attributes.values())
    return onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs, attribute=attributes)


def input_types_of(node: onnx_ir.Node, proto: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
    """By the names that `node_proto` gave them."""
    types = {}
    for name, operand in zip(proto.input, node.inputs, strict=True):
        if operand is not None:
            shape, dtype = type_of(operand)
            types[name] = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)
    return types


def result_types(node: onnx_ir.Node, schema: onnx.defs.OpSchema) -> Sequence[ValueType | None]:
    """None for a result whose shape depends on data, or that is left out."""
    operands = [type_of(value) for value in inputs_of(node)]
    attributes = attributes_of(node)
    opset = opset_of(node)
    try:
        for name in _POSITIVE:
            require(np.min(attributes.get(name, 1), initial=1) >= 1, f"its {name} must be at least 1")
        if node.op_type == "GroupNormalization" and schema.deprecated:  # ONNX refuses to infer it
            return [operands[0]]
        if operator_of(node) == MATMUL_N_BITS:
            return [_packed_product_type(operands[0], attributes.get("K", 0), attributes.get("N", 0))]
        if node.op_type == "Range":  # ONNX counts only in some dtypes, and refuses operands of shape (1,)
            return [_range_type(node)]
        types = _inferred(node, schema, opset)
    except UnsupportedError:
        raise
    except Exception as error:  # ONNX raises many kinds, from C++
        given = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in operands)
        cause = first_line(error).removeprefix("[ShapeInferenceError] ")
        raise UnsupportedError(f"it cannot take {given or 'these attributes'}: {cause}") from None

    match node.op_type:
        case "Dropout":  # before opset 10, its mask has the type of its input, and ONNX does not say so
            return [type_ or operands[0] for type_ in types]
        case "Einsum":  # ONNX does not broadcast a label of size 1
            shape = _einsum_shape(attributes["equation"], operands)
        case "GatherND":  # ONNX gives a scalar result no shape
            data, indices = (operand.shape for operand in operands)
            require(data and indices, "its data and its indices each need an axis")
            shape = (*indices[:-1], *data[attributes.get("batch_dims", 0) + indices[-1] :])
        case "MaxUnpool" if len(operands) == 3:  # ONNX does not read the shape that it is given
            shape = tuple(integers(constant_of(inputs_of(node)[2])))
            require(min(shape, default=0) >= 0, f"its result would have shape {shape}")
        case "Slice" if opset < 10:  # ONNX gives up on a negative start or end
            shape = _sliced_shape(operands[0].shape, **attributes)
        case "Resize" | "Upsample" if (scales := _scales(node)) is not None and scales.size == _scaled_axes(node):
            shape = resized_shape(operands[0].shape, scales, attributes.get("axes"))
        case _:
            return types
    return [ValueType(shape, operands[0].dtype)]


def _packed_product_type(x: ValueType, inner: int, columns: int) -> ValueType:
    require(x.shape[-1:] == (inner,) and columns > 0, f"it cannot take shape {x.shape} with K={inner} and N={columns}")
    return ValueType((*x.shape[:-1], columns), x.dtype)


def _range_type(node: onnx_ir.Node) -> ValueType:
    arrays = [array for value in inputs_of(node) if (array := constant_of(value)) is not None and array.size == 1]
    require(len(arrays) == 3 and len({array.dtype for array in arrays}) == 1, "it needs three numbers of one type")
    start, limit, delta = (array.item() for array in arrays)
    require(delta and math.isfinite((limit - start) / delta), "it must count a finite number of steps")
    count = ceil_div(limit - start, delta) if isinstance(delta, int) else math.ceil((limit - start) / delta)
    return ValueType((max(0, count),), arrays[0].dtype)


def _einsum_shape(equation: str, operands: Sequence[ValueType]) -> tuple[int, ...]:
    try:
        return einsum_shape(equation, [operand.shape for operand in operands])
    except GraphError as error:
        raise UnsupportedError(reason_of(error)) from None


def _scales(resize: onnx_ir.Node) -> AnyArray | None:
    """None if it is given sizes instead."""
    if "scales" in resize.attributes:
        return np.array(attributes_of(resize)["scales"], np.float32)
    position = 2 if opset_of(resize) >= 11 else 1
    return constant_of(resize.inputs[position]) if position < len(resize.inputs) else None


def _scaled_axes(resize: onnx_ir.Node) -> int:
    return len(attributes_of(resize).get("axes") or type_of(inputs_of(resize)[0]).shape)


def _sliced_shape(
    shape: Sequence[int], starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> tuple[int, ...]:
    sizes = list(shape)
    for axis, start, end in zip(axes or range(len(starts)), starts, ends, strict=False):
        require_axis(shape, axis)
        sizes[axis] = len(range(shape[axis])[start:end])
    return tuple(sizes)


def _inferred(node: onnx_ir.Node, schema: onnx.defs.OpSchema, opset: int) -> list[ValueType | None]:
    if opset < _INFERENCE_OPSETS.get(node.op_type, 0):
        schema = onnx.defs.get_schema(node.op_type, _INFERENCE_OPSETS[node.op_type])

    proto = node_proto(node)
    data = {}
    for name, operand in zip(proto.input, node.inputs, strict=True):
        if operand is not None and (array := constant_of(operand)) is not None and array.size <= _SHAPE_DATA:
            is_pad_axes = (node.op_type, name) == ("Pad", "input3")  # which inference reads only as int64
            data[name] = onnx.numpy_helper.from_array(array.astype(np.int64) if is_pad_axes else array)
    imports = [onnx.helper.make_opsetid(node.domain, opset)]
    types = input_types_of(node, proto)
    if node.op_type == "STFT" and len((signal := types["input0"].tensor_type.shape).dim) == 2:
        signal.dim.add(dim_value=1)  # PyTorch leaves this axis off a real signal, and ONNX Runtime allows that
    found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    return [_static_type(found[name]) if name in found else None for name in proto.output]


def _static_type(proto: onnx.TypeProto) -> ValueType | None:
    tensor = proto.tensor_type
    is_fixed = tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim)
    shape = tuple(axis.dim_value for axis in tensor.shape.dim)
    if min(shape, default=0) < 0:
        raise UnsupportedError(f"its result would have shape {shape}")
    if not is_fixed or tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    return ValueType(shape, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
