"""What constants show about attention's mask: that it hides nothing, or just the keys after each query."""

from collections.abc import Mapping

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.importers.onnx.folding.constants import HostFunction
from ipuflow.importers.onnx.model import constant_of, has_type, inputs_of, operator_of, type_of
from ipuflow.ir.errors import GraphError
from ipuflow.ir.types import Shape

_IDLE_MASKS = {"bias": 0.0, "keep": 1.0, "drop": 0.0}  # each kind of mask, and the value with which it hides nothing
_DEEPEST_MASK = 8  # nodes
_LARGEST_MASK = 1 << 24  # elements
_HIDING = float(np.finfo(np.float32).min)  # a bias or a fill that is no greater leaves a key no weight
_SHAPING = ("Expand", "Reshape", "Unsqueeze")
_MASK_OPERATORS = (*_SHAPING, "Where", "Trilu", "Slice", "Cast", "Not", "And", "Or", "Add", "Sub", "Mul", "Equal")
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def needed_masks(
    masks: Mapping[str, onnx_ir.Value], fill: float, scores: Shape
) -> tuple[list[onnx_ir.Value | None], bool]:
    """The bias, the `keep` and the `drop` that attention needs, and whether it is causal instead."""
    needed = {kind: _unless_uniform(masks.get(kind), idle) for kind, idle in _IDLE_MASKS.items()}
    if any(mask is not None and _is_causal(kind, mask, fill, scores) for kind, mask in needed.items()):
        return [None] * len(needed), True
    return list(needed.values()), False


def _is_causal(kind: str, mask: onnx_ir.Value, fill: float, scores: Shape) -> bool:
    array = _computed(mask)
    if array is None or array.shape[-2:] != scores[-2:]:
        return False
    is_earlier = np.tri(scores[-2], scores[-1], dtype=bool)
    if kind == "bias":
        return bool(np.where(is_earlier, array == 0, array.astype(np.float64) <= _HIDING).all())
    return fill <= _HIDING and bool((array == (is_earlier if kind == "keep" else ~is_earlier)).all())


def _computed(mask: onnx_ir.Value) -> AnyArray | None:
    """Its value, if a few nodes make it from constants. Folding leaves those whose results are large."""
    if (array := constant_of(mask)) is not None:
        return array
    nodes: list[onnx_ir.Node] = []

    def add_producers(value: onnx_ir.Value, depth: int) -> bool:
        node = value.producer()
        if constant_of(value) is not None or node in nodes:
            return True
        if node is None or not depth or operator_of(node) not in (*_MASK_OPERATORS, *_COMPARISONS):
            return False
        if not has_type(value) or type_of(value).size > _LARGEST_MASK:
            return False
        is_constant = all(add_producers(operand, depth - 1) for operand in node.inputs if operand is not None)
        nodes.append(node)
        return is_constant

    try:
        return HostFunction(nodes, [], [mask])()[0] if add_producers(mask, _DEEPEST_MASK) else None
    except (UnsupportedError, GraphError):
        return None


def _unless_uniform(value: onnx_ir.Value | None, number: float) -> onnx_ir.Value | None:
    return None if value is None or _uniform_value(value) == number else value


def _uniform_value(value: onnx_ir.Value, depth: int = _DEEPEST_MASK) -> float | None:
    """The number in every element, if constants show that there is one. A large mask is not folded, but expanded."""
    if (array := constant_of(value)) is not None:
        return float(array.flat[0]) if array.size and (array == array.flat[0]).all() else None
    node = value.producer()
    if not node or not depth:
        return None
    if operator_of(node) in _SHAPING:
        return _uniform_value(inputs_of(node)[0], depth - 1)
    if operator_of(node) == "Where":
        condition, chosen, other = inputs_of(node)
        if (truth := _uniform_value(condition, depth - 1)) is not None:
            return _uniform_value(chosen if truth else other, depth - 1)
    return None
