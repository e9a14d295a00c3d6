"""Choosing the layers whose activations are centred: each channel loses its mean just before the cast to FP8.

FP8's error is in proportion to a value. So a channel that varies little about a large mean, as many do after a ReLU,
would lose most of what it says. The layer's bias puts back what the means would have added. Centring costs cycles, and
gains a transformer nothing, so it is kept for convolutions and for what follows a ReLU.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitives.elementwise import CAST, DIVIDE, MAXIMUM, MINIMUM
from ipuflow.ir.primitives.reductions import SUM
from ipuflow.ir.primitives.views import TRANSPOSE
from ipuflow.ir.primitives.windows import CONV2D, MAX_POOL, MEAN_POOL
from ipuflow.passes.quantize.layers import REORDERS, FloatLayer, Scheme, channel_axis, is_padded, path_to_origin

# A padded convolution then needs a bias as large as one image of its result, and that stays in memory.
_MOST_BIAS_ELEMENTS = 1 << 18
_KEEP_SIGN = (*REORDERS, CAST, MINIMUM, MAX_POOL, MEAN_POOL, SUM, DIVIDE)  # as in ReLU6, pooling and a mean


def with_centring(nodes: tuple[Node, ...], layers: Sequence[FloatLayer], scheme: Scheme) -> list[FloatLayer]:
    """Layers that read one value are centred all together or not at all, so that they can share its cast."""
    origins = {
        layer: path_to_origin(nodes, layer)[-1]
        for layer in layers
        if not layer.obstacle and scheme.multiplies_float8(nodes[layer.index])
    }
    refused = {origin for layer, origin in origins.items() if not _can_be_centred(nodes, layer)}
    return [replace(layer, is_centred=layer in origins and origins[layer] not in refused) for layer in layers]


def _can_be_centred(nodes: tuple[Node, ...], layer: FloatLayer) -> bool:
    node = nodes[layer.index]
    if layer.bias is None or (is_padded(node) and math.prod(node.shape[1:]) > _MOST_BIAS_ELEMENTS):
        return False
    if node.primitive is not CONV2D and not _follows_relu(nodes, path_to_origin(nodes, layer)[-1]):
        return False
    channels = channels_at_origin(nodes, layer)
    return bool(channels.size == channels.max() + 1)


def _follows_relu(nodes: tuple[Node, ...], index: int) -> bool:
    while nodes[index].primitive in _KEEP_SIGN:
        index = nodes[index].inputs[0]
    return nodes[index].primitive is MAXIMUM


def channels_at_origin(nodes: tuple[Node, ...], layer: FloatLayer) -> AnyArray:
    """The channel that each element of the node that is cast will be in, in the least shape that broadcasts to it.

    For images of shape (batch, 2, 1, 3) that are then flattened, it is [[[0, 1, 2]], [[3, 4, 5]]].
    """
    *views, origin = (nodes[index] for index in path_to_origin(nodes, layer))
    shape = (views[0] if views else origin).shape
    axis = channel_axis(nodes, layer)
    channels: AnyArray = np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape) - axis - 1))
    if not views:
        return channels

    channels = np.broadcast_to(channels, shape)
    for view in views:
        if view.primitive is TRANSPOSE:
            channels = channels.transpose(np.argsort(view.options.axes))
        else:
            channels = channels.reshape(nodes[view.inputs[0]].shape)
    for axis in range(channels.ndim):
        first = channels.take([0], axis)
        if (channels == first).all():
            channels = first
    while channels.ndim > 1 and len(channels) == 1:
        channels = channels[0]
    return channels
