"""The pass that puts quantised layers in place of float ones. It only declares their parameters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.composites import LAYER_NORM, RMS_NORM
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.primitives.products import MATMUL
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.rewrite import rewrite
from ipuflow.ops.movement import reshaped
from ipuflow.ops.operands import converted
from ipuflow.ops.ufuncs import add, multiply, subtract
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.biases import CorrectedBias, correction_shape, tap_coverage
from ipuflow.passes.quantize.centring import channels_at_origin
from ipuflow.passes.quantize.fixed import Sources, computed, recipe_for
from ipuflow.passes.quantize.gains import GainFolding, gain_foldings
from ipuflow.passes.quantize.layers import VALUES, FloatLayer, Scheme, passes_of, path_to_origin, shape_along_rows
from ipuflow.passes.quantize.measuring import Measurement
from ipuflow.passes.quantize.packed import packed_layer, unpacked
from ipuflow.passes.quantize.parameters import NewParameter, ParameterRewriter
from ipuflow.passes.quantize.weights import QuantizedWeights, weights_of

# What a gain may be folded into stays below this on the calibration, which leaves FP16 room for sixteen times as much.
_LARGEST_WITH_GAIN = 4096
_MOST_GAIN_LOST = 8  # by a layer that shares its gain with others. That is 3 of the 18 powers of two that FP8 spans


class Quantized(NamedTuple):
    computation: Computation
    parameters: dict[str, NewParameter]


def vectors_needed(computation: Computation, layers: Collection[FloatLayer], fixed: Mapping[int, Sources]) -> set[str]:
    """The parameters whose values `quantize_layers` may read: those of biases and of norms."""
    norms = (node for node in computation.nodes if node.primitive in (LAYER_NORM, RMS_NORM))
    biases = (layer.bias for layer in layers if layer.bias is not None)
    indices = [*biases, *(scale for node in norms for scale in node.inputs[1:])]
    return {name for index in indices if index in fixed for name in fixed[index].parameters}


def quantize_layers(
    computation: Computation,
    layers: Mapping[FloatLayer, Measurement],
    fixed: Mapping[int, Sources],
    scheme: Scheme,
    vectors: Mapping[str, AnyArray],
) -> Quantized:
    """Rewrite `layers`. Only the nodes in `fixed` may be changed, and `vectors` has what `vectors_needed` names."""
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
    """Drop the parameters among `names` that nothing reads any longer. Any other pass would keep them."""
    kept = [
        index
        for index, node in enumerate(computation.nodes)
        if node.primitive is not PARAMETER or node.name not in names or computation.consumers[index]
    ]
    return rewrite(computation, Value, lambda rewriter, index: None, kept)


class _Quantizer(ParameterRewriter):
    def __init__(
        self,
        old: Computation,
        layers: Mapping[FloatLayer, Measurement],
        scheme: Scheme,
        vectors: Mapping[str, AnyArray],
    ) -> None:
        super().__init__(old)
        self._scheme = scheme
        self._vectors = vectors
        self._layers = {layer.index: layer for layer in layers}
        self._passes = {layer.index: measurement.passes for layer, measurement in layers.items()}
        self._weights = {
            layer.index: [weights_of(old, layer, turns, scheme) for turns in passes_of(old, layer)]
            for layer in layers
            if layer.weights is not None
        }
        self._by_bias_add = {layer.bias_add: layer for layer in layers}
        self._result_gains: dict[int, list[float]] = {}  # by pass, of the layers and norms that a gain is folded into
        self._norm_readers: dict[int, FloatLayer] = {}  # for each such norm, a layer that has its loops
        self._given_gain: set[int] = set()  # the layers whose activations have their gain already

    def fold_gain(self, folding: GainFolding) -> None:
        """Give all its readers the least of their gains, and have its producers apply that, if it is safe."""
        by_reader = np.array([self._gains(reader) for reader in folding.readers])
        gains = by_reader.min(axis=0)
        if (by_reader > _MOST_GAIN_LOST * gains).any() or self._might_overflow(folding, gains):
            return
        for reader in folding.readers:
            by_pass = zip(self._passes[reader.index], gains.tolist(), strict=True)
            self._passes[reader.index] = [measured._replace(gain=gain) for measured, gain in by_pass]
            self._given_gain.add(reader.index)
        for index in (*folding.norms, *(producer.index for producer in folding.producers)):
            self._result_gains[index] = gains.tolist()
        self._norm_readers |= dict.fromkeys(folding.norms, folding.readers[0])

    def _might_overflow(self, folding: GainFolding, gains: AnyArray) -> bool:
        """It might where a ReLU hides sums that are far larger than its results, for example."""

        def peaks_of(by_pass: Iterable[AnyArray]) -> AnyArray:
            return np.array([np.abs(array).max() for array in by_pass], float)

        bound = np.zeros(len(gains))  # on every value and parameter that would have the gain
        scaled = [index for norm in folding.norms for index in self.old.nodes[norm].inputs[1:]]
        for producer in folding.producers:
            bound += [measured.result_peak for measured in self._passes[producer.index]]
            bound += peaks_of(self._factors(producer))
            if producer.bias is not None:
                scaled.append(producer.bias)
        for index in scaled:
            bound += peaks_of(self._arrays(folding.readers[0], index))
        if not (bound * gains <= _LARGEST_WITH_GAIN).all():
            return True
        # A reader whose gain is lowered makes up for it in its factors.
        lowered = [reader for reader in folding.readers if self._gains(reader) != gains.tolist()]
        return any((peaks_of(self._factors(reader)) > _LARGEST_WITH_GAIN).any() for reader in lowered)

    def replacement(self, index: int) -> Value:
        node = self.old.nodes[index]
        if layer := self._layers.get(index):
            if layer.weights is None:
                return self._attention(layer, node)
            weights = self._weights[index][0]
            if weights.packing and not weights.in_float8:
                return packed_layer(self, layer, self._stored_weights(layer), weights.packing)
            return self._float8_product(layer, node)
        if layer := self._by_bias_add.get(index):
            return self._with_bias(layer, node)
        if reader := self._norm_readers.get(index):
            return self._norm_with_gain(index, reader)
        return self.copy(index)

    def _gains(self, layer: FloatLayer) -> list[float]:
        """The gain of a layer's activations in each pass."""
        return [measured.gain for measured in self._passes[layer.index]]

    def _gains_of_result(self, layer: FloatLayer) -> list[float]:
        return self._result_gains.get(layer.index, [1.0] * len(self._passes[layer.index]))

    def _arrays(self, layer: FloatLayer, index: int) -> list[AnyArray]:
        """The value of a fixed node in each pass of a layer's loops."""
        by_pass = (dict(zip(layer.loops, turns, strict=True)) for turns in passes_of(self.old, layer))
        return [computed(recipe_for(self.old, index, turns), self._vectors) for turns in by_pass]

    def _norm_with_gain(self, index: int, reader: FloatLayer) -> Value:
        x, *affine = self.old.nodes[index].inputs
        inputs = [self.values[x]]
        for role, scale in zip(("weight", "bias"), affine, strict=False):
            by_pass = zip(self._arrays(reader, scale), self._result_gains[index], strict=True)
            scaled = [np.asarray(array.astype(float) * gain, array.dtype) for array, gain in by_pass]
            inputs.append(self.declare_arrays(role, reader.loops, scaled))
        return self.copy(index, inputs)

    def _with_bias(self, layer: FloatLayer, node: Node) -> Value:
        """The bias is added before a packed product is reshaped, so that layers can be joined with their biases."""
        assert layer.bias is not None
        is_calibrated = any(measured.mean is not None for measured in self._passes[layer.index])
        bias = self._corrected_bias(layer) if is_calibrated else self.values[layer.bias]
        result = self.values[layer.index]
        if result.node.primitive is RESHAPE and bias.ndim == 1:
            result = self.value(result.node.inputs[0])
        return reshaped(add(result, bias), node.shape)

    def _corrected_bias(self, layer: FloatLayer) -> Value:
        assert layer.bias is not None
        nodes = self.old.nodes
        name = f"{nodes[layer.index].operation} (bias)"
        gains = self._gains_of_result(layer)
        coverage = tap_coverage(nodes, layer)
        shape = correction_shape(nodes, layer)
        parameters = []
        for number, old_bias in enumerate(self._arrays(layer, layer.bias)):
            measured = self._passes[layer.index][number]
            bias: AnyArray | CorrectedBias = np.array(old_bias)
            if measured.mean is not None and measured.centre is not None:
                weights = self._weights[layer.index][number]
                weights_name = self._declare_weights(layer, weights).node.name
                bias = CorrectedBias(
                    np.array(old_bias),
                    gains[number],
                    measured.mean,
                    measured.centre,
                    coverage,
                    shape,
                    weights,
                    weights_name,
                )
            parameters.append(self.declare(Parameter(name, bias.shape, old_bias.dtype.name), bias))
        return self.of_present_pass(layer.loops, parameters)

    def _attention(self, layer: FloatLayer, node: Node) -> Value:
        inputs = self.inputs(layer.index)
        inputs[VALUES] = self._float8_activations(layer)
        result = self.copy(layer.index, inputs, replace(node.options, partials="float16", has_float8_weights=True))
        return multiply(result, self.declare_arrays("factors", layer.loops, self._factors(layer)))

    def _float8_product(self, layer: FloatLayer, node: Node) -> Value:
        x = self._float8_activations(layer)
        weights = self._stored_weights(layer)
        if packing := self._weights[layer.index][0].packing:
            weights = unpacked(self, layer, weights, packing, scales.FLOAT8)
        options = replace(node.options, partials="float16", exponent=scales.exponent_for(layer.inner))
        if node.primitive is MATMUL:
            rows_last = {"transpose_b": True} if layer.weights else {"transpose_a": False}
            options = replace(options, dtype="float16", **rows_last)
        sums = self.copy(layer.index, [x, weights] if layer.weights else [weights, x], options)
        return multiply(converted(sums, node.dtype), self.declare_arrays("factors", layer.loops, self._factors(layer)))

    def _factors(self, layer: FloatLayer) -> list[AnyArray]:
        """What its result in FP8 is multiplied by, in each pass."""
        dtype = self.old.nodes[layer.index].dtype
        factors = []
        for measured, result_gain in zip(self._passes[layer.index], self._gains_of_result(layer), strict=True):
            if measured.peaks is None:
                factors.append(np.array(result_gain / measured.gain, dtype))
            else:
                by_row = scales.factors_for(measured.peaks, measured.gain / result_gain, layer.inner, dtype)
                factors.append(by_row.reshape(shape_along_rows(self.old.nodes, layer)))
        return factors

    def _float8_activations(self, layer: FloatLayer) -> Value:
        """Layers that read one value share its cast, if they give it the same gains and centres."""
        *views, origin = path_to_origin(self.old.nodes, layer)
        centres = self._centres(layer)
        region = self.old.nodes[layer.index].region
        how = region, tuple(self._gains(layer)), tuple((centre.shape, centre.tobytes()) for centre in centres)
        x = self.shared((origin, how), partial(self._cast, layer, origin, centres))
        for view in reversed(views):
            x = self.shared((view, how), partial(self.copy, view, [x]))
        return x

    def _centres(self, layer: FloatLayer) -> list[AnyArray]:
        """By pass, what is taken from the origin of its activations once that has its gain. It is empty for none."""
        if not layer.is_centred:
            return []
        channels = channels_at_origin(self.old.nodes, layer)
        passes = self._passes[layer.index]
        return [measured.centre[channels] * measured.gain for measured in passes if measured.centre is not None]

    def _cast(self, layer: FloatLayer, origin: int, centres: list[AnyArray]) -> Value:
        x = self.values[origin]
        if layer.index not in self._given_gain:
            gains = [np.array(gain, x.dtype) for gain in self._gains(layer)]
            x = multiply(x, self.declare_arrays("gain", layer.loops, gains))
        if centres:
            x = subtract(x, self.declare_arrays("centre", layer.loops, [centre.astype(x.dtype) for centre in centres]))
        return converted(x, scales.FLOAT8)

    def _stored_weights(self, layer: FloatLayer) -> Value:
        by_pass = [self._declare_weights(layer, weights) for weights in self._weights[layer.index]]
        return self.of_present_pass(layer.loops, by_pass)

    def _declare_weights(self, layer: FloatLayer, weights: QuantizedWeights) -> Value:
        """Layers and passes that have the same weights share one parameter."""
        first, *_ = weights.recipe.named(PARAMETER) or layer.parameters
        declaration = weights.declaration(f"{first} ({self._scheme.weights})")
        key = weights.recipe.text(), weights.packing, weights.in_float8
        return self.shared(key, partial(self.declare, declaration, weights))
