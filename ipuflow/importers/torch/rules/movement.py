"""Operators that only choose and arrange elements, at positions that are known on import."""

import itertools
from typing import Any

import numpy as np
import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.rules.definition import Either, Rules, Site, sliced
from ipuflow.ops.movement import check_positions

RULES = Rules()
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

# Every result is reshaped.
RULES.direct(
    "_unsafe_view alias clone lift_fresh_copy squeeze unsqueeze view.default", lambda x, *_: x, only_moves=True
)
RULES.direct("detach", ops.detach)
RULES.direct("permute", ops.transpose, only_moves=True)
RULES.direct("repeat", ops.tile, only_moves=True)
RULES.direct("diagonal.default", ops.diagonal)
RULES.direct("pixel_shuffle", ops.pixel_shuffle)
RULES.direct("pixel_unshuffle", ops.pixel_unshuffle)
RULES.direct("tril", ops.tril)
RULES.direct("triu", ops.triu)
RULES.direct("flip", lambda x, axes: ops.flip(x, axes) if axes else x, needs_axis=True, only_moves=True)
RULES.direct("sym_size.int", lambda x, axis: x.shape[axis])
RULES.direct("sym_numel", lambda x: x.size)


@RULES.define("expand", only_moves=True)
def _expand(site: Site, x: Tensor, size: list[int], implicit: bool = False) -> Tensor:
    return ops.broadcast_to(x, site.shape)


@RULES.define("cat", either=[0], only_moves=True)
def _concatenate(site: Site, parts: list[Either], axis: int = 0) -> Tensor:
    return ops.concatenate([site.tensor(part) for part in parts if part.size], axis)


@RULES.define("slice.Tensor", only_moves=True)
def _slice(
    site: Site, x: Tensor, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return sliced(x, axis, start, end, step)


@RULES.define("select.int", takes_numbers=True, only_moves=True)
def _select(site: Site, x: Tensor, axis: int, index: Tensor | int) -> Tensor:
    return ops.take(x, index, axis) if isinstance(index, Tensor) else sliced(x, axis, index, index + 1 or None)


@RULES.define("split_with_sizes", only_moves=True)
def _split(site: Site, x: Tensor, sizes: list[int], axis: int = 0) -> list[Tensor | None]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(x, axis, start, end) if end > start else None for start, end in edges]


@RULES.define("slice_scatter", either=[1], only_moves=True)
def _slice_scatter(
    site: Site, x: Tensor, new: Either, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    size = x.shape[axis]
    replaced = range(size)[start:end:step]
    if not replaced:
        return x
    if step == 1:
        before = [sliced(x, axis, 0, replaced.start)] if replaced.start else []
        after = [sliced(x, axis, replaced.stop, size)] if replaced.stop < size else []
        return ops.concatenate([*before, site.tensor(new), *after], axis)
    sources = np.arange(size)
    sources[replaced] = size + np.arange(len(replaced))
    return ops.take(ops.concatenate([x, site.tensor(new)], axis), sources, axis)


@RULES.define("select_scatter")
def _select_scatter(site: Site, x: Tensor, new: Tensor, axis: int, index: int) -> Tensor:
    return _slice_scatter(site, x, ops.expand_dims(new, axis), axis, index, index + 1 or None)


@RULES.define("pad")
def _pad(site: Site, x: Tensor, pads: list[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pads` begins with the last axis. A negative one crops."""
    widths = np.zeros((x.ndim, 2), int)
    widths[x.ndim - len(pads) // 2 :] = np.reshape(pads, (-1, 2))[::-1]
    crops = tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths.tolist())
    if mode == "circular":  # it repeats only what the crop leaves
        return ops.pad(x[crops], widths.clip(min=0), "wrap")
    return ops.pad(x, widths.clip(min=0), _PAD_MODES[mode], value or 0)[crops]


@RULES.define("constant_pad_nd")
def _constant_pad(site: Site, x: Tensor, pads: list[int], value: float = 0) -> Tensor:
    return _pad(site, x, pads, "constant", value)


@RULES.define("unfold", needs_axis=True)
def _unfold(site: Site, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    check_positions("unfold", len(starts) * size)
    return ops.moveaxis(ops.take(x, np.add.outer(starts, np.arange(size)), axis), axis + 1, -1)


@RULES.define("as_strided as_strided_scatter diagonal_scatter resize")
def _rearrange(site: Site, *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch applies the operator to the elements' numbers, which shows where each element comes from."""
    tensors = [argument for argument in args if isinstance(argument, Tensor)]
    firsts = itertools.accumulate((tensor.size for tensor in tensors), initial=1)
    numbered = [_numbered(site.example(position), first) for position, first in zip(range(len(tensors)), firsts)]  # noqa: B905
    require(site.operator != "resize" or np.prod(site.shape) <= tensors[0].size, "it would add elements with no value")
    assert callable(site.node.target)
    sources = site.node.target(*numbered, *args[len(tensors) :], **kwargs).numpy()
    require(sources.all(), "it reads memory outside its operand; index the whole tensor instead")
    return ops.take(ops.concatenate([tensor.astype(site.dtype) for tensor in tensors], None), sources - 1)


def _numbered(example: torch.Tensor, first: int) -> torch.Tensor:
    """Laid out in memory as the example is, with its elements counted from `first`, and 0 in any gaps."""
    length = example.untyped_storage().nbytes() // example.itemsize
    check_positions("as_strided", length)
    layout = example.shape, example.stride(), example.storage_offset()
    memory = torch.zeros(length, dtype=torch.int64)
    memory[torch.arange(length).as_strided(*layout)] = first + torch.arange(example.numel()).view(example.shape)
    return memory.as_strided(*layout)
