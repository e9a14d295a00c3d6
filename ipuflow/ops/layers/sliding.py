"""From the arguments of a convolution or a pooling, over any number of axes, to a `Window` for each axis."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ipuflow.ir.builder import Value
from ipuflow.ir.errors import graph_error
from ipuflow.ops.arguments import are_several, whole
from ipuflow.ops.movement import check_positions
from ipuflow.target.windows import Window

Sizes: TypeAlias = int | Sequence[int]  # one for all the spatial axes, or one for each
Padding: TypeAlias = int | Sequence[int | Sequence[int]]  # an axis may also have a pair: before and after

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def _for_each_axis(op: str, name: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if are_several(value) else [value]
    if len(values) not in (1, rank):
        raise graph_error(f"{op} needs one number as {name}, or one for each of its {rank} axes, not {value!r}")
    return values * rank if len(values) == 1 else values


def per_axis(op: str, name: str, value: Any, rank: int, least: int = 1) -> list[int]:
    return [whole(op, name, number, least) for number in _for_each_axis(op, name, value, rank)]


def padding_pairs(op: str, padding: Any, rank: int) -> list[tuple[int, int]]:
    """Before and after, for each axis."""
    pairs = [per_axis(op, "padding", pair, 2, least=0) for pair in _for_each_axis(op, "padding", padding, rank)]
    return [(before, after) for before, after in pairs]


def check_spatial(op: str, x: Value, rank: int) -> None:
    if x.ndim - rank not in (1, 2):
        raise graph_error(f"{op} needs (batch, channels, {_AXES[rank]}), or no batch axis, not shape {x.shape}")


def sliding_windows(
    op: str, x: Value, rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[Window]:
    """For the last `rank` axes of x. A stride of None is the kernel's size."""
    check_spatial(op, x, rank)
    taps = per_axis(op, "kernel_size", kernel, rank)
    dilations = per_axis(op, "dilation", dilation, rank)
    strides = per_axis(op, "stride", kernel if stride is None else stride, rank)
    named = padding if isinstance(padding, str) else None
    if named == "same":
        if max(strides) > 1:
            raise graph_error(f'{op} takes padding="same" only with stride 1; give the padding as numbers')
        totals = [gap * (count - 1) for count, gap in zip(taps, dilations, strict=True)]
        padding = [(total // 2, total - total // 2) for total in totals]
    widths = padding_pairs(op, 0 if named == "valid" else padding, rank)
    windows = [
        Window(x.shape[axis], taps[axis], strides[axis], dilations[axis], *widths[axis], ceil_mode=bool(ceil_mode))
        for axis in range(-rank, 0)
    ]
    if min(window.stops for window in windows) < 1:
        raise graph_error(f"{op}: a window of {tuple(taps)} does not fit in {x.shape[-rank:]}; make it smaller, or pad")
    check_positions(op, max(window.stops * window.taps for window in windows))
    return windows
