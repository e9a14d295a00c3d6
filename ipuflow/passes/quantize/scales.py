"""The scales of a product in FP8.

    result = 2**exponent * (float8((x - centre) * gain) @ float8(weights / step)) * factor + bias

The gain is one power of two for all of x, and each channel of x may have a centre. Each row of weights has a step, and
a factor that undoes the step, the gain and the exponent. All are in parameters but the exponent, which is part of the
code, and so follows from the shapes alone.
"""

import functools
import math

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.target.dtypes import FLOAT8_FORMATS, cast_array, numpy_dtype

FLOAT8 = "float8_e4m3fnuz"

_LARGEST = FLOAT8_FORMATS[FLOAT8].largest
_HEADROOM = 4  # so many times the calibration's largest activation still fit
_MOST_GAIN_BITS = {"float16": 14, "float32": 100}  # of the exponent of a gain
_STEP_BITS = 11  # as many as FP16 has, so that a factor is exact


def exponent_for(inner: int) -> int:
    """No sum of so many products of FP8 values overflows FP16 once it has been multiplied by 2**exponent."""
    return -math.ceil(math.log2(inner))


def gain_for(peak: float, dtype: str) -> float:
    """The gain of activations of `dtype`, whose largest magnitude in the calibration was `peak`."""
    most = _MOST_GAIN_BITS[dtype]
    return float(2.0 ** min(most, max(-most, math.floor(math.log2(_LARGEST / _HEADROOM / peak)))))


def row_peaks(rows: AnyArray) -> AnyArray:
    """The largest magnitude along the last axis, or NaN. NumPy is slow with halves, and their bits sort alike."""
    if rows.dtype == np.float16:
        return np.asarray((rows.view(np.uint16) & 0x7FFF).max(axis=-1).view(np.float16), np.float32)
    return np.asarray(np.abs(rows).max(axis=-1), np.float32)


def steps_for(peaks: AnyArray) -> AnyArray:
    """The steps of rows of weights with these largest magnitudes. They are rounded up, so that no weight saturates."""
    fractions, exponents = np.frexp(peaks.astype(np.float64) / _LARGEST)
    return np.asarray(np.ldexp(np.ceil(fractions * 2**_STEP_BITS), exponents - _STEP_BITS))


def factors_for(peaks: AnyArray, gain: float, inner: int, dtype: str) -> AnyArray:
    with np.errstate(over="ignore"):
        return np.asarray(steps_for(peaks) / gain / 2.0 ** exponent_for(inner), dtype)


def in_steps(rows: AnyArray) -> AnyArray:
    """Rows of weights in FP32, each divided by its step, so that it just fills FP8's range."""
    steps = steps_for(row_peaks(rows))
    scaled = rows.astype(np.float32, order="C")
    scaled /= np.where(steps == 0, 1, steps).astype(np.float32)[:, None]
    return scaled


def narrowed(rows: AnyArray) -> AnyArray:
    """From contiguous FP32 within FP8's range, to FP8."""
    return _nearest_codes()[rows.view(np.uint16)[:, 1::2]].view(numpy_dtype(FLOAT8))


def widened(codes: AnyArray) -> AnyArray:
    """From FP8 to FP32. A table is several times as quick as ml_dtypes."""
    return np.arange(256, dtype=np.uint8).view(codes.dtype).astype(np.float32)[codes.view(np.uint8)]


def rounded(values: AnyArray) -> AnyArray:
    """In FP32, what the chip's cast to FP8 makes of some values."""
    return widened(cast_array(values, FLOAT8))


@functools.cache
def _nearest_codes() -> AnyArray:
    """The FP8 code for each high half of an FP32 value. The low half matters only to ties, which go away from 0."""
    middles = (np.arange(1 << 16, dtype=np.uint32) << 16 | 1 << 15).view(np.float32)
    with np.errstate(invalid="ignore"):
        return middles.astype(numpy_dtype(FLOAT8)).view(np.uint8)
