"""Emitting a layer whose weights are packed."""

import math

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.types import Shape
from ipuflow.ops.creation import iota
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.ops.movement import pad_axis, reshape, reshaped, select, transpose
from ipuflow.ops.operands import converted
from ipuflow.passes.quantize.layers import FloatLayer, sums_last_axis
from ipuflow.passes.quantize.parameters import ParameterRewriter
from ipuflow.passes.quantize.weights import swapped
from ipuflow.target.packing import Packing


def packed_layer(rewriter: ParameterRewriter, layer: FloatLayer, packed: Value, packing: Packing) -> Value:
    """The layer's result, from FP16 activations. Its kernel reads the weights while they are packed, if one can."""
    assert layer.weights is not None
    node = rewriter.old.nodes[layer.index]
    inputs = rewriter.inputs(layer.index)
    original = inputs[layer.weights]
    if node.primitive is TAKE:
        mode = "clip" if node.options.clips else "raise"
        return converted(packed_rows(packed, packing, reshaped(inputs[1], node.shape[:1]), mode), node.dtype)
    if node.primitive is MATMUL and original.ndim == 2:
        return _matrix_product(rewriter, layer, packed, packing)
    if node.primitive is CONV2D and _suits_patches(node, original.shape):
        patches = _patch_rows(node, converted(inputs[0], "float16"), original.shape)
        batch, channels, *image = node.shape
        rows = packed_matmul(patches, packed, packing, node.dtype, node.options.partials)
        return transpose(reshape(rows, (batch, *image, channels)), (0, 3, 1, 2))

    weights = unpacked(rewriter, layer, packed, packing, original.dtype.name)
    inputs[layer.weights] = weights if sums_last_axis(node, layer.weights) else swapped(weights)
    return rewriter.copy(layer.index, inputs)


def unpacked(rewriter: ParameterRewriter, layer: FloatLayer, packed: Value, packing: Packing, dtype: str) -> Value:
    """All of a layer's weights in `dtype`: its filters, or its matrices with their rows along the last axis."""
    assert layer.weights is not None
    node = rewriter.old.nodes[layer.index]
    shape = rewriter.old.nodes[node.inputs[layer.weights]].shape
    rows = converted(packed_rows(packed, packing, iota(rewriter, layer.columns), "clip"), dtype)
    if node.primitive is CONV2D:
        outputs, channels, *taps = shape
        return transpose(reshaped(rows, (outputs, *taps, channels)), (0, 3, 1, 2))
    batch = shape[:-2]
    return reshaped(rows, (*batch, layer.columns // math.prod(batch), layer.inner))


def _matrix_product(rewriter: ParameterRewriter, layer: FloatLayer, packed: Value, packing: Packing) -> Value:
    """Layers that read one value share its rows, so that they can be joined."""
    assert layer.activations is not None
    node = rewriter.old.nodes[layer.index]
    source = node.inputs[layer.activations]
    x = rewriter.values[source]
    is_swapped = x.ndim > 1 and not sums_last_axis(node, layer.activations)

    def make_rows() -> Value:
        return reshape(converted(swapped(x) if is_swapped else x, "float16"), (-1, layer.inner))

    rows = rewriter.shared(("rows", source, node.region, is_swapped), make_rows)
    result = packed_matmul(rows, packed, packing, node.dtype, node.options.partials)
    if layer.weights == 0 and x.ndim > 1:
        return swapped(reshaped(result, (*node.shape[:-2], node.shape[-1], layer.columns)))
    return reshaped(result, node.shape)


def _suits_patches(convolution: Node, filters: Shape) -> bool:
    """Whether the patches are no larger than the images, or than the filters, which would else have to be widened."""
    outputs, _, *taps = filters
    pixels = math.prod(convolution.shape) // outputs
    return convolution.options.groups == 1 and (taps == [1, 1] or pixels <= outputs)


def _patch_rows(convolution: Node, images: Value, filters: Shape) -> Value:
    """A row for each pixel of the result, with the channels of each of its taps in turn."""
    x = transpose(images, (0, 2, 3, 1))
    down, across = convolution.options.windows(images.shape[2:], filters[2:])
    if any((window.taps, window.stride, window.before, window.after) != (1, 1, 0, 0) for window in (down, across)):
        for axis, window in ((2, across), (1, down)):
            x = select(pad_axis(x, axis, window.before, window.after), axis, window.positions + window.before)
        x = transpose(x, (0, 1, 3, 2, 4, 5))
    return reshape(x, (-1, math.prod(filters[1:])))
