"""Graphs that stand for one node: its operator's function body, or what ONNX's version converter makes of it."""

import math
from typing import Any, TypeAlias

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir

from ipuflow.importers.common.refusals import UnsupportedError, first_line
from ipuflow.importers.onnx.folding.inference import input_types_of, node_proto
from ipuflow.importers.onnx.model import attributes_of, inputs_of, opset_of, type_of
from ipuflow.importers.onnx.reading import OLDEST_OPSET, deserialized

_Schema: TypeAlias = Any  # an OpSchema, whose type stub lacks its functions
_BODY_DOMAIN = "body"  # the inliner takes only a model's own functions, and those have a domain of their own


def _body_opset(versions: list[int], node: onnx_ir.Node) -> int:
    """A schema has a body for each opset in which the operators of that body changed."""
    return max((version for version in versions if version <= opset_of(node)), default=min(versions))


def has_body(schema: _Schema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def function_body(node: onnx_ir.Node, schema: _Schema) -> onnx_ir.Graph:
    """Its inputs are those that the node has, and its outputs those that the node names."""
    call = node_proto(node)
    call.attribute.extend(
        attribute.default_value
        for name, attribute in schema.attributes.items()
        if name not in node.attributes and attribute.default_value.type
    )
    try:
        if schema.has_function:
            text = schema.get_function_with_opset_version(_body_opset(schema.function_opset_versions, node))
        else:
            types = input_types_of(node, call)
            text = schema.get_context_dependent_function_with_opset_version(
                _body_opset(schema.context_dependent_function_opset_versions, node),
                call.SerializeToString(),
                [types.get(name, onnx.TypeProto()).SerializeToString() for name in call.input],
            )
        function = onnx.FunctionProto.FromString(text)
        if not function.node:
            raise UnsupportedError("ONNX has no function body for this form of it")
        call.domain = function.domain = _BODY_DOMAIN
        model = _model_of(node, call, [*function.opset_import, onnx.helper.make_opsetid(_BODY_DOMAIN, 1)])
        model.functions.append(function)
        return deserialized(onnx.inliner.inline_local_functions(model))
    except (RuntimeError, ValueError, IndexError, onnx.checker.ValidationError) as error:
        raise UnsupportedError(f"its function body cannot be made: {first_line(error)}") from None


def is_outdated(node: onnx_ir.Node, schema: onnx.defs.OpSchema) -> bool:
    """Whether its operator changed between its opset and the oldest that the rules are written for."""
    if node.domain or opset_of(node) >= OLDEST_OPSET:
        return False
    return bool(schema.since_version != onnx.defs.get_schema(schema.name, OLDEST_OPSET).since_version)


def upgraded(node: onnx_ir.Node) -> onnx_ir.Graph:
    """One node is converted at a time, since the converter needs the shapes that folding has found by then."""
    proto = node_proto(node)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": opset_of(node)}
    try:
        onnx.checker.check_node(proto, context)
        model = _model_of(node, proto, [onnx.helper.make_opsetid("", opset_of(node))])
        _align_second_operand(node, model.graph)
        return deserialized(onnx.version_converter.convert_version(model, OLDEST_OPSET))
    except Exception as error:  # ONNX raises many kinds, from C++
        cause = str(error).rpartition("failed: ")[2].partition("\n")[0]
        raise UnsupportedError(f"ONNX cannot convert it from opset {opset_of(node)}: {cause}") from None


def _align_second_operand(node: onnx_ir.Node, graph: onnx.GraphProto) -> None:
    """Before opset 7 an operand could be broadcast from a chosen axis on, which the converter cannot do."""
    attributes = attributes_of(node)
    if node.op_type == "PRelu":
        axis = 1  # a slope for each channel
    elif attributes.get("broadcast") and "axis" in attributes:
        axis = attributes["axis"]
    else:
        return
    first, second = (type_of(value).shape for value in inputs_of(node))
    new_axes = range(len(second), len(first) - axis % len(first))
    if new_axes and math.prod(second) > 1:
        (old,) = graph.node
        others = [attribute for attribute in old.attribute if attribute.name != "axis"]
        aligned = onnx.NodeProto(op_type=old.op_type, input=["input0", "aligned"], output=old.output, attribute=others)
        graph.ClearField("node")
        graph.node.extend([onnx.helper.make_node("Unsqueeze", ["input1"], ["aligned"], axes=list(new_axes)), aligned])


def _model_of(node: onnx_ir.Node, proto: onnx.NodeProto, opsets: list[onnx.OperatorSetIdProto]) -> onnx.ModelProto:
    inputs = [onnx.helper.make_value_info(name, type_) for name, type_ in input_types_of(node, proto).items()]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    return onnx.helper.make_model(onnx.helper.make_graph([proto], "node", inputs, outputs), opset_imports=opsets)
