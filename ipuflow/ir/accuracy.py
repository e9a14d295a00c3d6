"""Rules for how far the chip's result may lie from the exact one, before it is rounded to its dtype.

A primitive with no rule must be rounded correctly. A rule computes its primitive with errors of the largest size that
the kernel may make. It says nothing about errors that its operands already have: `compare` finds what becomes of those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.noise import Noise, smallest_number, unit_roundoff
from ipuflow.target.dtypes import widened_dtype
from ipuflow.target.packing import unpack

_SINGLE = unit_roundoff("float32")
_HALF = unit_roundoff("float16")
# Units in the last place, besides the last rounding, that docs/reference/kernels.md promises for built-in functions.
_FUNCTION_ULPS = {"float16": 1.0, "float32": 6.0}
# The matrix unit adds this many products of halves between one rounding of its partial sum and the next.
_PRODUCTS_PER_ROUNDING = {"float32": 4, "float16": 16}
# The largest errors of attention's FP8 weights: in proportion to each, and to the greatest.
_FLOAT8_WEIGHT_ERROR, _FLOAT8_WEIGHT_UNDERFLOW = 2.0**-4, 2.0**-18
# A user's kernel may be off by this many roundings, and by more if it adds up many terms.
_KERNEL_ROUNDINGS = {"float16": 2, "float32": 64}


class Application(NamedTuple):
    """A primitive, and what it is applied to."""

    exact: Callable[..., Any]  # its reference, as a function of the operands alone
    options: Any
    dtype: str  # of the first operand
    operands: Sequence[AnyArray]


Accuracy: TypeAlias = Callable[[Application, Noise], Any]


def approximation(call: Application, noise: Noise) -> AnyArray:
    """For functions such as exp. One that underflows on the way gives 0 a little early."""
    ulps = _FUNCTION_ULPS[call.dtype]
    underflow = max(ulps * smallest_number(call.dtype), 128 * smallest_number("float32"))
    return noise(call.exact(*call.operands), ulps * 2 * unit_roundoff(call.dtype), underflow)


def gated(call: Application, noise: Noise) -> AnyArray:
    """For x * gate(x). The gate's argument is computed in FP32, and its tail magnifies those roundings."""
    (x,) = call.operands
    if call.dtype == "float32":
        x = noise(x, 2 * _SINGLE)
    return approximation(call._replace(operands=[x]), noise)


def coarse(call: Application, noise: Noise) -> AnyArray:
    """For x * gate(x) in FP16 throughout. The gate's error is absolute, so the result's is in proportion to x."""
    (x,) = call.operands
    error = noise(x, _HALF, smallest_number("float16")) - x
    return np.asarray(call.exact(x) + np.where(np.isfinite(x), error, 0))


def remainder(call: Application, noise: Noise) -> AnyArray:
    """It is exact, unless the divisor is so small that what is left of it counts as zero."""
    result = np.asarray(call.exact(*call.operands))
    _, divisor = call.operands
    is_tiny = (divisor != 0) & (np.abs(divisor) < smallest_number("float32") / _SINGLE)
    return noise(result, is_tiny) if is_tiny.any() else result


def quotient(call: Application, noise: Noise) -> AnyArray:
    """For floor division, which is exact until FP32 can no longer tell neighbouring quotients apart."""
    result = np.asarray(call.exact(*call.operands))
    is_large = np.abs(result) > 2**21
    return noise(result, np.where(is_large, 4 * _SINGLE, 0)) if is_large.any() else result


def sum_error(additions: float, dtype: str = "float32") -> float:
    """By how much each term of a sum may seem to be off, if it goes through that many roundings in any order.

    It is half of what equal terms can reach, since `compare` allows twice what a trial finds. With FP16 that would
    hide real faults, so this is what errors of either sign reach, and `with_bias` adds the rest.
    """
    if dtype == "float16":
        return _HALF * math.sqrt(additions)
    return _SINGLE * (1 + additions / 4)


def blocked_additions(terms: int) -> float:
    """The most that one term goes through in a reduction, which adds in blocks and then adds up the blocks."""
    return min(terms, 1024 + 2 * math.sqrt(terms))


def summed(call: Application, noise: Noise, additions: float, dtype: str = "float32") -> AnyArray:
    """With errors in the terms, which show where those cancel, and in the total, which show where they do not."""
    error = sum_error(additions, dtype)
    operands = [noise(x, error) if x.dtype.kind == "f" else x for x in call.operands]
    spread = math.sqrt(additions)
    return noise(call.exact(*operands), spread * unit_roundoff(dtype), spread * smallest_number(dtype))


def with_bias(result: AnyArray, magnitudes: AnyArray, additions: float, noise: Noise) -> AnyArray:
    """FP16 sums of terms of one sign can round the same way each time. `magnitudes` is the sum of their sizes."""
    agreement = np.abs(result) / np.maximum(magnitudes, smallest_number("float32"))
    return noise(result, _HALF * additions / 4 * np.minimum(agreement, 1))


def _are_small_whole_numbers(factors: Sequence[AnyArray], terms: int, dtype: str) -> bool:
    """Whether any sum of `terms` products of these is exact."""
    if any(x.flat[0] % 1 or x.flat[-1] % 1 for x in factors):  # which is quick, and settles most
        return False
    largest = terms * math.prod(float(np.abs(x).max()) for x in factors)
    return largest <= 1 / unit_roundoff(dtype) and all((x == np.rint(x)).all() for x in factors)


def _total(call: Application, noise: Noise, terms: int, additions: float) -> Any:
    floats = [x for x in call.operands if x.dtype.kind == "f"]
    if terms <= 2 or all(_are_small_whole_numbers([x], terms, "float32") for x in floats):
        return call.exact(*call.operands)
    return summed(call, noise, additions)


def reduction(call: Application, noise: Noise) -> Any:
    terms = math.prod(call.operands[0].shape[axis] for axis in call.options.axes)
    return _total(call, noise, terms, blocked_additions(terms))


def running_sum(call: Application, noise: Noise) -> Any:
    terms = call.operands[0].shape[call.options.axis]
    return _total(call, noise, terms, terms)


def _most_updates(call: Application) -> int:
    """Of one position, which has one negative index and one other. The indices are the last operand but one."""
    _, counts = np.unique(call.operands[-2], return_counts=True)
    return int(np.sort(counts)[-2:].sum())


def scattered_sum(call: Application, noise: Noise) -> Any:
    terms = 1 + _most_updates(call)
    return _total(call, noise, terms, terms)


def scattered_product(call: Application, noise: Noise) -> Any:
    return noise(call.exact(*call.operands), _most_updates(call) * _SINGLE)


def product_additions(terms: int, dtype: str, partials: str) -> float:
    """The roundings that one term of a product's sum may go through."""
    return terms + 1 if dtype == "float32" else math.ceil(terms / _PRODUCTS_PER_ROUNDING[partials]) + 3


def _product(call: Application, noise: Noise, terms: int) -> Any:
    partials = call.options.partials
    if not getattr(call.options, "exponent", 0) and _are_small_whole_numbers(call.operands, terms, partials):
        return call.exact(*call.operands)
    additions = product_additions(terms, call.dtype, partials)
    result = summed(call, noise, additions, partials)
    if partials == "float16":
        result = with_bias(result, call.exact(*map(np.abs, call.operands)), additions, noise)
    return result


def matmul(call: Application, noise: Noise) -> Any:
    a, b = call.operands
    left, _ = call.options.oriented(a.shape, b.shape)
    return _product(call, noise, left[-1])


def packed_matmul(call: Application, noise: Noise) -> Any:
    """The weights may be rounded to FP16 first. Or the codes are summed, and the zero point is taken off afterwards."""
    x, packed = call.operands
    weights = unpack(packed, call.options.packing).astype(x.dtype)
    rounded = noise(weights, _HALF, smallest_number("float16") / 2)
    result = _product(call._replace(exact=np.inner, operands=[x, rounded]), noise, x.shape[-1])
    offsets = np.outer(np.abs(x).sum(axis=1), np.abs(weights).max(axis=1))
    return result + (noise(offsets, 4 * _SINGLE) - offsets)


def conv2d(call: Application, noise: Noise) -> Any:
    """The matrix unit takes a tap at a time, and rounds as often if its last line of channels is not full."""
    _, weight = call.operands
    _, channels, *taps = weight.shape
    per_rounding = 1 if call.dtype == "float32" else _PRODUCTS_PER_ROUNDING[call.options.partials]
    return _product(call, noise, math.prod(taps) * per_rounding * math.ceil(channels / per_rounding))


def attention(call: Application, noise: Noise) -> AnyArray:
    """Two products, between which the weights are rounded to the dtype of v."""
    call = call._replace(dtype=widened_dtype(call.dtype))
    q, k, v, *mask = call.operands
    partials = call.options.partials
    unit = unit_roundoff(partials)
    scoring = product_additions(q.shape[-1], call.dtype, partials)
    mixing = product_additions(k.shape[-2], call.dtype, partials)

    def score(queries: AnyArray, keys: AnyArray) -> AnyArray:
        return summed(Application(np.matmul, None, call.dtype, [queries, keys]), noise, scoring, partials)

    def weigh(shifted: AnyArray) -> AnyArray:
        """Taking away the greatest score rounds, and so does scaling. Exp magnifies both by what is left."""
        error = 4 * unit_roundoff(call.dtype) + _FUNCTION_ULPS["float32"] * _SINGLE - 2 * unit * shifted
        return noise(np.exp(shifted), error, smallest_number(call.dtype) / 2)

    def attend(values: AnyArray) -> Any:
        return call.exact(q, k, values, *mask, score=score, weigh=weigh)

    if call.options.has_float8_weights:  # their total is taken before they are rounded, so it makes up for no error
        v = noise(v, _FLOAT8_WEIGHT_ERROR + k.shape[-2] * _FLOAT8_WEIGHT_UNDERFLOW)
    result = summed(call._replace(exact=attend, operands=[v]), noise, mixing, partials)
    if partials == "float16":
        return with_bias(result, np.abs(v).mean(-2, keepdims=True), mixing, noise)
    return noise(result, sum_error(k.shape[-2]))  # of the weights' total


def _normaliser_error(call: Application) -> float:
    """Of the sum of a softmax's exponentials."""
    terms = call.operands[0].shape[call.options.axis]
    return 2 * _FUNCTION_ULPS["float32"] * _SINGLE + sum_error(blocked_additions(terms))


def softmax(call: Application, noise: Noise) -> AnyArray:
    """Taking away the greatest element rounds, and exp magnifies that by the size of the difference."""
    (x,) = call.operands
    distance = np.minimum(x.max(call.options.axis, keepdims=True) - x, 128)
    return noise(call.exact(x), 2 * _normaliser_error(call) + _SINGLE * distance, smallest_number("float32"))


def log_softmax(call: Application, noise: Noise) -> AnyArray:
    result = noise(call.exact(*call.operands), 2 * _FUNCTION_ULPS["float32"] * _SINGLE)
    return np.asarray(result + np.log(noise(np.ones_like(result), _normaliser_error(call))))


def norm(call: Application, noise: Noise) -> AnyArray:
    terms = math.prod(call.operands[0].shape[axis] for axis in call.options.axes)
    error = sum_error(blocked_additions(terms)) + _FUNCTION_ULPS["float32"] * _SINGLE
    return noise(call.exact(*(noise(x, error) for x in call.operands)), error)


def users_kernel(call: Application, noise: Noise, terms: int) -> list[AnyArray]:
    """Its arithmetic is not known, so it is taken to be a few functions and a sum of `terms`, all in `call.dtype`."""
    error = _KERNEL_ROUNDINGS[call.dtype] * unit_roundoff(call.dtype)
    if terms > 1:
        error += sum_error(terms, call.dtype)
    results = call.exact(*(noise(x, error) if x.dtype.kind == "f" else x for x in call.operands))
    # Numbers of the kernel's own may cancel too, and leave an error in proportion to its usual results.
    return [noise(y, error, error * _usual_size(y)) if y.dtype.kind == "f" else y for y in results]


def _usual_size(values: AnyArray) -> float:
    """About the median magnitude, but not raised by masks of -1e9 unless nearly all the values are such."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 0.0
    small, median = np.quantile(sizes, [0.05, 0.5], method="lower")
    return float(min(16 * small, median))
