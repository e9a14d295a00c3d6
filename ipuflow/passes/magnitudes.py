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
from ipuflow.target.dtypes import FLOATS

LARGEST_HALF = float(np.finfo(np.float16).max)
_INTEGER = 2.0**16  # an integer may be a position or a count, so it counts as just beyond FP16
# Trained weights keep their layer's results near 1, though no single gain shows it. Counting only those below this
# stops small errors from adding up over many layers.
_SMALL_GAIN = 1 / 16


def magnitudes(computation: Computation, parameters: Mapping[str, AnyArray]) -> list[float]:
    """By node. It is infinite if the value may be, or if nothing can be said."""
    found: list[float] = []
    for node in computation.nodes:
        with np.errstate(all="ignore"):
            magnitude = _magnitude(computation, node, found, parameters)
        found.append(math.inf if math.isnan(magnitude) else magnitude)
    return found


def _magnitude(computation: Computation, node: Node, found: list[float], parameters: Mapping[str, AnyArray]) -> float:
    nodes = computation.nodes
    operands = [found[source] for source in node.inputs if nodes[source].dtype in FLOATS]
    if node.primitive is CONSTANT:
        return abs(float(node.options.value))
    if node.primitive is PARAMETER and node.dtype in FLOATS:
        return float(np.abs(parameters[node.name]).max()) if node.name in parameters else math.inf
    if node.primitive is CAST and nodes[node.inputs[0]].dtype == "int32":
        return _INTEGER
    if not operands or node.dtype not in FLOATS:
        return 1.0
    if node.primitive is ATTENTION:
        return operands[2]  # it averages the values
    if node.has(Trait.PRODUCT):
        return _of_product(computation, node, operands, parameters)
    if node.has(Trait.HAS_STATISTICS):
        return max(operands[3:], default=1.0)  # the weights, after the mean and the variance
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


def _of_product(
    computation: Computation, node: Node, operands: list[float], parameters: Mapping[str, AnyArray]
) -> float:
    factors = []
    for source, magnitude in zip(node.inputs, operands, strict=True):
        weight = computation.nodes[source]
        if weight.primitive is PARAMETER and weight.name in parameters:
            magnitude = _gain(parameters[weight.name])
        factors.append(1.0 if _SMALL_GAIN <= magnitude <= 1 else magnitude)
    product = math.prod(factors)
    # An FP16 result that is too large is an error at run time, so only one that is too small must be foreseen.
    return min(product, 1.0) if max(operands) <= LARGEST_HALF else product


def _gain(weight: AnyArray) -> float:
    """About how much a product with this weight lengthens a vector."""
    outputs = min(weight.shape) if weight.ndim == 2 else weight.shape[0]
    return math.sqrt(float(np.square(weight, dtype=np.float64).sum()) / outputs)
