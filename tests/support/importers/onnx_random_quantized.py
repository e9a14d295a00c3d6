"""More makers for `onnx_random_nodes`: of nodes that quantise, and of products of integers."""

import numpy as np


def _integers(draw, dtype, shape=()):
    """From all of a type's range, or all at one end of it, which makes the largest sums."""
    limits = np.iinfo(dtype)
    least = draw.one(limits.min, limits.min, limits.max - 3)
    return np.asarray(draw.rng.integers(least, limits.max, shape, endpoint=True), dtype)


def _scales(draw, shape=(), size=0.1):
    return np.asarray(size * draw.one(0.625, draw.rng.uniform(0.5, 1.5, shape)) * np.ones(shape), np.float32)


def _shape_of_scales(draw, shape):
    """For the whole tensor, along an axis, or for blocks along one."""
    axis = draw.axis(len(shape))
    kind = draw.one("tensor", *["axis"] * (draw.opset >= 13), *["blocks"] * (draw.opset >= 21))
    if kind == "tensor":
        return []
    draw.give(axis=axis)
    if kind == "axis":
        return [shape[axis]]
    draw.give(block_size=3)
    return [-(-size // 3) if at == axis % len(shape) else size for at, size in enumerate(shape)]


def _steps_dtype(draw):
    return draw.one("int8", "uint8", *(["int16", "uint16"] if draw.opset >= 21 else []))


def _quantize(draw):
    shape = [size + 3 for size in draw.shape(1)]
    draw.add(shape, "float32")
    scales = _shape_of_scales(draw, shape)
    draw.inputs += [_scales(draw, scales), draw.maybe(*[_integers(draw, _steps_dtype(draw), scales)] * 3)]


def _dequantize(draw):
    shape = [size + 3 for size in draw.shape(1)]
    dtype = _steps_dtype(draw)
    scales = _shape_of_scales(draw, shape)
    draw.inputs += [_integers(draw, dtype, shape), _scales(draw, scales), draw.maybe(_integers(draw, dtype, scales))]


def _quantize_dynamically(draw):
    x = draw.values(draw.shape(1), "float32")
    draw.inputs.append(draw.one(x, x, np.abs(x), x * 0))
    draw.results = 3


def _factor_dtypes(draw):
    """For uint8 times int8, ONNX Runtime's sums saturate on some processors."""
    dtype = draw.one("uint8", "int8")
    return dtype, dtype


def _matrices(draw):
    inner = draw.one(1, 7, 300, 1100)
    batch = draw.shape(0, 2)
    left = draw.one([*batch, 3, inner], [*batch, 3, inner], [inner])
    right = [*draw.smaller(batch), inner, 5]
    return [_integers(draw, dtype, shape) for dtype, shape in zip(_factor_dtypes(draw), (left, right), strict=True)]


def _matmul_integer(draw):
    a, b = _matrices(draw)
    columns = draw.one([], [5]) if b.ndim == 2 else []
    draw.inputs += [a, b, draw.maybe(_integers(draw, a.dtype)), draw.maybe(_integers(draw, b.dtype, columns))]


def _quantized_operands(draw, x, weight, columns):
    terms = x.shape[-1] if weight.ndim == 2 else weight.size // len(weight)
    draw.inputs += [x, _scales(draw), _integers(draw, x.dtype)]
    draw.inputs += [weight, _scales(draw, columns), _integers(draw, weight.dtype, columns)]
    draw.inputs += [_scales(draw, size=terms**0.5), _integers(draw, x.dtype)]


def _matmul_quantized(draw):
    a, b = _matrices(draw)
    _quantized_operands(draw, a, b, draw.one([], [5]) if b.ndim == 2 else [])


def _images_and_filters(draw):
    groups = draw.number(1, 2)
    channels, taps = draw.one((3, [2, 3]), (70, [3, 3]), (300, [1]), (2, [17, 16]))
    draw.give(group=groups, strides=draw.numbers(len(taps), 1, 2), pads=draw.numbers(2 * len(taps), 0, 1))
    shapes = [2, groups * channels, *(size + 2 for size in taps)], [3 * groups, channels, *taps]
    return [_integers(draw, dtype, shape) for dtype, shape in zip(_factor_dtypes(draw), shapes, strict=True)]


def _convolve_integer(draw):
    x, weight = _images_and_filters(draw)
    draw.inputs += [x, weight, draw.maybe(_integers(draw, x.dtype)), draw.maybe(_integers(draw, weight.dtype))]


def _convolve_quantized(draw):
    x, weight = _images_and_filters(draw)
    _quantized_operands(draw, x, weight, [])
    draw.inputs[4] = _scales(draw, draw.one([], [len(weight)]))
    draw.inputs.append(draw.maybe(draw.rng.integers(-9999, 9999, len(weight), np.int32)))


QUANTIZED_MAKERS = {
    _quantize: "QuantizeLinear",
    _dequantize: "DequantizeLinear",
    _quantize_dynamically: "DynamicQuantizeLinear",
    _matmul_integer: "MatMulInteger",
    _matmul_quantized: "QLinearMatMul",
    _convolve_integer: "ConvInteger",
    _convolve_quantized: "QLinearConv",
}
