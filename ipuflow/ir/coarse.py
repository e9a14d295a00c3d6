"""Which activations are computed in FP16 throughout, and not in FP32. The compiler and the check both ask here.

FP16 partial sums are rounded after every 16 terms. An activation that follows them gains nothing from FP32, in which
it takes four times as long.
"""

from collections.abc import Sequence

from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.elementwise import (
    ADD,
    COARSE_GELU,
    COARSE_GELU_TANH,
    COARSE_SILU,
    GELU,
    GELU_TANH,
    MULTIPLY,
    SILU,
)
from ipuflow.target.dtypes import FLOAT8S

_COARSE_VERSIONS = {GELU: COARSE_GELU, GELU_TANH: COARSE_GELU_TANH, SILU: COARSE_SILU}
_FARTHEST = 4  # nodes between the product and the activation


def coarse_version(nodes: Sequence[Node], index: int) -> Primitive | None:
    """The primitive to use in a node's place, if it has a coarse version and follows FP16 partial sums."""
    node = nodes[index]
    if node.primitive in _COARSE_VERSIONS and _has_half_sums(nodes, node.inputs[0], _FARTHEST):
        return _COARSE_VERSIONS[node.primitive]
    return None


def _scales_float8_sums(nodes: Sequence[Node], node: Node) -> bool:
    if node.primitive is not MULTIPLY:
        return False
    sums = nodes[node.inputs[0]]
    return sums.has(Trait.PRODUCT) and nodes[sums.inputs[0]].dtype in FLOAT8S


def _has_half_sums(nodes: Sequence[Node], index: int, steps: int) -> bool:
    """Whether it is such a product, perhaps with a bias, or in another shape."""
    node = nodes[index]
    if node.has(Trait.PRODUCT):
        return bool(node.options.partials == "float16")
    passes_on = (
        node.primitive is ADD or _scales_float8_sums(nodes, node) or (node.has(Trait.VIEW) and len(node.inputs) == 1)
    )
    return passes_on and steps > 0 and any(_has_half_sums(nodes, source, steps - 1) for source in node.inputs)
