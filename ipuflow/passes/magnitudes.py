"""Estimating how large each float value is, from the constants that scale it. The precision pass reads this.

Inputs, and whatever a norm gives, count as about 1. The estimate need only tell 1e-9 and 1e9 from 1.
"""

import math
from collections.abc import Mapping

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.elementwise import CAST, MAXIMUM, MINIMUM, MULTIPLY
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ir.primitives.products import ATTENTION
from ipuflow.target.dtypes import FLOAT8S, FLOATS, INTEGERS, numpy_dtype

LARGEST_HALF = float(np.finfo(np.float16).max)
_INTEGER = 2.0**16  # an integer may be a position or a count, so it counts as just beyond FP16
# Trained weights keep their layer's results near 1, though no single gain shows it. Counting only those below this
# stops small errors from adding up over many layers.
_SMALL_GAIN = 1 / 16
_LARGEST_COMPUTED = 1 << 24  # elements


def fixed_values(computation: Computation, parameters: Mapping[str, AnyArray]) -> dict[int, AnyArray]:
    """By node, the values that depend on no input, such as a weight's transpose or the shares of an interpolation."""
    values: dict[int, AnyArray] = {}
    for index, node in enumerate(computation.nodes):
        if node.primitive is PARAMETER and node.name in parameters:
            values[index] = parameters[node.name]
        reference = node.primitive.reference
        if reference is None or node.has(Trait.RANDOM | Trait.INDEXED) or not set(node.inputs) <= values.keys():
            continue
        if node.has(Trait.VIEW) or math.prod(node.shape) <= _LARGEST_COMPUTED:
            with np.errstate(all="ignore"):
                result = np.asarray(reference(node.options, *(values[source] for source in node.inputs)))
                values[index] = np.broadcast_to(result.astype(numpy_dtype(node.dtype), copy=False), node.shape)
    return values


def magnitudes(computation: Computation, fixed: Mapping[int, AnyArray]) -> list[float]:
    """By node, given `fixed_values`. It is infinite if the value may be, or if nothing can be said."""
    found: list[float] = []
    for index, node in enumerate(computation.nodes):
        with np.errstate(all="ignore"):
            if index in fixed and node.dtype in FLOATS:
                magnitude = float(np.abs(fixed[index]).max())
            else:
                magnitude = _magnitude(computation, node, found, fixed)
        found.append(math.inf if math.isnan(magnitude) else magnitude)
    return found


def _magnitude(computation: Computation, node: Node, found: list[float], fixed: Mapping[int, AnyArray]) -> float:
    nodes = computation.nodes
    operands = [found[source] for source in node.inputs if nodes[source].dtype in FLOATS]
    if node.primitive is PARAMETER:  # its value is an artifact, which is not known yet
        return math.inf
    if node.primitive is CAST and nodes[node.inputs[0]].dtype in (*INTEGERS, *FLOAT8S):
        return _INTEGER
    if not operands or node.dtype not in FLOATS:
        return 1.0
    if node.primitive is ATTENTION:
        return operands[2]  # it averages the values
    if node.has(Trait.PRODUCT) and len(operands) < len(node.inputs):  # its weights are packed
        return operands[0]
    if node.has(Trait.PRODUCT):
        return _of_product(node, operands, fixed)
    if node.has(Trait.HAS_STATISTICS):
        return _of_batch_norm(node, operands, fixed)
    if node.has(Trait.COMPOSITE):
        return max(operands[1:], default=1.0)  # a norm's weights
    if node.primitive in (MAXIMUM, MINIMUM):  # a limit says nothing about what it limits
        varying = [found[source] for source in node.inputs if nodes[source].primitive is not CONSTANT]
        return max(varying or operands)
    if node.has(Trait.BOUNDED) and operands[0] >= 1:
        return 1.0
    if node.has(Trait.BOUNDED | Trait.WIDE_RANGE) or node.primitive is MULTIPLY:
        assert node.primitive.reference is not None
        return abs(float(node.primitive.reference(node.options, *map(np.float64, operands))))
    return max(operands)


def _of_batch_norm(node: Node, operands: list[float], fixed: Mapping[int, AnyArray]) -> float:
    """That of its weights, unless its statistics are those of much larger values, as an untrained norm's may be."""
    x, _, _, *weights = operands
    normalised = max(weights, default=1.0)
    if not set(node.inputs[1:]) <= fixed.keys():
        return normalised
    scale, shift = node.options.scale_and_shift(*(fixed[source] for source in node.inputs[1:]))
    return min(normalised, float((x * np.abs(scale) + np.abs(shift)).max()))


def _of_product(node: Node, operands: list[float], fixed: Mapping[int, AnyArray]) -> float:
    factors = []
    for source, magnitude in zip(node.inputs, operands, strict=True):
        if source in fixed:
            magnitude = _gain(fixed[source])
        factors.append(1.0 if _SMALL_GAIN <= magnitude <= 1 else magnitude)
    product = math.prod(factors)
    # An FP16 result that is too large is an error at run time, so only one that is too small must be foreseen.
    return min(product, 1.0) if max(operands) <= LARGEST_HALF else product


def _gain(weight: AnyArray) -> float:
    """About how much a product with this weight lengthens a vector."""
    outputs = min(weight.shape) if weight.ndim == 2 else weight.shape[0]
    return math.sqrt(float(np.square(weight, dtype=np.float64).sum()) / outputs)
