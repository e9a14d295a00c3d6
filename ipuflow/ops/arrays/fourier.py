"""Discrete Fourier transforms of any length, for importers. Those that suit it go to the fast transform.

A signal is (..., samples, parts), in float32. Its parts are the real and the imaginary one, or the real one alone.
"""

import math

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.library import is_fft_length
from ipuflow.ops.arrays.arranging import split
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.fft import fft, ifft
from ipuflow.ops.movement import pad_axis, reshape, sliced, stack
from ipuflow.ops.products import matmul
from ipuflow.ops.ufuncs import add, cos, divide, equal, multiply, remainder, sin, subtract

_SHORTEST_FAST = 256  # the matrix unit is quicker for fewer samples
_LONGEST = math.isqrt(2**31)  # so that a sample's number times a frequency's fits in int32


def fourier_transform(x: V, size: int, count: int, inverse: bool = False) -> V:
    """The first `count` terms of the transform of `size` samples, to which x is cut or padded with zeros."""
    is_fast = size >= _SHORTEST_FAST and is_fft_length(size)
    if not (is_fast or 1 <= size <= _LONGEST):
        raise graph_error(
            f"a Fourier transform has from 1 to {_LONGEST:,} samples, not {size:,}; "
            "a longer one needs a product of twos, threes and fives"
        )
    x = sliced(x, x.ndim - 2, range(min(size, x.shape[-2])))
    if not is_fast:
        return _by_products(x, size, count, inverse)
    x = pad_axis(pad_axis(x, -2, 0, size - x.shape[-2]), -1, 0, 2 - x.shape[-1])
    return sliced(ifft(x) if inverse else fft(x), x.ndim - 2, range(count))


def _by_products(x: V, size: int, count: int, inverse: bool) -> V:
    """With tables of cosines and sines that the tiles compute."""
    samples = x.shape[-2]
    turns = remainder(multiply(iota(x.builder, samples, -2), iota(x.builder, count)), size)
    angles = multiply(turns, (2 if inverse else -2) * math.pi / size)
    cosines, sines = cos(angles), sin(angles)

    first, *second = (reshape(part, (-1, samples)) for part in split(x, x.shape[-1], -1))
    real, imaginary = matmul(first, cosines), matmul(first, sines)
    if second:
        real = subtract(real, matmul(second[0], sines))
        imaginary = add(imaginary, matmul(second[0], cosines))
    result = reshape(stack([real, imaginary], -1), (*x.shape[:-2], count, 2))
    return divide(result, size) if inverse else result


def real_signal(half_spectrum: V, size: int) -> V:
    """The `size` real samples whose transform begins with these terms. The others mirror them, so they count twice."""
    kept = sliced(half_spectrum, half_spectrum.ndim - 2, range(min(half_spectrum.shape[-2], size // 2 + 1)))
    is_own_mirror = equal(remainder(multiply(iota(kept.builder, kept.shape[-2], -2), 2), size), 0)
    signal = fourier_transform(where(is_own_mirror, kept, add(kept, kept)), size, size, inverse=True)
    return sliced(signal, signal.ndim - 1, range(1))
