"""The pass that puts quantised layers in place of float ones. It only declares their parameters."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, Computation, Node
from ipuflow.ir.primitives.composites import LAYER_NORM, RMS_NORM
from ipuflow.ir.primitives.control import ITERATED
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.primitives.indexing import TAKE
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.creation import iota
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.ops.movement import reshape, reshaped, transpose
from ipuflow.ops.operands import converted
from ipuflow.ops.ufuncs import add, multiply
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.fixed import Sources, computed, recipe_for, result_of
from ipuflow.passes.quantize.gains import GainFolding, gain_foldings, path_to_origin
from ipuflow.passes.quantize.layers import (
    VALUES,
    Layer,
    Scheme,
    passes_of,
    shape_along_rows,
    sums_last_axis,
    swapped,
    weights_recipe,
)
from ipuflow.passes.quantize.measuring import Measurement
from ipuflow.passes.quantize.patches import as_images, patch_rows, suits_patches
from ipuflow.passes.quantize.values import CorrectedBias, QuantizedWeights
from ipuflow.target.packing import Packing

NewParameter: TypeAlias = AnyArray | QuantizedWeights | CorrectedBias

# What a gain may be folded into stays below this on the calibration, which leaves FP16 room for sixteen times as much.
_LARGEST_WITH_GAIN = 4096


class Quantized(NamedTuple):
    computation: Computation
    parameters: dict[str, NewParameter]


def vectors_needed(computation: Computation, layers: Collection[Layer], fixed: Mapping[int, Sources]) -> set[str]:
    """The parameters whose values `quantize_layers` may read: those of biases and of norms."""
    norms = (node for node in computation.nodes if node.primitive in (LAYER_NORM, RMS_NORM))
    biases = (layer.bias for layer in layers if layer.bias is not None)
    indices = [*biases, *(scale for node in norms for scale in node.inputs[1:])]
    return {name for index in indices if index in fixed for name in fixed[index].parameters}


def quantize_layers(
    computation: Computation,
    layers: Mapping[Layer, Measurement],
    fixed: Mapping[int, Sources],
    scheme: Scheme,
    vectors: Mapping[str, AnyArray],
) -> Quantized:
    quantizer = _Quantizer(computation, layers, scheme, vectors)
    in_float8 = [layer for layer in layers if scheme.multiplies_float8(computation.nodes[layer.index])]
    for folding in gain_foldings(computation, in_float8, fixed):
        quantizer.fold_gain(folding)
    for index in range(len(computation.nodes)):
        with quantizer.in_place_of(index):
            quantizer.values[index] = quantizer.replacement(index)
    read = {node.name for node, readers in zip(computation.nodes, computation.consumers, strict=True) if readers}
    return Quantized(_without_unread(quantizer.finish(), read), quantizer.parameters)


def _without_unread(computation: Computation, names: set[str]) -> Computation:
    """Without those of some parameters that nothing reads any longer, which any other pass would keep."""
    kept = [
        index
        for index, node in enumerate(computation.nodes)
        if node.primitive is not PARAMETER or node.name not in names or computation.consumers[index]
    ]
    return rewrite(computation, Value, lambda rewriter, index: None, kept)


class _Quantizer(Rewriter[Value]):
    def __init__(
        self, old: Computation, layers: Mapping[Layer, Measurement], scheme: Scheme, vectors: Mapping[str, AnyArray]
    ) -> None:
        super().__init__(old, Value)
        self.scheme = scheme
        self.parameters: dict[str, NewParameter] = {}
        self._vectors = vectors
        self._layers = {layer.index: layer for layer in layers}
        self._passes = {layer.index: measurement.passes for layer, measurement in layers.items()}
        self._by_bias_add = {layer.bias_add: layer for layer in layers}
        self._folded: dict[int, GainFolding] = {}  # by producer
        self._have_gain: set[int] = set()  # the origins of those
        self._names = {node.name for node in old.nodes}
        self._shared: dict[Hashable, Value] = {}

    def fold_gain(self, folding: GainFolding) -> None:
        """Unless that might overflow, as where a ReLU hides sums that are far larger than its results."""
        reader = folding.readers[0]
        producer = self._layers.get(folding.producer)
        if producer:
            peaks = np.array([measured.result_peak for measured in self._passes[producer.index]])
            peaks += [np.abs(factors).max() for factors in self._factors(producer)]
            scaled = [] if producer.bias is None else [producer.bias]
        else:
            peaks = np.zeros(len(self._gains(reader)))
            scaled = list(self.old.nodes[folding.producer].inputs[1:])
        for index in scaled:
            peaks += [float(np.abs(array).max()) for array in self._arrays(reader, index)]
        is_alike = all(self._gains(other) == self._gains(reader) for other in folding.readers)
        if is_alike and (peaks * self._gains(reader) <= _LARGEST_WITH_GAIN).all():
            self._folded[folding.producer] = folding
            self._have_gain.add(folding.origin)

    def replacement(self, index: int) -> Value:
        node = self.old.nodes[index]
        if layer := self._layers.get(index):
            if layer.weights is None:
                return self._attention(layer, node)
            if self.scheme.multiplies_float8(node):
                return self._float8_product(layer, node)
            return self._with_packed_weights(layer, node)
        if layer := self._by_bias_add.get(index):
            return self._with_bias(layer, node)
        if folding := self._folded.get(index):
            return self._norm_with_gain(index, folding.readers[0])
        return self.copy(index)

    def _gains(self, layer: Layer) -> list[float]:
        """Of its activations, by pass."""
        return [measured.gain for measured in self._passes[layer.index]]

    def _result_gains(self, layer: Layer) -> list[float]:
        folding = self._folded.get(layer.index)
        return self._gains(folding.readers[0]) if folding else [1.0] * len(self._passes[layer.index])

    def _arrays(self, layer: Layer, index: int) -> list[AnyArray]:
        """The value of a fixed node in each pass of a layer's loops."""
        by_pass = (dict(zip(layer.loops, turns, strict=True)) for turns in passes_of(self.old, layer))
        return [computed(recipe_for(self.old, index, turns), self._vectors) for turns in by_pass]

    def _norm_with_gain(self, index: int, reader: Layer) -> Value:
        x, *affine = self.old.nodes[index].inputs
        inputs = [self.values[x]]
        for role, scale in zip(("weight", "bias"), affine, strict=False):
            by_pass = zip(self._arrays(reader, scale), self._gains(reader), strict=True)
            scaled = [np.asarray(array.astype(float) * gain, array.dtype) for array, gain in by_pass]
            inputs.append(self._scales(reader, role, scaled))
        return self.copy(index, inputs)

    def _with_bias(self, layer: Layer, node: Node) -> Value:
        """It is added to a packed product before that is reshaped, so that layers can be joined with their biases."""
        assert layer.bias is not None
        is_calibrated = any(measured.means for measured in self._passes[layer.index])
        bias = self._corrected_bias(layer) if is_calibrated else self.values[layer.bias]
        result = self.values[layer.index]
        if result.node.primitive is RESHAPE and bias.ndim == 1:
            result = self.value(result.node.inputs[0])
        return reshaped(add(result, bias), node.shape)

    def _corrected_bias(self, layer: Layer) -> Value:
        assert layer.bias is not None
        weights = self._weights_by_pass(layer)
        passes = self._passes[layer.index]
        parameters = []
        for bias, gain, measured, quantized in zip(
            self._arrays(layer, layer.bias), self._result_gains(layer), passes, weights, strict=True
        ):
            value: NewParameter = np.array(bias)
            how = self.parameters[quantized.node.name]
            if measured.means and isinstance(how, QuantizedWeights):
                value = CorrectedBias(np.array(bias), gain, *measured.means, quantized.node.name, how)
            name = f"{self.old.nodes[layer.index].operation} (bias)"
            parameters.append(self._parameter(Parameter(name, bias.shape, bias.dtype.name), value))
        return self._iterated(layer.loops, parameters)

    def _attention(self, layer: Layer, node: Node) -> Value:
        inputs = self.inputs(layer.index)
        inputs[VALUES] = self._float8_activations(layer)
        result = self.copy(layer.index, inputs, replace(node.options, partials="float16", has_float8_weights=True))
        return multiply(result, self._scales(layer, "factors", self._factors(layer)))

    def _float8_product(self, layer: Layer, node: Node) -> Value:
        x = self._float8_activations(layer)
        weights = self._iterated(layer.loops, self._weights_by_pass(layer))
        options = replace(node.options, partials="float16", exponent=scales.exponent_for(layer.inner))
        if node.primitive is MATMUL:
            rows_last = {"transpose_b": True} if layer.weights else {"transpose_a": False}
            options = replace(options, dtype="float16", **rows_last)
        sums = self.copy(layer.index, [x, weights] if layer.weights else [weights, x], options)
        return multiply(converted(sums, node.dtype), self._scales(layer, "factors", self._factors(layer)))

    def _factors(self, layer: Layer) -> list[AnyArray]:
        """What its result in FP8 is multiplied by, in each pass."""
        dtype = self.old.nodes[layer.index].dtype
        factors = []
        for measured, result_gain in zip(self._passes[layer.index], self._result_gains(layer), strict=True):
            if measured.peaks is None:
                factors.append(np.array(result_gain / measured.gain, dtype))
            else:
                by_row = scales.factors_for(measured.peaks, measured.gain / result_gain, layer.inner, dtype)
                factors.append(by_row.reshape(shape_along_rows(self.old.nodes, layer)))
        return factors

    def _with_packed_weights(self, layer: Layer, node: Node) -> Value:
        assert layer.weights is not None
        packing = self._packing(layer)
        packed = self._iterated(layer.loops, self._weights_by_pass(layer))
        inputs = self.inputs(layer.index)
        if node.primitive is TAKE:
            mode = "clip" if node.options.clips else "raise"
            return converted(packed_rows(packed, packing, reshaped(inputs[1], node.shape[:1]), mode), node.dtype)
        original = inputs[layer.weights]
        if node.primitive is MATMUL and original.ndim == 2:
            return self._packed_product(layer, node, packed)
        if node.primitive is CONV2D and suits_patches(node, original.shape):
            patches = patch_rows(node, converted(inputs[0], "float16"), original.shape)
            return as_images(node, packed_matmul(patches, packed, packing, node.dtype, node.options.partials))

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

    def _packed_product(self, layer: Layer, node: Node, packed: Value) -> Value:
        """Layers that read one value share its rows."""
        assert layer.activations is not None
        source = node.inputs[layer.activations]
        x = self.values[source]
        is_swapped = x.ndim > 1 and not sums_last_axis(node, layer.activations)
        key = "rows", source, self.open_regions[-1], is_swapped
        if key not in self._shared:
            self._shared[key] = reshape(converted(swapped(x) if is_swapped else x, "float16"), (-1, layer.inner))
        result = packed_matmul(self._shared[key], packed, self._packing(layer), node.dtype, node.options.partials)
        if layer.weights == 0 and x.ndim > 1:
            return swapped(reshaped(result, (*node.shape[:-2], node.shape[-1], layer.columns)))
        return reshaped(result, node.shape)

    def _float8_activations(self, layer: Layer) -> Value:
        """Layers that read one value share its cast."""
        gains = self._gains(layer)
        x = None
        for index in reversed(path_to_origin(self.old.nodes, layer)):
            key = index, self.open_regions[-1], tuple(gains)
            if key not in self._shared:
                self._shared[key] = self._cast(layer, index) if x is None else self.copy(index, [x])
            x = self._shared[key]
        assert x is not None
        return x

    def _cast(self, layer: Layer, origin: int) -> Value:
        x = self.values[origin]
        if origin not in self._have_gain:
            x = multiply(x, self._scales(layer, "gain", [np.array(gain, x.dtype) for gain in self._gains(layer)]))
        return converted(x, scales.FLOAT8)

    def _packing(self, layer: Layer) -> Packing:
        return Packing(self.scheme.weights, layer.columns, layer.inner, self.scheme.group)

    def _weights_by_pass(self, layer: Layer) -> list[Value]:
        packing = None if self.scheme.multiplies_float8(self.old.nodes[layer.index]) else self._packing(layer)
        by_pass = []
        for turns in passes_of(self.old, layer):
            recipe = weights_recipe(self.old, layer, turns, self.scheme)
            key = recipe.text(), packing
            if key not in self._shared:
                first, *_ = recipe.named(PARAMETER) or layer.parameters
                shape = packing.shape if packing else result_of(recipe).shape
                options = Parameter(f"{first} ({self.scheme.weights})", shape, "uint16" if packing else scales.FLOAT8)
                self._shared[key] = self._parameter(options, QuantizedWeights(recipe, layer.inner, packing))
            by_pass.append(self._shared[key])
        return by_pass

    def _scales(self, layer: Layer, role: str, by_pass: Sequence[AnyArray]) -> Value:
        name = f"{self.operation} ({role})"
        parameters = [self._parameter(Parameter(name, array.shape, array.dtype.name), array) for array in by_pass]
        return self._iterated(layer.loops, parameters)

    def _parameter(self, options: Parameter, value: NewParameter) -> Value:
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
