"""Pooling or filtering large images that have few channels, such as a photograph's three.

Lines run along the channels, and would be mostly padding. So each image is cut into bands, which become more channels.
"""

import math
from dataclasses import replace

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.nodes import Computation, Node
from ipuflow.ir.primitives.windows import DEPTHWISE, MAX_POOL, MEAN_POOL, windows_of
from ipuflow.ir.rewrite import Rewriter, rewrite
from ipuflow.ops.movement import pad_axis, select, sliced
from ipuflow.target.layout import LINE
from ipuflow.target.windows import Window

FEW_CHANNELS = 4
_LEAST_PIXELS = 4096  # of the result. For fewer, the steps that make the bands cost more than they save
_LEAST_VALUES = {"float16": -math.inf, "float32": -math.inf, "int32": -(2**31), "bool": False}


def cut_into_bands(computation: Computation) -> Computation:
    nodes = computation.nodes
    chosen = {index for index, node in enumerate(nodes) if _gains_from_bands(computation, node)}

    def rule(rewriter: Rewriter[Tensor], index: int) -> Tensor | None:
        if index not in chosen:
            return None
        node = nodes[index]
        x, *filters = rewriter.inputs(index)
        axis, window = _banded_axis(computation, node)
        channels = x.shape[1]
        bands = LINE // channels
        stops = ceil_div(window.stops, bands)  # in each band

        # Each band has its own halo and padding.
        positions = np.add.outer(np.arange(bands) * stops * window.stride, np.arange(window.reach(stops)))
        fill = _LEAST_VALUES[node.dtype] if node.primitive is MAX_POOL else 0
        after = max(0, int(positions.max()) + 1 - window.before - window.size)
        banded = ops.moveaxis(select(pad_axis(x, axis, window.before, after, fill), axis, positions), axis, 2)
        images = banded.reshape(len(x), channels * bands, *banded.shape[3:])
        filters = [select(own, 1, np.arange(channels).repeat(bands)) for own in filters]
        padding = list(node.options.padding)
        padding[axis - 2] = 0, 0
        result = rewriter.copy(index, [images, *filters], replace(node.options, padding=tuple(padding)))

        shape = list(node.shape)
        shape[axis] = bands * stops
        joined = ops.moveaxis(result.reshape(len(x), channels, bands, *result.shape[2:]), 2, axis).reshape(shape)
        return sliced(joined, axis, range(window.stops))

    return rewrite(computation, Tensor, rule) if chosen else computation


def _banded_axis(computation: Computation, node: Node) -> tuple[int, Window]:
    """The height, unless its bands would be thinner than their halos."""
    down, across = windows_of(node.options, [computation.nodes[operand].shape for operand in node.inputs])
    return (2, down) if down.stops >= LINE * down.span else (3, across)


def _gains_from_bands(computation: Computation, node: Node) -> bool:
    if node.primitive not in (DEPTHWISE, MAX_POOL, MEAN_POOL):
        return False
    channels = node.shape[1]
    _, window = _banded_axis(computation, node)
    is_large = math.prod(node.shape) >= channels * _LEAST_PIXELS and window.stops >= LINE * window.span
    return channels <= FEW_CHANNELS and is_large
