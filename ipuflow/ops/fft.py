"""The fast Fourier transform, in float32.

A complex tensor has a last axis of 2, for the real and imaginary parts. The transform is along the axis before that,
and any others are a batch.
"""

import itertools

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.library import FFT, Fourier, is_fft_length
from ipuflow.ops.operands import emit, widened
from ipuflow.ops.operator import operator

__all__ = ["fft", "ifft"]


@operator(("float32",))
def fft(x: V) -> V:
    """The discrete Fourier transform of x, of shape (..., length, 2), as `numpy.fft.fft` defines it.

    The length must be a product of twos, threes and fives.
    """
    return emit(FFT, [_checked_signal("fft", x)], Fourier())


@operator(("float32",))
def ifft(x: V) -> V:
    """The inverse of `fft`, which includes dividing by the length, as in `numpy.fft.ifft`."""
    return emit(FFT, [_checked_signal("ifft", x)], Fourier(inverse=True))


def _checked_signal(name: str, x: V) -> V:
    x = widened(name, x)
    if x.ndim < 2 or x.shape[-1] != 2:
        raise graph_error(
            f"{name} needs shape (..., length, 2), with the real and imaginary parts along the last axis, "
            f"not {x.shape}; make that of a real signal with ipu.ops.stack([x, 0 * x], -1)"
        )
    length = x.shape[-2]
    if not is_fft_length(length):
        shorter = next(filter(is_fft_length, range(length, 0, -1)))
        longer = next(filter(is_fft_length, itertools.count(length)))
        raise graph_error(
            f"{name} needs a length that is a product of twos, threes and fives, not {length}; "
            f"the nearest are {shorter} and {longer}, so cut the signal, or pad it with ipu.ops.pad"
        )
    return x
