"""Correcting a layer's bias, so that quantising leaves the layer's mean result as it was.

With `mean` for the mean of each channel of the activations, and `centre` for what is taken from them before a cast:

    new bias = bias + weights @ mean - quantised weights @ (mean - centre)

Some taps of a padded convolution lie outside the image, where nothing was taken away. So if such a layer is centred,
each pixel of its result has a bias of its own.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.types import Shape
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.layers import FloatLayer, is_padded, shape_along_rows
from ipuflow.passes.quantize.weights import QuantizedWeights


class CorrectedBias(NamedTuple):
    bias: AnyArray  # the old one
    gain: float  # by which the layer's result is to be multiplied
    mean: AnyArray
    centre: AnyArray
    coverage: AnyArray  # as `tap_coverage` gives it
    correction_shape: Shape
    weights: QuantizedWeights
    weights_name: str  # of the parameter that holds them

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.bias.shape, self.correction_shape)

    def value(self, parameters: Mapping[str, AnyArray], stored_weights: AnyArray) -> AnyArray:
        rows = self.weights.rows(parameters)
        rounded = self.weights.decode(stored_weights, scales.steps_for(scales.row_peaks(rows)))
        lost = self._by_tap(rows.astype(np.float32), self.mean) - self._by_tap(rounded, self.mean - self.centre)
        correction = (lost @ self.coverage).reshape(self.correction_shape)
        return np.asarray((self.bias + correction) * self.gain, self.bias.dtype)

    def _by_tap(self, rows: AnyArray, channels: AnyArray) -> AnyArray:
        """For each row of weights and each tap, its product with a value for each channel."""
        taps = len(self.coverage)
        if self.weights.packing or taps == 1:
            return np.asarray(rows.reshape(-1, len(channels)) @ channels).reshape(len(rows), taps)
        return np.asarray(channels @ rows.reshape(len(rows), len(channels), taps))


def correction_shape(nodes: tuple[Node, ...], layer: FloatLayer) -> Shape:
    node = nodes[layer.index]
    return node.shape[1:] if layer.is_centred and is_padded(node) else shape_along_rows(nodes, layer)


def tap_coverage(nodes: tuple[Node, ...], layer: FloatLayer) -> AnyArray:
    """By tap and pixel of the result, 1 where the tap lies inside the image, and otherwise 0.

    Where all the pixels share one bias, it has their mean. A matrix product counts as one tap and one pixel.
    """
    node = nodes[layer.index]
    if node.primitive is not CONV2D:
        return np.ones((1, 1), np.float32)
    images, filters = (nodes[source].shape for source in node.inputs)
    patches = node.options.patches(np.ones((1, 1, *images[2:]), np.float32), filters[2:])
    coverage = np.asarray(patches).reshape(-1, math.prod(filters[2:])).T
    return coverage.copy() if layer.is_centred and is_padded(node) else coverage.mean(axis=1, keepdims=True)
