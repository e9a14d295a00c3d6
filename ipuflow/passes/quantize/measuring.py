"""Measuring the error that quantising would give each layer, and deciding whether it can bear that."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.passes.quantize import scales
from ipuflow.passes.quantize.calibration import Activations, Observations
from ipuflow.passes.quantize.layers import VALUES, WEIGHTS, Layer, Scheme, passes_of, recipe
from ipuflow.target import packing
from ipuflow.target.dtypes import cast_array

# An ordinary layer has about 0.04 in FP8, 0.005 in int8 and 0.09 in int4. Each limit is far from that, so that new
# values seldom change a decision, which would compile again.
LARGEST_ERRORS = {"float8": 0.1, "int8": 0.05, "int4": 0.25}

_MOST_COLUMNS = 128  # that are tried
_LARGEST_HALF = float(np.finfo(np.float16).max)


class Measurement(NamedTuple):
    """Of one layer. The lists have an entry for each pass of its loops, if it is to multiply in FP8."""

    error: float  # the largest of any pass
    obstacle: str
    gains: list[float]
    peaks: list[AnyArray]  # of each row of its weights


class _UnfitError(Exception):
    """A layer cannot be quantised, for the reason given."""


def weights_from(weights_recipe: Computation, parameters: Mapping[str, AnyArray]) -> AnyArray:
    weights = evaluate(weights_recipe, parameters)[WEIGHTS].array
    assert weights is not None
    return weights


def measure(
    computation: Computation, layer: Layer, scheme: Scheme, parameters: Mapping[str, AnyArray], seen: Observations
) -> Measurement:
    node = computation.nodes[layer.index]
    errors = []
    gains = []
    peaks = []
    try:
        for turns in passes_of(computation, layer):
            given = seen.get((layer.index, turns))
            if scheme.multiplies_float8(node):
                gains.append(_gain(computation, layer, given))
            if layer.weights is None:
                assert given
                errors.append(_attention_error(node, given, gains[-1]))
                continue
            rows = weights_from(recipe(computation, layer, turns, scheme), parameters).reshape(-1, layer.inner)
            row_peaks = scales.row_peaks(rows)
            if not (row_peaks <= _LARGEST_HALF).all():
                raise _UnfitError("a weight is NaN, or beyond FP16")
            tried = rows[:: -(-len(rows) // _MOST_COLUMNS)].astype(np.float32)
            if scheme.multiplies_float8(node):
                assert given
                if not np.isfinite(scales.factors_for(row_peaks, gains[-1], layer.inner, node.dtype)).all():
                    raise _UnfitError("its scales would be beyond FP16")
                peaks.append(row_peaks)
                errors.append(_float8_error(node, given, tried, gains[-1]))
            else:
                errors.append(_packed_error(node, given, tried, scheme))
    except _UnfitError as reason:
        return Measurement(np.nan, str(reason), [], [])
    error = float(np.max(errors))
    limit = LARGEST_ERRORS["float8" if layer.weights is None else scheme.weights]
    return Measurement(error, "" if error <= limit else f"its error would be over {limit}", gains, peaks)


def _gain(computation: Computation, layer: Layer, given: Activations | None) -> float:
    if given is None:
        raise _UnfitError("the calibration does not reach it")
    if not np.isfinite(given.peak):
        raise _UnfitError("the calibration gives it NaN or an infinity")
    assert layer.activations is not None
    x = computation.nodes[computation.nodes[layer.index].inputs[layer.activations]]
    if layer.activations == VALUES:
        return scales.gain_for(given.peak, x.dtype, scales.values_headroom(keys=x.shape[-2]))
    return scales.gain_for(given.peak, x.dtype)


def _as_float8(values: AnyArray) -> AnyArray:
    return cast_array(values, scales.FLOAT8).astype(np.float32)


def _float8_error(node: Node, given: Activations, weights: AnyArray, gain: float) -> float:
    inner = weights.shape[1]
    x = np.stack(given.rows).reshape(-1, inner)
    sums = _as_float8(x * gain) @ scales.weight_codes(weights).astype(np.float32).T * 2.0 ** scales.exponent_for(inner)
    factors = scales.factors_for(scales.row_peaks(weights), gain, inner, node.dtype)
    return _relative_error(sums.astype(np.float16).astype(np.float32) * factors, x @ weights.T)


def _attention_error(node: Node, given: Activations, gain: float) -> float:
    """Its scores become FP16, and its weights and values FP8. A mask is left out, as it only hides some of them."""

    def weights_of(scores: AnyArray) -> AnyArray:
        return np.asarray(np.exp(node.options.scale * (scores - scores.max(axis=1, keepdims=True))))

    actual = []
    exact = []
    for scores, values in given.heads:
        weights = weights_of(scores)
        exact.append(weights @ values / weights.sum(axis=1, keepdims=True))
        weights = weights_of(scores.astype(np.float16).astype(np.float32))
        actual.append(_as_float8(weights) @ _as_float8(values * gain) / gain / weights.sum(axis=1, keepdims=True))
    return _relative_error(np.concatenate(actual), np.concatenate(exact))


def _packed_error(node: Node, given: Activations | None, weights: AnyArray, scheme: Scheme) -> float:
    """That of the weights themselves, if no activations are known."""
    how = packing.Packing(scheme.weights, *weights.shape, scheme.group)
    rounded = packing.unpack(packing.quantize(weights, how), how)
    if given is None:
        return _relative_error(rounded, weights)
    if not given.peak <= _LARGEST_HALF:
        raise _UnfitError("the calibration gives it NaN, or values beyond FP16")
    x = np.stack(given.rows)
    if node.primitive is CONV2D:
        x = np.moveaxis(x, 1, -1).reshape(len(x), -1)
    return _relative_error(x.astype(np.float16) @ rounded.T, x @ weights.T)


def _relative_error(actual: AnyArray, exact: AnyArray) -> float:
    """The root mean square of each row's error over its norm, so that one huge row hides no harm to the others.

    A row that is smaller than the median counts as that large.
    """
    norms = np.linalg.norm(exact.astype(np.float64), axis=1)
    if not norms.any():
        return 0.0
    errors = np.linalg.norm(actual - exact.astype(np.float64), axis=1)
    return float(np.sqrt(np.mean((errors / np.maximum(norms, np.median(norms[norms > 0]))) ** 2)))
