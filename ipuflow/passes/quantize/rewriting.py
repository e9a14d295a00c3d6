"""The pass that puts quantised layers in place of float ones. It only declares their parameters."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ITERATED
from ipuflow.ir.primitives.host import OUTPUT, PARAMETER, Parameter
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.views import RESHAPE, TRANSPOSE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ir.types import Shape
from ipuflow.ops.creation import iota
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.ops.movement import reshaped, transpose
from ipuflow.ops.operands import converted
from ipuflow.ops.ufuncs import multiply
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.layers import VALUES, WEIGHTS, Layer, Scheme, passes_of, recipe, sums_last_axis, swapped
from ipuflow.passes.quantize.measuring import Measurement
from ipuflow.target.packing import Packing


class QuantizedWeights(NamedTuple):
    """How the value of a new parameter is made."""

    recipe: Computation
    inner: int
    packing: Packing | None  # None for plain FP8, in the shape that the recipe gives


class Quantized(NamedTuple):
    computation: Computation
    parameters: dict[str, AnyArray | QuantizedWeights]  # the new ones


def quantize_layers(computation: Computation, layers: Mapping[Layer, Measurement], scheme: Scheme) -> Quantized:
    quantizer = _Quantizer(computation, scheme)
    by_node = {layer.index: layer for layer in layers}
    for index in range(len(computation.nodes)):
        if layer := by_node.get(index):
            with quantizer.in_place_of(index):
                quantizer.values[index] = quantizer.quantized(layer, layers[layer])
        else:
            quantizer.keep(index)
    replaced = {name for layer in layers for name in layer.parameters}
    return Quantized(_without_unread(quantizer.finish(), replaced), quantizer.parameters)


def _without_unread(computation: Computation, names: set[str]) -> Computation:
    """Any other pass keeps a parameter that nothing reads."""
    kept = [
        index
        for index, node in enumerate(computation.nodes)
        if node.primitive is not PARAMETER or node.name not in names or computation.consumers[index]
    ]
    return rewrite(computation, Value, lambda rewriter, index: None, kept)


class _Quantizer(Rewriter[Value]):
    def __init__(self, old: Computation, scheme: Scheme) -> None:
        super().__init__(old, Value)
        self.scheme = scheme
        self.parameters: dict[str, AnyArray | QuantizedWeights] = {}
        self._names = {node.name for node in old.nodes}
        self._shared: dict[Hashable, Value] = {}

    def quantized(self, layer: Layer, measurement: Measurement) -> Value:
        node = self.old.nodes[layer.index]
        if layer.weights is None:
            return self._attention(layer, node, measurement)
        if self.scheme.multiplies_float8(node):
            return self._float8_product(layer, node, measurement)
        return self._with_packed_weights(layer, node)

    def _attention(self, layer: Layer, node: Node, measurement: Measurement) -> Value:
        inputs = self.inputs(layer.index)
        inputs[VALUES] = self._float8_activations(layer, node.inputs[VALUES], measurement.gains)
        result = self.copy(layer.index, inputs, replace(node.options, partials="float16", has_float8_weights=True))
        factors = [np.array(1 / gain, node.dtype) for gain in measurement.gains]
        return multiply(result, self._scales(layer, "factor", factors))

    def _float8_product(self, layer: Layer, node: Node, measurement: Measurement) -> Value:
        assert layer.activations is not None
        x = self._float8_activations(layer, node.inputs[layer.activations], measurement.gains)
        weights = self._weights(layer, None)
        options = replace(node.options, partials="float16", exponent=scales.exponent_for(layer.inner))
        if node.primitive is MATMUL:
            rows_last = {"transpose_b": True} if layer.weights else {"transpose_a": False}
            options = replace(options, dtype="float16", **rows_last)
        sums = self.copy(layer.index, [x, weights] if layer.weights else [weights, x], options)

        shape = _shape_of_factors(node, layer, weights.shape, x.ndim)
        by_pass = zip(measurement.peaks, measurement.gains, strict=True)
        factors = [scales.factors_for(peaks, gain, layer.inner, node.dtype).reshape(shape) for peaks, gain in by_pass]
        return multiply(converted(sums, node.dtype), self._scales(layer, "factors", factors))

    def _with_packed_weights(self, layer: Layer, node: Node) -> Value:
        assert layer.weights is not None
        packing = Packing(self.scheme.weights, layer.columns, layer.inner, self.scheme.group)
        packed = self._weights(layer, packing)
        inputs = self.inputs(layer.index)
        if node.primitive is TAKE:
            mode = "clip" if node.options.clips else "raise"
            return converted(packed_rows(packed, packing, reshaped(inputs[1], node.shape[:1]), mode), node.dtype)
        original = inputs[layer.weights]
        if node.primitive is MATMUL and original.ndim == 2:
            return _packed_product(node, layer, inputs[1 - layer.weights], packed, packing)

        # No kernel multiplies these while they are packed, so they are widened just before each use.
        rows = converted(packed_rows(packed, packing, iota(self, layer.columns), "clip"), original.dtype.name)
        if node.primitive is CONV2D:
            outputs, channels, *taps = original.shape
            inputs[layer.weights] = transpose(reshaped(rows, (outputs, *taps, channels)), (0, 3, 1, 2))
        elif sums_last_axis(node, layer.weights):
            inputs[layer.weights] = reshaped(rows, original.shape)
        else:
            inputs[layer.weights] = swapped(reshaped(rows, (*original.shape[:-2], original.shape[-1], layer.inner)))
        return self.copy(layer.index, inputs)

    def _float8_activations(self, layer: Layer, index: int, gains: Sequence[float]) -> Value:
        """An old node in FP8. The cast goes ahead of reshapes and transposes, so that it fuses into their producer."""
        key = index, self.open_regions[-1], tuple(gains)
        if key not in self._shared:
            node = self.old.nodes[index]
            if node.primitive in (RESHAPE, TRANSPOSE) and not self._is_sent(index):
                self._shared[key] = self.copy(index, [self._float8_activations(layer, node.inputs[0], gains)])
            else:
                gain = self._scales(layer, "gain", [np.array(gain, node.dtype) for gain in gains])
                self._shared[key] = converted(multiply(self.values[index], gain), scales.FLOAT8)
        return self._shared[key]

    def _is_sent(self, index: int) -> bool:
        """Whether it is a view of what the host sends, which the host can then make."""
        while (node := self.old.nodes[index]).primitive in (RESHAPE, TRANSPOSE):
            index = node.inputs[0]
        return node.has(Trait.FROM_HOST)

    def _weights(self, layer: Layer, packing: Packing | None) -> Value:
        by_pass = []
        for turns in passes_of(self.old, layer):
            steps = recipe(self.old, layer, turns, self.scheme)
            key = steps.text(), packing
            if key not in self._shared:
                first, *_ = steps.named(PARAMETER) or layer.parameters
                shape = packing.shape if packing else steps.named(OUTPUT)[WEIGHTS].shape
                options = Parameter(f"{first} ({self.scheme.weights})", shape, "uint16" if packing else scales.FLOAT8)
                self._shared[key] = self._parameter(options, QuantizedWeights(steps, layer.inner, packing))
            by_pass.append(self._shared[key])
        return self._iterated(layer.loops, by_pass)

    def _scales(self, layer: Layer, role: str, by_pass: Sequence[AnyArray]) -> Value:
        name = f"{self.old.nodes[layer.index].operation} ({role})"
        parameters = [self._parameter(Parameter(name, array.shape, array.dtype.name), array) for array in by_pass]
        return self._iterated(layer.loops, parameters)

    def _parameter(self, options: Parameter, value: AnyArray | QuantizedWeights) -> Value:
        candidates = itertools.chain([options.name], (f"{options.name} {number}" for number in itertools.count(1)))
        name = next(candidate for candidate in candidates if candidate not in self._names)
        self._names.add(name)
        self.parameters[name] = value
        return self.emit(PARAMETER, (), replace(options, name=name), ROOT)

    def _iterated(self, loops: Sequence[int], by_pass: Sequence[Value]) -> Value:
        """The one of some values that belongs to the present passes of some loops. The outermost comes first."""
        for loop in loops:
            width = len(by_pass) // self.old.nodes[loop].options.count
            choices = [by_pass[first::width] for first in range(width)]
            by_pass = [self._one_of(loop, values) for values in choices]
        return by_pass[0]

    def _one_of(self, loop: int, values: Sequence[Value]) -> Value:
        if len({value.index for value in values}) == 1:
            return values[0]
        return self.emit(ITERATED, values, region=self.regions[loop])


def _shape_of_factors(node: Node, layer: Layer, weights: Shape, activations_rank: int) -> Shape:
    """So that each row of weights has its factor where it has its result."""
    if node.primitive is CONV2D:
        return layer.columns, 1, 1
    *batch, columns, _ = weights
    if activations_rank == 1 or (layer.weights and not batch):
        return *batch, columns
    return (*batch, 1, columns) if layer.weights else (*batch, columns, 1)


def _packed_product(node: Node, layer: Layer, x: Value, packed: Value, packing: Packing) -> Value:
    assert layer.activations is not None
    x = converted(x, "float16")
    is_matrix = x.ndim > 1
    if is_matrix and not sums_last_axis(node, layer.activations):
        x = swapped(x)
    result = packed_matmul(x, packed, packing, node.dtype, node.options.partials)
    return swapped(result) if is_matrix and layer.weights == 0 else result
