"""An ONNX file, and the tensors in it or beside it."""

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tracer import MAX_NODES
from ipuflow.importers.onnx.model import ModelError

OPSETS = range(7, 30)
MAX_FILE_BYTES = 2 << 30  # protobuf's own limit
MAX_CONSTANT_BYTES = 4 << 30  # of those that are read and those that are computed, together
_MAX_FUNCTION_DEPTH = 32


@dataclass(frozen=True)
class ModelFile:
    path: Path
    graph: onnx.GraphProto
    opset: int

    @property
    def inputs(self) -> dict[str, onnx.TypeProto]:
        """Older models list their weights as inputs too."""
        weights = {each.name for each in self.graph.initializer}
        return {each.name: each.type for each in self.graph.input if each.name not in weights}

    def array(self, tensor: onnx.TensorProto) -> AnyArray:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative size")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=self._outside(tensor))
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise ModelError(f'{self.path}: tensor "{tensor.name}" is damaged ({error}); export it again') from None

    def _outside(self, tensor: onnx.TensorProto) -> bytes:
        """ONNX's own reader refuses links, and a model hub's cache is made of them."""
        fields = {each.key: each.value for each in tensor.external_data}
        location = PurePosixPath(str(fields["location"]).replace("\\", "/"))
        what = f'{self.path}: the data of tensor "{tensor.name}"'
        if location.is_absolute() or ".." in location.parts:
            raise ModelError(f"{what} is in {location}, outside the model's folder; save the model again beside it")
        path = self.path.parent / location
        if not path.is_file():
            raise ModelError(f"{what} is in {path}, and there is no such file; copy it along with the model")
        offset, size = int(fields.get("offset", 0)), int(fields.get("length", 0)) or size_of(tensor)
        if not 0 <= offset <= offset + size <= path.stat().st_size or size > MAX_FILE_BYTES:
            raise ModelError(f"{what} lies beyond the end of {path}, or is over 2 GiB; copy that file again")
        try:
            with path.open("rb") as stream:
                stream.seek(offset)
                return stream.read(size)
        except OSError as error:
            raise ModelError(f"{what} cannot be read from {path}: {error.strerror}") from None


def dtype_of(element: int) -> np.dtype[np.generic]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))


def size_of(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize


def read_model(path: Path) -> ModelFile:
    try:
        if not path.is_file():
            raise ModelError(f"{path}: there is no such file; give the path of a .onnx file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path}: an ONNX file has at most 2 GiB; save the weights as external data")
        model = onnx.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ModelError(
            f"{path}: this is not an ONNX model with outputs, or it is cut short; fetch or export it again"
        )

    newest = min(OPSETS[-1], onnx.defs.onnx_opset_version())
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), newest)
    if not 1 <= opset <= newest:
        fix = "upgrade the onnx package" if opset in OPSETS else "export it with opset_version=17"
        raise ModelError(f"{path} has opset {opset}, and opsets {OPSETS[0]} to {newest} can be read; {fix}")
    return ModelFile(path, _inlined(path, model).graph, opset)


def _inlined(path: Path, model: onnx.ModelProto) -> onnx.ModelProto:
    """With each call of one of the model's own functions replaced by its body."""
    bodies = {(each.domain, each.name): each.node for each in model.functions}
    counts: dict[tuple[str, str], int] = {}

    def count(node: onnx.NodeProto, depth: int) -> int:
        if depth > _MAX_FUNCTION_DEPTH:
            raise ModelError(f"{path}: functions and branches nest over {_MAX_FUNCTION_DEPTH} deep; flatten the model")
        if (key := (node.domain, node.op_type)) in bodies and key not in counts:
            counts[key] = sum(count(each, depth + 1) for each in bodies[key])
        return counts.get(key, 1) + sum(count(each, depth + 1) for field in node.attribute for each in field.g.node)

    if sum(count(node, 0) for node in model.graph.node) > MAX_NODES:
        raise ModelError(f"{path} has over {MAX_NODES:,} nodes, which is the most that a graph may have")
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True) if bodies else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{path}: its functions cannot be inlined ({error}); export it without them") from None
