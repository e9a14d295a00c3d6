"""Measuring the error that quantising would give each layer, and deciding whether it can bear that."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.ir.nodes import Computation
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.calibration import Activations, Observations
from ipuflow.passes.quantize.layers import FloatLayer, Scheme, passes_of
from ipuflow.passes.quantize.weights import QuantizedWeights, weights_of

# An ordinary layer has about 0.04 in FP8, 0.005 in int8 and 0.09 in int4. Each limit is far from that, so that new
# values seldom change a decision, which would compile again.
_LARGEST_ERRORS = {"float8": 0.1, "int8": 0.05, "int4": 0.25}

_MOST_COLUMNS = 128  # that are tried
_LARGEST_HALF = float(np.finfo(np.float16).max)


class PassMeasurement(NamedTuple):
    """Of a layer in one pass of its loops."""

    error: float
    gain: float = 1.0  # of its activations, if it multiplies in FP8
    result_peak: float = 0.0
    peaks: AnyArray | None = None  # of each row of its weights
    # If it has a bias and the calibration reaches it: each channel's mean, and what is taken from it before a cast.
    mean: AnyArray | None = None
    centre: AnyArray | None = None


class Measurement(NamedTuple):
    error: float  # the largest of any pass
    obstacle: str
    passes: list[PassMeasurement]


class _UnfitError(Exception):
    """A layer cannot be quantised, for the reason given."""


def measure(
    computation: Computation, layer: FloatLayer, scheme: Scheme, parameters: Mapping[str, AnyArray], seen: Observations
) -> Measurement:
    passes = []
    try:
        for turns in passes_of(computation, layer):
            given = seen.get((layer.index, turns))
            if layer.weights is None:
                passes.append(_measure_attention(computation, layer, given))
            else:
                weights = weights_of(computation, layer, turns, scheme)
                passes.append(_measure_weights(computation, layer, weights, weights.rows(parameters), given))
    except _UnfitError as reason:
        return Measurement(np.nan, str(reason), [])
    error = float(np.max([measured.error for measured in passes]))
    formats = [] if layer.weights is None else [scheme.weights]
    if scheme.multiplies_float8(computation.nodes[layer.index]):
        formats.append("float8")
    limit = max(_LARGEST_ERRORS[name] for name in formats)
    return Measurement(error, "" if error <= limit else f"its error would be over {limit}", passes)


def _measure_weights(
    computation: Computation, layer: FloatLayer, weights: QuantizedWeights, rows: AnyArray, given: Activations | None
) -> PassMeasurement:
    """With no activations known but zeros, the error is that of the weights themselves."""
    peaks = scales.row_peaks(rows)
    if not (peaks <= _LARGEST_HALF).all():
        raise _UnfitError("a weight is NaN, or beyond FP16")
    mean = given.mean() if given and layer.bias is not None else None
    gain = 1.0
    steps = np.ones(len(rows))
    if weights.in_float8:
        gain = _gain(computation, layer, given, mean if layer.is_centred else None)
        factors = scales.factors_for(peaks, gain, layer.inner, computation.nodes[layer.index].dtype)
        if not np.isfinite(factors).all():
            raise _UnfitError("its scales would be beyond FP16")
        steps = factors.astype(float) * gain * 2.0 ** scales.exponent_for(layer.inner)  # as a tiny factor rounds them
    elif given and not given.peak <= _LARGEST_HALF:
        raise _UnfitError("the calibration gives it NaN, or values beyond FP16")

    stride = ceil_div(len(rows), _MOST_COLUMNS)
    tried = rows[::stride].astype(np.float32)
    rounded = weights.decode(weights.encode(tried), steps[::stride])
    if given is None or given.peak == 0:
        return PassMeasurement(_relative_error(rounded, tried))
    centre = None
    if mean is not None:
        # FP8 holds a centre exactly, and so also what becomes of the many zeros that a ReLU gives.
        centre = scales.rounded(mean * gain) / gain if layer.is_centred else np.zeros_like(mean)
    measured = PassMeasurement(np.nan, gain, given.result_peak, peaks, mean, centre)
    return measured._replace(error=_error_on(np.stack(given.rows), weights, tried, rounded, measured))


def _error_on(
    sample: AnyArray, weights: QuantizedWeights, exact: AnyArray, rounded: AnyArray, measured: PassMeasurement
) -> float:
    """The error that a sample of rows of activations gets from some rows of weights, `exact` and `rounded`."""

    def in_weights_order(x: AnyArray) -> AnyArray:
        return (np.moveaxis(x, 1, -1) if weights.packing else x).reshape(len(x), -1)

    def as_a_row(channels: AnyArray | None) -> AnyArray:
        row = np.zeros_like(sample[:1])
        if channels is not None:
            np.moveaxis(row, 1, -1)[...] = channels
        return in_weights_order(row)

    x = in_weights_order(sample)
    mean = as_a_row(measured.mean)
    centre = as_a_row(measured.centre)
    gain = measured.gain
    operand = scales.rounded((x - centre) * gain) / gain if weights.in_float8 else x.astype(np.float16)
    correction = mean @ exact.T - (mean - centre) @ rounded.T
    return _relative_error(operand @ rounded.T + correction, x @ exact.T)


def _gain(
    computation: Computation, layer: FloatLayer, given: Activations | None, centre: AnyArray | None = None
) -> float:
    if given is None:
        raise _UnfitError("the calibration does not reach it")
    if given.peak == 0:
        raise _UnfitError("the calibration gives it only zeros")
    if not np.isfinite(given.peak):
        raise _UnfitError("the calibration gives it NaN or an infinity")
    assert layer.activations is not None
    nodes = computation.nodes
    peak = given.peak if centre is None else given.peak + float(np.abs(centre).max())
    return scales.gain_for(peak, nodes[nodes[layer.index].inputs[layer.activations]].dtype)


def _measure_attention(computation: Computation, layer: FloatLayer, given: Activations | None) -> PassMeasurement:
    """Its scores become FP16, and its weights and values FP8. A mask is left out, as it only hides some of them."""
    node = computation.nodes[layer.index]
    gain = _gain(computation, layer, given)
    assert given

    def exponentials(scores: AnyArray) -> AnyArray:
        return np.asarray(np.exp(node.options.scale * (scores - scores.max(axis=1, keepdims=True))))

    actual = []
    exact = []
    for scores, values in given.heads:
        weights = exponentials(scores)
        exact.append(weights @ values / weights.sum(axis=1, keepdims=True))
        weights = exponentials(scores.astype(np.float16).astype(np.float32))
        mixed = scales.rounded(weights) @ scales.rounded(values * gain) / gain
        actual.append(mixed / weights.sum(axis=1, keepdims=True))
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
