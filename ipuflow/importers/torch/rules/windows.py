"""Convolution, pooling and resampling."""

from typing import Any

import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Rules, Site

RULES = Rules()
_SAMPLING_MODES = ("bilinear", "nearest", "bicubic")
_SAMPLING_PADDINGS = ("zeros", "border", "reflection")


def _for_each_axis(values: list[int] | int, rank: int) -> list[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values


@RULES.define("convolution")
def _convolution(
    site: Site,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        settings["output_padding"] = output_padding
    convolve = ops.OPERATORS[f"conv_transpose{rank}d" if transposed else f"conv{rank}d"]
    result: Tensor = convolve(
        x, weight, bias, groups=groups, **{name: _for_each_axis(values, rank) for name, values in settings.items()}
    )
    return result


def _rank_of(site: Site) -> int:
    """The digit in a name such as "avg_pool2d"."""
    return int(next(filter(str.isdigit, site.operator)))


@RULES.define("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    site: Site,
    x: Tensor,
    kernel: list[int],
    stride: list[int] | None = None,
    padding: list[int] | int = 0,
    dilation: list[int] | int = 1,
    ceil_mode: bool = False,
) -> list[Tensor | None]:
    rank = _rank_of(site)
    settings = [_for_each_axis(values, rank) for values in (kernel, stride or kernel, padding, dilation)]
    positions = ops.OPERATORS["max_pool_indices"](x, *settings, ceil_mode) if 1 in site.wanted else None
    return [ops.OPERATORS[f"max_pool{rank}d"](x, *settings, ceil_mode), positions]


@RULES.define("avg_pool2d avg_pool3d")
def _average_pool(
    site: Site,
    x: Tensor,
    kernel: list[int],
    stride: list[int] | None = None,
    padding: list[int] | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    rank = _rank_of(site)
    settings = [_for_each_axis(values, rank) for values in (kernel, stride or kernel, padding)]
    averages: Tensor = ops.OPERATORS[site.operator](x, *settings, ceil_mode, count_include_pad)
    if divisor is None:
        return averages
    # Pooling ones both ways shows what each window's average must be scaled by.
    pool: Any = site.node.target
    ones = torch.ones(1, *x.shape[-rank:])
    scales = pool(ones, *settings, ceil_mode, count_include_pad, divisor) / pool(
        ones, *settings, ceil_mode, count_include_pad
    )
    return averages * site.tensor(scales.numpy())


@RULES.define("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(site: Site, x: Tensor, sizes: list[int]) -> Tensor:
    return (ops.adaptive_avg_pool2d if _rank_of(site) == 2 else ops.adaptive_avg_pool3d)(x, sizes)


@RULES.define("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(site: Site, x: Tensor, sizes: list[int]) -> Any:
    pool = ops.adaptive_max_pool2d if _rank_of(site) == 2 else ops.adaptive_max_pool3d
    return pool(x, sizes, return_indices=1 in site.wanted)


@RULES.define("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")
@RULES.define("_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec")
def _nearest(site: Site, x: Tensor, sizes: list[int] | None, scales: list[float] | None) -> Tensor:
    return ops.interpolate(x, sizes, scales, "nearest-exact" if "exact" in site.operator else "nearest")


@RULES.define("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec")
@RULES.define("_upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec")
def _interpolate(
    site: Site, x: Tensor, sizes: list[int] | None, align_corners: bool, scales: list[float] | None
) -> Tensor:
    mode = site.operator.strip("_").split("_")[1][: -len("2d")]
    result = ops.interpolate(x, sizes, scales, mode, align_corners, antialias=site.operator.endswith("_aa"))
    return ops.clip(ops.round(result), 0, 255) if site.dtype == "int32" else result  # only uint8 comes here


@RULES.define("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(site: Site, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return ops.grid_sample(x, grid, _SAMPLING_MODES[mode], _SAMPLING_PADDINGS[padding], align_corners)
