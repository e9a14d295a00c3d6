"""Reading an ONNX file, and the tensors in it or beside it."""

import difflib
import logging
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import onnx
import onnx.inliner
import onnx_ir
from google.protobuf.message import DecodeError

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tracer import MAX_NODES
from ipuflow.importers.common.refusals import ModelError, first_line
from ipuflow.importers.onnx.model import Model, Origin, operator_of, remove_unused_nodes, values_read_by

OLDEST_OPSET = 7  # that the rules are written for. Nodes of older ones are converted
_NEWEST_OPSET = 29
MAX_FILE_BYTES = 2 << 30  # protobuf's own limit
_MAX_FUNCTION_DEPTH = 32
# ONNX Runtime's quantiser writes these for 4 and 16 bits. From this opset, ONNX's own operators mean the same.
_STANDARDISED = {"com.microsoft.QuantizeLinear": 21, "com.microsoft.DequantizeLinear": 21}

# onnx-ir logs what is wrong with a model, and goes on. The importer reports the same faults as errors.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def read_model(path: Path, outputs: Sequence[str] | None = None) -> Model:
    """`outputs` names the values to have as outputs, in place of the model's own."""
    proto = read_proto(path, outputs)
    newest = min(_NEWEST_OPSET, onnx.defs.onnx_opset_version())
    opset = _opsets(proto).get("", newest)
    if not 1 <= opset <= newest:
        fix = "upgrade the onnx package" if 1 <= opset <= _NEWEST_OPSET else "export it with opset_version=17"
        raise ModelError(f"{path} has opset {opset}, and opsets 1 to {newest} can be read; {fix}")
    if "" not in _opsets(proto):
        proto.opset_import.add(domain="", version=opset)
    try:
        graph = deserialized(_inlined(path, proto))
    except onnx_ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"{path}: its graph is damaged ({first_line(cause)}); export the model again") from None

    for number, node in enumerate(graph):
        node.name = node.name or f"node {number}"
    remove_unused_nodes(graph)
    wiring = []
    for number, node in enumerate(graph):
        node.meta["origin"] = Origin(number)
        wiring.append(
            ([str(value.name) for value in values_read_by(node)], [str(value.name) for value in node.outputs])
        )
    return Model(path, graph, opset, wiring, None if outputs is None else list(outputs))


def _opsets(proto: onnx.ModelProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import}


def deserialized(proto: onnx.ModelProto) -> onnx_ir.Graph:
    """Each node holds the opset of its domain, since nodes of several models end up in one graph."""
    graph = onnx_ir.serde.deserialize_graph(proto.graph)
    opsets = _opsets(proto)
    for node in graph.all_nodes():
        node.version = opsets.get(node.domain)
        if operator_of(node) in _STANDARDISED:
            node.version = _STANDARDISED[operator_of(node)]
            node.domain = ""
    return graph


def read_proto(path: Path, outputs: Sequence[str] | None = None) -> onnx.ModelProto:
    try:
        if not path.is_file():
            raise ModelError(f"{path}: there is no such file; give the path of a .onnx file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path}: an ONNX file has at most 2 GiB; save the weights as external data")
        proto: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.output:
        raise ModelError(
            f"{path}: this is not an ONNX model with outputs, or it is cut short; fetch or export it again"
        )
    if outputs is not None:
        _choose_outputs(path, proto.graph, outputs)
    return proto


def _choose_outputs(path: Path, graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    """The nodes and the inputs that these do not need are dropped, so that ONNX Runtime can run the rest too."""
    if not isinstance(outputs, list | tuple) or not outputs or not all(isinstance(name, str) for name in outputs):
        raise ModelError(f'{path}: outputs must be a list of names, such as ["{graph.output[0].name}"]')
    known = [name for node in graph.node for name in node.output if name]
    for name in outputs:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1) or [graph.output[0].name]
            raise ModelError(
                f'{path}: no node gives a value "{name}"; name one that a node gives, such as "{nearest[0]}"'
            )
    graph.ClearField("output")
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, dict.fromkeys(outputs)))

    needed = set(outputs)
    for number, node in reversed(list(enumerate(graph.node))):
        node.name = node.name or f"node {number}"
        if needed.isdisjoint(node.output):
            del graph.node[number]
        else:
            needed.update(_names_read_by(node))
    inputs = [value for value in graph.input if value.name in needed]
    graph.ClearField("input")
    graph.input.extend(inputs)


def _names_read_by(node: onnx.NodeProto) -> list[str]:
    inner = (name for attribute in node.attribute for member in attribute.g.node for name in _names_read_by(member))
    return [*node.input, *inner]


def _inlined(path: Path, proto: onnx.ModelProto) -> onnx.ModelProto:
    """With each call of one of the model's own functions replaced by its body."""
    bodies = {(function.domain, function.name): function.node for function in proto.functions}
    counts: dict[tuple[str, str], int] = {}

    def count(node: onnx.NodeProto, depth: int) -> int:
        if depth > _MAX_FUNCTION_DEPTH:
            raise ModelError(f"{path}: functions and branches nest over {_MAX_FUNCTION_DEPTH} deep; flatten the model")
        if (key := (node.domain, node.op_type)) in bodies and key not in counts:
            counts[key] = sum(count(inner, depth + 1) for inner in bodies[key])
        in_branches = sum(count(inner, depth + 1) for attribute in node.attribute for inner in attribute.g.node)
        return counts.get(key, 1) + in_branches

    if sum(count(node, 0) for node in proto.graph.node) > MAX_NODES:
        raise ModelError(f"{path} has over {MAX_NODES:,} nodes, which is the most that a graph may have")
    try:
        return onnx.inliner.inline_local_functions(proto, convert_version=True) if bodies else proto
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{path}: its functions cannot be inlined ({error}); export it without them") from None


def read_tensor(model_path: Path, tensor: onnx_ir.TensorProtocol) -> AnyArray:
    try:
        if min(tensor.shape.numpy(), default=0) < 0:
            raise ValueError("it has a negative size")
        if isinstance(tensor, onnx_ir.ExternalTensor):
            data = _external_data(model_path, tensor)
            proto = onnx.TensorProto(dims=tensor.shape.numpy(), data_type=tensor.dtype.value, raw_data=data)
            return onnx.numpy_helper.to_array(proto)
        return tensor.numpy()
    except (ValueError, TypeError, KeyError, OverflowError, AssertionError) as error:
        raise ModelError(f'{model_path}: tensor "{tensor.name}" is damaged ({error}); export it again') from None


def _external_data(model_path: Path, tensor: onnx_ir.ExternalTensor) -> bytes:
    """The libraries' own readers refuse links, and a model hub's cache is made of them."""
    location = PurePosixPath(str(tensor.location).replace("\\", "/"))
    what = f'{model_path}: the data of tensor "{tensor.name}"'
    if location.is_absolute() or ".." in location.parts:
        raise ModelError(f"{what} is in {location}, outside the model's folder; save the model again beside it")
    path = model_path.parent / location
    if not path.is_file():
        raise ModelError(f"{what} is in {path}, and there is no such file; copy it along with the model")
    offset = tensor.offset or 0
    size = tensor.length or tensor.nbytes
    if not 0 <= offset <= offset + size <= path.stat().st_size or size > MAX_FILE_BYTES:
        raise ModelError(f"{what} lies beyond the end of {path}, or is over 2 GiB; copy that file again")
    try:
        with path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)
    except OSError as error:
        raise ModelError(f"{what} cannot be read from {path}: {error.strerror}") from None
