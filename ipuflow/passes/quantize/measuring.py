"""Measuring the error that quantising would give each layer, and deciding whether it can bear that."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.calibration import Activations, Observations
from ipuflow.passes.quantize.fixed import computed
from ipuflow.passes.quantize.layers import Layer, Scheme, passes_of, weights_recipe
from ipuflow.target import packing
from ipuflow.target.dtypes import cast_array

# An ordinary layer has about 0.04 in FP8, 0.005 in int8 and 0.09 in int4. Each limit is far from that, so that new
# values seldom change a decision, which would compile again.
LARGEST_ERRORS = {"float8": 0.1, "int8": 0.05, "int4": 0.25}

_MOST_COLUMNS = 128  # that are tried
_LARGEST_HALF = float(np.finfo(np.float16).max)


class PassMeasurement(NamedTuple):
    """Of a layer in one pass of its loops."""

    error: float
    gain: float  # of its activations, if it multiplies in FP8
    result_peak: float
    peaks: AnyArray | None = None  # of each row of its weights
    # The means of the rows of its activations, as they are and as it will get them, if the calibration reaches it.
    means: tuple[AnyArray, AnyArray] | None = None


class Measurement(NamedTuple):
    error: float  # the largest of any pass
    obstacle: str
    passes: list[PassMeasurement]


class _UnfitError(Exception):
    """A layer cannot be quantised, for the reason given."""


def measure(
    computation: Computation, layer: Layer, scheme: Scheme, parameters: Mapping[str, AnyArray], seen: Observations
) -> Measurement:
    passes = []
    try:
        for turns in passes_of(computation, layer):
            given = seen.get((layer.index, turns))
            if layer.weights is None:
                passes.append(_measure_attention(computation, layer, given))
            else:
                rows = computed(weights_recipe(computation, layer, turns, scheme), parameters).reshape(-1, layer.inner)
                passes.append(_measure_weights(computation, layer, scheme, rows, given))
    except _UnfitError as reason:
        return Measurement(np.nan, str(reason), [])
    error = float(np.max([measured.error for measured in passes]))
    limit = LARGEST_ERRORS["float8" if layer.weights is None else scheme.weights]
    return Measurement(error, "" if error <= limit else f"its error would be over {limit}", passes)


def _measure_weights(
    computation: Computation, layer: Layer, scheme: Scheme, rows: AnyArray, given: Activations | None
) -> PassMeasurement:
    """With no activations known, the error is that of the weights themselves."""
    node = computation.nodes[layer.index]
    peaks = scales.row_peaks(rows)
    if not (peaks <= _LARGEST_HALF).all():
        raise _UnfitError("a weight is NaN, or beyond FP16")
    step = ceil_div(len(rows), _MOST_COLUMNS)
    tried = rows[::step].astype(np.float32)
    in_float8 = scheme.multiplies_float8(node)
    gain = _gain(computation, layer, given) if in_float8 else 1.0
    if in_float8:
        factors = scales.factors_for(peaks, gain, layer.inner, node.dtype)
        if not np.isfinite(factors).all():
            raise _UnfitError("its scales would be beyond FP16")
        steps = factors[::step, None].astype(float) * gain * 2.0 ** scales.exponent_for(layer.inner)
        rounded = (scales.widened(scales.weight_codes(tried)) * steps).astype(np.float32)
    else:
        how = packing.Packing(scheme.weights, len(tried), layer.inner, scheme.group)
        rounded = packing.unpack(packing.quantize(tried, how), how)
    if given is None:
        return PassMeasurement(_relative_error(rounded, tried), gain, 0.0)

    if not (in_float8 or given.peak <= _LARGEST_HALF):
        raise _UnfitError("the calibration gives it NaN, or values beyond FP16")
    x = np.stack([*given.means(), *given.rows])
    if node.primitive is CONV2D and not in_float8:
        x = np.moveaxis(x, 1, -1)
    x = x.reshape(len(x), -1)
    mean = x[0].copy()
    rounded_mean = mean - x[1] if in_float8 else mean
    sample = x[2:]
    actual = (_as_float8(sample * gain) / gain if in_float8 else sample.astype(np.float16)) @ rounded.T
    actual += tried @ mean - rounded @ rounded_mean  # which is 0 unless it has a bias to correct
    return PassMeasurement(
        _relative_error(actual, sample @ tried.T), gain, given.result_peak, peaks, (mean, rounded_mean)
    )


def _gain(computation: Computation, layer: Layer, given: Activations | None) -> float:
    if given is None:
        raise _UnfitError("the calibration does not reach it")
    if given.peak == 0:
        raise _UnfitError("the calibration gives it only zeros")
    if not np.isfinite(given.peak):
        raise _UnfitError("the calibration gives it NaN or an infinity")
    assert layer.activations is not None
    return scales.gain_for(
        given.peak, computation.nodes[computation.nodes[layer.index].inputs[layer.activations]].dtype
    )


def _as_float8(values: AnyArray) -> AnyArray:
    return cast_array(values, scales.FLOAT8).astype(np.float32)


def _measure_attention(computation: Computation, layer: Layer, given: Activations | None) -> PassMeasurement:
    """Its scores become FP16, and its weights and values FP8. A mask is left out, as it only hides some of them."""
    node = computation.nodes[layer.index]
    gain = _gain(computation, layer, given)
    assert given

    def weights_of(scores: AnyArray) -> AnyArray:
        return np.asarray(np.exp(node.options.scale * (scores - scores.max(axis=1, keepdims=True))))

    actual = []
    exact = []
    for scores, values in given.heads:
        weights = weights_of(scores)
        exact.append(weights @ values / weights.sum(axis=1, keepdims=True))
        weights = weights_of(scores.astype(np.float16).astype(np.float32))
        actual.append(_as_float8(weights) @ _as_float8(values * gain) / gain / weights.sum(axis=1, keepdims=True))
    return PassMeasurement(_relative_error(np.concatenate(actual), np.concatenate(exact)), gain, given.result_peak)


def _relative_error(actual: AnyArray, exact: AnyArray) -> float:
    """The root mean square of each row's error over its norm, so that one huge row hides no harm to the others.

    A row that is smaller than the median counts as that large.
    """
    norms = np.linalg.norm(exact.astype(np.float64), axis=1)
    if not norms.any():
        return 0.0
    errors = np.linalg.norm(actual - exact.astype(np.float64), axis=1)
    return float(np.sqrt(np.mean((errors / np.maximum(norms, np.median(norms[norms > 0]))) ** 2)))
