"""Random values for the inputs of a folded model, which it can be run on."""

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import ModelError
from ipuflow.importers.onnx.model import Model, attributes_of, inputs_of, type_of

_MAX_BYTES = 1 << 30
_SMALL_INTEGERS = (1, 10)
_GATHERS = ("Gather", "GatherElements", "GatherND")
# The position of the input that holds each operator's indices.
_INDICES = dict.fromkeys((*_GATHERS, "Scatter", "ScatterElements", "ScatterND"), 1) | {"RotaryEmbedding": 3}
# These give out the elements of their first input, or of any input, unchanged.
_CARRIERS = (
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    *_GATHERS,
)


def random_inputs(model: Model, seed: int) -> dict[str, AnyArray]:
    """In the model's own types. A mask hides nothing, and indices lie within what they index."""
    rng = np.random.default_rng(seed)
    arrays: dict[str, AnyArray] = {}
    for name, value in model.inputs.items():
        type_ = type_of(value)
        if type_.nbytes > _MAX_BYTES:
            raise ModelError(
                f'{model.path}: input "{name}" of shape {type_.shape} is more than the chip holds; use a smaller shape'
            )
        if "mask" in name.lower():
            arrays[name] = np.ones(*type_)
        elif type_.dtype.kind in "iu":
            size = _indexed_size(value)
            least, end = (0, min(size, np.iinfo(type_.dtype).max + 1)) if size else _SMALL_INTEGERS
            arrays[name] = np.asarray(rng.integers(least, end, type_.shape), type_.dtype)
        else:
            normal = rng.standard_normal(type_.shape, dtype=np.float32)
            arrays[name] = np.asarray(normal > 0 if type_.dtype.kind == "b" else normal, type_.dtype)
    return arrays


def _indexed_size(indices: onnx_ir.Value) -> int | None:
    """The size of the shortest axis that these values index, if there is one."""
    sizes: list[int] = []
    reached = {indices}
    waiting = [indices]
    while waiting:
        for node, position in waiting.pop().uses():
            if _INDICES.get(node.op_type) == position:
                sizes += _indexed_axes(node)
            elif node.op_type in _CARRIERS:
                waiting += [value for value in node.outputs if value not in reached]
                reached.update(node.outputs)
    return min(sizes, default=None)


def _indexed_axes(node: onnx_ir.Node) -> tuple[int, ...]:
    first, second, *_ = (type_of(value).shape for value in inputs_of(node))
    attributes = attributes_of(node)
    if node.op_type == "RotaryEmbedding":
        return second[:1]
    if node.op_type in ("GatherND", "ScatterND"):
        start = attributes.get("batch_dims", 0)
        return first[start : start + second[-1]]
    return (first[attributes.get("axis", 0)],)
