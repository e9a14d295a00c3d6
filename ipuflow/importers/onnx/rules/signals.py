"""Fourier transforms. A last axis holds the real and imaginary parts, or the real part alone."""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Numbers, Rules, Site, integers, require_axis, require_indexable
from ipuflow.ops.arrays.fourier import fourier_transform, real_signal

RULES = Rules()


@RULES.define("DFT", known=[1, 2], in_float32=True)
def _transform(
    site: Site,
    x: Tensor,
    length: AnyArray | None = None,
    axis: Numbers | int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    usual_axis = -2 if site.opset >= 20 else 1
    along = usual_axis if axis is None else int(np.ravel(axis)[0])
    require_axis(x.shape, along)
    require(along % x.ndim < x.ndim - 1 and x.shape[-1] <= 2, "its last axis must hold the parts of each number")
    signal = ops.moveaxis(x, along, -2)
    count = site.shape[along]
    if inverse and onesided:
        return ops.moveaxis(real_signal(signal, count), -2, along)
    size = signal.shape[-2] if length is None else integers(length)[0]
    return ops.moveaxis(fourier_transform(signal, size, count, bool(inverse)), -2, along)


@RULES.define("STFT", known=[1, 3], in_float32=True)
def _short_time_transform(
    site: Site,
    x: Tensor,
    step: AnyArray,
    window: Tensor | None = None,
    length: AnyArray | None = None,
    onesided: int = 1,
) -> Tensor:
    require(window is not None or length is not None, "it needs a window or a frame_length")
    size = integers(length)[0] if window is None else len(window)
    _, count, bins, _ = site.shape
    require_indexable(count * size)
    places = np.add.outer(np.arange(count) * integers(step)[0], np.arange(size))
    frames = ops.take(x.reshape(*x.shape[:2], -1), places, 1)
    return fourier_transform(frames if window is None else frames * window[:, None], size, bins)
