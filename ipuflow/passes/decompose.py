"""Writing each composite primitive in terms of those that the compiler lowers."""

import math
from collections.abc import Callable
from functools import partial

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.composites import (
    BATCH_NORM,
    LAYER_NORM,
    LOG_SOFTMAX,
    RMS_NORM,
    SOFTMAX,
    BatchNorm,
    Norm,
    Softmax,
)
from ipuflow.ir.primitives.integers import EXACT
from ipuflow.ir.primitives.reductions import FMAX
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.reductions import reduced
from ipuflow.passes.images.convolutions import decompose_conv2d
from ipuflow.passes.integers import decompose_exact


def decompose(computation: Computation) -> Computation:
    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        node = computation.nodes[index]
        if not node.has(Trait.COMPOSITE):
            return None
        return _DECOMPOSITIONS[node.primitive](node.options, *rewriter.inputs(index)).astype(node.dtype)

    has_composites = any(node.has(Trait.COMPOSITE) for node in computation.nodes)
    return rewrite(computation, Tensor, rule) if has_composites else computation


def _less_greatest(x: Tensor, axis: int) -> Tensor:
    """In FP32. Its exponential cannot overflow."""
    wide = x.astype("float32")
    return wide - reduced(FMAX, wide, [axis])


def _softmax(options: Softmax, x: Tensor) -> Tensor:
    weights = ops.exp(_less_greatest(x, options.axis))
    return weights * (1 / ops.sum(weights, options.axis, keepdims=True))


def _log_softmax(options: Softmax, x: Tensor) -> Tensor:
    shifted = _less_greatest(x, options.axis)
    return shifted - ops.log(ops.sum(ops.exp(shifted), options.axis, keepdims=True))


def _rms_norm(options: Norm, x: Tensor, *scales: Tensor) -> Tensor:
    wide = x.astype("float32")
    mean_square = ops.mean(ops.square(wide), options.axes, keepdims=True)
    result: Tensor = options.affine(wide * ops.rsqrt(mean_square + options.eps), *scales)
    return result


def _layer_norm(options: Norm, x: Tensor, *scales: Tensor) -> Tensor:
    mean = partial(ops.mean, axis=options.axes, keepdims=True)
    wide = x.astype("float32")
    count = math.prod(x.shape[axis] for axis in options.axes)
    # The chip can add a scalar to every lane at once, but not subtract one.
    centred = wide + ops.sum(wide, options.axes, keepdims=True) / -count
    if x.dtype == "float32":
        # An FP32 mean is coarse beside FP32 values that lie far from 0, so a second pass takes out its rounding error.
        centred = centred - mean(centred)
    return _rms_norm(options, centred, *scales)


def _batch_norm(options: BatchNorm, x: Tensor, *statistics: Tensor) -> Tensor:
    mean, variance, *scales = (own.astype("float32").reshape(-1, *[1] * (x.ndim - 2)) for own in statistics)
    scale = ops.rsqrt(variance + options.eps)
    result = (x - mean) * (scale * scales[0] if options.has_weight else scale)
    return result + scales[-1] if options.has_bias else result


_DECOMPOSITIONS: dict[Primitive, Callable[..., Tensor]] = {
    SOFTMAX: _softmax,
    LOG_SOFTMAX: _log_softmax,
    RMS_NORM: _rms_norm,
    LAYER_NORM: _layer_norm,
    BATCH_NORM: _batch_norm,
    CONV2D: decompose_conv2d,
    EXACT: decompose_exact,
}
