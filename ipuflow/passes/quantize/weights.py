"""How a layer's weights are stored once they are quantised, and what a product then sees of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.host import Parameter
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ops.movement import transpose
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.fixed import computed, recipe_for, result_of
from ipuflow.passes.quantize.layers import FloatLayer, Scheme, sums_last_axis
from ipuflow.target.packing import Packing, quantize, unpack


class QuantizedWeights(NamedTuple):
    """The weights of a layer in one pass of its loops. They have a row for each output of the layer."""

    recipe: Computation  # of the float weights, with their rows along the last axes
    inner: int  # the length of a row
    packing: Packing | None  # None for plain FP8, in the shape that the recipe gives
    in_float8: bool  # whether they are multiplied in FP8. If so, each row is divided by its step before it is stored

    def declaration(self, name: str) -> Parameter:
        if self.packing:
            return Parameter(name, self.packing.shape, "uint16")
        return Parameter(name, result_of(self.recipe).shape, scales.FLOAT8)

    def rows(self, parameters: Mapping[str, AnyArray]) -> AnyArray:
        """The float weights."""
        return computed(self.recipe, parameters).reshape(-1, self.inner)

    def value(self, parameters: Mapping[str, AnyArray]) -> AnyArray:
        """The value of the new parameter."""
        return self.encode(self.rows(parameters)).reshape(self.declaration("").shape)

    def encode(self, rows: AnyArray) -> AnyArray:
        """The stored form of some of the rows, or of all."""
        if self.in_float8:
            rows = scales.in_steps(rows)
        if self.packing:
            return quantize(rows, self.packing._replace(columns=len(rows)))
        return scales.narrowed(rows)

    def decode(self, stored: AnyArray, steps: AnyArray) -> AnyArray:
        """The rows that the product sees, in FP32. `steps` has one for each, and is used if they are in FP8."""
        if not self.packing:
            rows = scales.widened(stored).reshape(len(steps), self.inner)
        else:
            rows = unpack(stored, self.packing._replace(columns=len(steps)))
            if not self.in_float8:
                return rows
            rows = scales.rounded(rows.astype(np.float16))
        rows *= steps.astype(np.float32)[:, None]
        return rows


def weights_of(computation: Computation, layer: FloatLayer, turns: tuple[int, ...], scheme: Scheme) -> QuantizedWeights:
    """In one pass of the layer's loops. Filters that are packed have their channels last."""
    position = layer.weights
    assert position is not None
    node = computation.nodes[layer.index]
    packing = Packing(scheme.weights, layer.columns, layer.inner, scheme.group) if scheme.packs(node) else None

    def in_rows(weights: Value) -> Value:
        if node.primitive is CONV2D and packing:
            return transpose(weights, (0, 2, 3, 1))
        return weights if sums_last_axis(node, position) else swapped(weights)

    recipe = recipe_for(computation, node.inputs[position], dict(zip(layer.loops, turns, strict=True)), in_rows)
    return QuantizedWeights(recipe, layer.inner, packing, scheme.multiplies_float8(node))


def swapped(x: Value) -> Value:
    """x with its last two axes exchanged. Such a transpose is undone, so that tied weights have one recipe."""
    axes = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if x.node.primitive is TRANSPOSE and x.node.options.axes == axes:
        return x.builder.value(x.node.inputs[0])
    return transpose(x, axes)
