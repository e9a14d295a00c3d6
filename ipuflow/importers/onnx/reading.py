"""Reading an ONNX file, and the tensors in it or beside it."""

import logging
from pathlib import Path, PurePosixPath

import onnx
import onnx.inliner
import onnx_ir
from google.protobuf.message import DecodeError

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tracer import MAX_NODES
from ipuflow.importers.common.refusals import ModelError, first_line
from ipuflow.importers.onnx.model import Model

OPSETS = range(7, 30)
MAX_FILE_BYTES = 2 << 30  # protobuf's own limit
_MAX_FUNCTION_DEPTH = 32

# onnx-ir logs what is wrong with a model, and goes on. The importer reports the same faults as errors.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def read_model(path: Path) -> Model:
    proto = read_proto(path)
    newest = min(OPSETS[-1], onnx.defs.onnx_opset_version())
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), newest)
    if not 1 <= opset <= newest:
        fix = "upgrade the onnx package" if opset in OPSETS else "export it with opset_version=17"
        raise ModelError(f"{path} has opset {opset}, and opsets {OPSETS[0]} to {newest} can be read; {fix}")
    try:
        return Model(path, onnx_ir.serde.deserialize_graph(_inlined(path, proto).graph), opset)
    except onnx_ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"{path}: its graph is damaged ({first_line(cause)}); export the model again") from None


def read_proto(path: Path) -> onnx.ModelProto:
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
    return proto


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
