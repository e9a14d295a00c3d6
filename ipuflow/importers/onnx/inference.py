"""The types of one node's results, by ONNX's own inference, with corrections where that is wrong or silent."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import UnsupportedError, first_line, require
from ipuflow.importers.onnx.model import ValueType, attributes_of, constant_of, inputs_of, scalar_of, type_of
from ipuflow.importers.onnx.reading import OPSETS
from ipuflow.importers.onnx.rules.definition import require_axis
from ipuflow.importers.onnx.rules.einsum import einsum_shape
from ipuflow.importers.onnx.rules.resizing import resized_shape

_SHAPE_DATA = 1024  # elements. No longer constant can decide a shape
_POSITIVE = ("strides", "dilations", "kernel_shape", "blocksize", "num_outputs", "group", "num_groups")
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


def schema_of(node: onnx_ir.Node, opset: int) -> onnx.defs.OpSchema | None:
    """None for an operator that is not a standard one."""
    name = node.op_type
    if node.domain or not (isinstance(name, str) and name.isascii() and onnx.defs.has(name, opset)):
        return None
    schema = onnx.defs.get_schema(name, opset)
    if schema.since_version != onnx.defs.get_schema(name, max(opset, OPSETS[0])).since_version:
        raise UnsupportedError(f"its form before opset {OPSETS[0]} is not supported")
    return schema


def node_proto(node: onnx_ir.Node) -> onnx.NodeProto:
    """With its values named by their positions, since those from two branches may share a name."""
    inputs = ["" if value is None else f"input{position}" for position, value in enumerate(node.inputs)]
    outputs = [f"output{position}" if value.name else "" for position, value in enumerate(node.outputs)]
    attributes = map(onnx_ir.serde.serialize_attribute, node.attributes.values())
    return onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=attributes)


def result_types(node: onnx_ir.Node, schema: onnx.defs.OpSchema, opset: int) -> Sequence[ValueType | None]:
    """None for a result whose shape depends on data, or that is left out."""
    operands = [type_of(value) for value in inputs_of(node)]
    attributes = attributes_of(node)
    try:
        for name in _POSITIVE:
            require(np.min(attributes.get(name, 1), initial=1) >= 1, f"its {name} must be at least 1")
        if node.op_type == "GroupNormalization" and schema.deprecated:  # ONNX refuses to infer it
            return [operands[0]]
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
            shape = einsum_shape(attributes["equation"], [operand.shape for operand in operands])
        case "GatherND":  # ONNX gives a scalar result no shape
            data, indices = (operand.shape for operand in operands)
            require(data and indices, "its data and its indices each need an axis")
            shape = (*indices[:-1], *data[attributes.get("batch_dims", 0) + indices[-1] :])
        case "Range" if not types[0]:  # ONNX counts only for some dtypes
            start, limit, delta = (scalar_of(value) or 0.0 for value in inputs_of(node))
            require(delta and math.isfinite((limit - start) / delta), "it must count a finite number of steps")
            shape = (max(0, math.ceil((limit - start) / delta)),)
        case "Slice" if opset < 10:  # ONNX gives up on a negative start or end
            shape = _sliced_shape(operands[0].shape, **attributes)
        case "Resize" if opset >= 11 and types[0] and (scales := _scales(node)) is not None:
            shape = resized_shape(operands[0].shape, scales, attributes.get("axes"))
        case _:
            return types
    return [ValueType(shape, operands[0].dtype)]


def _scales(resize: onnx_ir.Node) -> AnyArray | None:
    """None if it is given sizes instead."""
    scales = resize.inputs[2]
    return constant_of(scales) if scales is not None and type_of(scales).size else None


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
    types = {}
    data = {}
    for name, operand in zip(proto.input, node.inputs, strict=True):
        if operand is None:
            continue
        shape, dtype = type_of(operand)
        types[name] = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)
        if (array := constant_of(operand)) is not None and array.size <= _SHAPE_DATA:
            is_pad_axes = (node.op_type, name) == ("Pad", "input3")  # which inference reads only as int64
            data[name] = onnx.numpy_helper.from_array(array.astype(np.int64) if is_pad_axes else array)
    imports = [onnx.helper.make_opsetid("", opset)]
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
