"""Computing the values of the parameters that take the place of a layer's own."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import Computation
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.fixed import computed
from ipuflow.target.packing import Packing, quantize, unpack


class QuantizedWeights(NamedTuple):
    recipe: Computation
    inner: int
    packing: Packing | None  # None for plain FP8, in the shape that the recipe gives

    def value(self, parameters: Mapping[str, AnyArray]) -> AnyArray:
        weights = computed(self.recipe, parameters)
        rows = weights.reshape(-1, self.inner)
        return quantize(rows, self.packing) if self.packing else scales.weight_codes(rows).reshape(weights.shape)


class CorrectedBias(NamedTuple):
    """Rounding the weights moves each result by a fixed amount on average, since few activations have a mean of 0."""

    bias: AnyArray
    gain: float
    mean: AnyArray  # of the rows of activations
    rounded_mean: AnyArray  # of those that the quantised layer gets
    name: str  # of the parameter that holds the quantised weights
    weights: QuantizedWeights

    def value(self, parameters: Mapping[str, AnyArray], quantized: AnyArray) -> AnyArray:
        rows = computed(self.weights.recipe, parameters).reshape(-1, self.weights.inner)
        if self.weights.packing:
            rounded = unpack(quantized, self.weights.packing) @ self.rounded_mean
        else:
            rounded = (
                scales.widened(quantized).reshape(rows.shape)
                @ self.rounded_mean
                * scales.steps_for(scales.row_peaks(rows))
            )
        lost = rows.astype(np.float32) @ self.mean - rounded
        return np.asarray((self.bias + lost.reshape(self.bias.shape)) * self.gain, self.bias.dtype)
