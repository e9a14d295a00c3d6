"""Convolution and pooling, on (batch, channels, height, width): a view of windows, then a product or reduction."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ceil_div, ints
from ipuflow.graph.graph import checked_tensor
from ipuflow.graph.mistakes import mistake
from ipuflow.graph.tensor import Tensor
from ipuflow.ops import reductions
from ipuflow.ops.creation import iota
from ipuflow.ops.definition import are_several, converted, operands, operator, shuffled, whole
from ipuflow.ops.elementwise import maximum, minimum
from ipuflow.ops.movement import check_positions, pad, reshape, select, transpose
from ipuflow.ops.products import matmul

Pair: TypeAlias = int | Sequence[int]


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def count(self) -> int:  # type: ignore[override]
        room = self.size + self.before + self.after - self.dilation * (self.taps - 1) - 1
        if not self.ceil_mode:
            return room // self.stride + 1
        return min(ceil_div(room, self.stride) + 1, ceil_div(self.size + self.before, self.stride))

    @property
    def positions(self) -> Ints:
        """By window and tap. Those in the padding are out of range."""
        return ints(
            np.add.outer(np.arange(self.count) * self.stride, np.arange(self.taps) * self.dilation) - self.before
        )


def _pair(op: str, name: str, value: Any, least: int) -> list[int]:
    values = value if are_several(value) else [value, value]
    if len(values) != 2:
        raise mistake(f"{op} needs one number or two as {name}, not {value!r}")
    return [whole(op, name, each, least) for each in values]


def _slides(op: str, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> list[_Slide]:
    if x.ndim not in (3, 4):
        raise mistake(f"{op} needs (batch, channels, height, width), or no batch axis, not shape {x.shape}")
    taps, dilations = _pair(op, "kernel_size", kernel, 1), _pair(op, "dilation", dilation, 1)
    strides = _pair(op, "stride", kernel if stride is None else stride, 1)
    padding = list(padding) if are_several(padding) else padding
    if padding == "same":
        if strides != [1, 1]:
            raise mistake(f'{op} takes padding="same" only with stride 1; give the padding as numbers')
        widths = [
            (each * (count - 1) // 2, ceil_div(each * (count - 1), 2))
            for count, each in zip(taps, dilations, strict=True)
        ]
    else:
        widths = [(each, each) for each in _pair(op, "padding", 0 if padding == "valid" else padding, 0)]
    slides = [
        _Slide(x.shape[axis], taps[axis], strides[axis], dilations[axis], *widths[axis], bool(ceil_mode))
        for axis in (-2, -1)
    ]
    if min(slide.count for slide in slides) < 1:
        raise mistake(f"{op}: a window of {tuple(taps)} does not fit in {x.shape[-2:]}; make it smaller, or pad")
    check_positions(op, max(slide.count * slide.taps for slide in slides))
    return slides


def _windows(x: Tensor, slides: list[_Slide]) -> Tensor:
    """(..., rows, row taps, columns, column taps), with zeros as padding."""
    widths = [(slide.before, max(0, int(slide.positions.max()) + 1 - slide.size)) for slide in slides]
    x = pad(x, [(0, 0)] * (x.ndim - 2) + widths)
    rows, columns = (slide.positions + slide.before for slide in slides)
    return select(select(x, x.ndim - 1, columns), x.ndim - 2, rows)


def _image(x: AnyArray) -> AnyArray:
    return np.resize(x, (1 + x.size % 2, 1 + x.size % 19, 4 + x.size % 7, 3 + x.size % 11))


def _pooled(reduce: Callable[..., Any], fill: float) -> Callable[..., Any]:
    def reference(x: AnyArray, kernel_size: int, stride: int, padding: int) -> Any:
        padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (kernel_size, kernel_size), (2, 3))
        return reduce(windows[:, :, ::stride, ::stride], (4, 5))

    return reference


def _conv2d(x: AnyArray, weight: AnyArray, bias: AnyArray, stride: int, padding: int) -> Any:
    windows = _pooled(lambda windows, _: windows, 0)(x, weight.shape[-1], stride, padding)
    return np.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]


def _conv2d_trial(x: AnyArray) -> tuple[Any, ...]:
    image = _image(x)
    return image, np.resize(shuffled(x), (5, image.shape[1], 3, 3)), np.resize(x, 5), 1 + x.size % 2, 1


@operator(_conv2d, trial=_conv2d_trial)
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with a weight of shape (out channels, in channels / groups, height, width)."""
    x, weight = operands("conv2d", x, weight)
    if weight.ndim != 4:
        raise mistake(f"conv2d needs a weight of (out channels, in channels, height, width), not shape {weight.shape}")
    slides = _slides("conv2d", x, weight.shape[2:], stride, padding, dilation, False)
    (outputs, inputs, *_), groups = weight.shape, whole("conv2d", "groups", groups, least=1)
    if x.shape[-3] != inputs * groups or outputs % groups:
        raise mistake(
            f"conv2d cannot apply a weight of shape {weight.shape} to {x.shape[-3]} channels in {groups} groups; "
            "its second axis must be channels / groups, and its first a multiple of groups"
        )
    if bias is not None and checked_tensor("conv2d", bias).shape != (outputs,):
        raise mistake(f"conv2d needs a bias of shape {(outputs,)}, not {bias.shape}")

    # Channels go last, so that taking windows moves whole lines of them.
    batch, (rows, columns) = x.size // int(np.prod(x.shape[-3:])), (slide.count for slide in slides)
    windows = _windows(reshape(x, (batch, groups, inputs, *x.shape[-2:])), slides)
    if inputs == 1 and outputs == groups:  # each channel has its own filter, so there is nothing for a product to share
        taps = reshape(converted(weight, "float32"), (groups, 1, 1, slides[0].taps, 1, slides[1].taps))
        result = converted(reductions.sum(windows * taps, (4, 6), keepdims=True), x.dtype.name)
        result = reshape(result, (batch, outputs, rows, columns))
    else:
        patches = reshape(transpose(windows, (1, 0, 3, 5, 4, 6, 2)), (groups, batch * rows * columns, -1))
        filters = reshape(transpose(weight, (0, 2, 3, 1)), (groups, outputs // groups, -1))
        product = reshape(matmul(patches, filters, transpose_b=True), (groups, batch, rows, columns, -1))
        result = reshape(transpose(product, (1, 0, 4, 2, 3)), (batch, outputs, rows, columns))
    result = result if bias is None else result + reshape(bias, (outputs, 1, 1))
    return reshape(result, (*x.shape[:-3], outputs, rows, columns))


def _pool_slides(op: str, x: Tensor, *settings: Any) -> list[_Slide]:
    slides = _slides(op, x, *settings)
    if any(2 * slide.before > slide.taps for slide in slides):
        raise mistake(f"{op} can be padded by at most half of its kernel_size; use less padding")
    return slides


@operator(_pooled(np.max, -np.inf), trial=lambda x: (_image(x), 3, 2, 1))
def max_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window."""
    x = checked_tensor("max_pool2d", x)
    rank, slides = x.ndim, _pool_slides("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    for axis, slide in ((rank - 1, slides[1]), (rank - 2, slides[0])):
        # A tap in the padding looks again at one that is not.
        inside = (slide.positions >= 0) & (slide.positions < slide.size)
        if not inside.any(axis=1).all():
            raise mistake("max_pool2d has a window that holds only padding; use less padding or dilation")
        x = select(x, axis, np.where(inside, slide.positions, (slide.positions * inside).max(axis=1, keepdims=True)))
    return reductions.max(x, (-3, -1))


@operator(_pooled(np.mean, 0), trial=lambda x: (_image(x), 3, 2, 1))
def avg_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The average of each window."""
    (x,) = operands("avg_pool2d", x)
    slides = _pool_slides("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)

    def counted(slide: _Slide, axis: int) -> Tensor:
        first, margin = (
            iota(x._graph, slide.count, axis) * slide.stride - slide.before,
            slide.before * count_include_pad,
        )
        return minimum(first + slide.taps, slide.size + margin) - maximum(first, -margin)

    totals = reductions.sum(converted(_windows(x, slides), "float32"), (-3, -1), keepdims=True)
    averages = converted(totals / (counted(slides[0], -4) * counted(slides[1], -2)), x.dtype.name)
    return reshape(averages, (*x.shape[:-2], slides[0].count, slides[1].count))
