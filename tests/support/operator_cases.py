"""For each public operator: what NumPy gives, and how to make its arguments from one random array.

An operator that is one elementwise primitive needs no entry here. Arrays among the arguments become tensors, and the
class `Graph` stands for the graph.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from ipuflow import Graph, ops
from ipuflow.ir.primitives import PRIMITIVES


def shuffled(x):
    return np.roll(x, 1)


def one(x):
    return (x,)


def two(x):
    return x, shuffled(x)


def positive(x):
    return (np.abs(x) + x.dtype.type(0.01),)


class Case(NamedTuple):
    reference: Callable
    arguments: Callable = one


def sparse(x):
    return two(x * (x > 0))


def alternate_axes(x):
    return x, tuple(range(x.size % 2, x.ndim, 2)) or None


def an_axis(x):
    return np.atleast_1d(x), -1 if x.size % 2 else 0


def positions(x, size):
    return (np.arange(x.size % 23 + 1, dtype=np.int32) * 7) % (2 * size) - size


def scatter_add(x, indices, updates):
    result = x.copy()
    np.add.at(result, indices, updates)
    return result


def scatter_arguments(x):
    x = np.atleast_1d(x)
    indices = positions(x, len(x))
    return x, indices, x[indices[::-1]]


def slice_arguments(x):
    x = np.atleast_1d(x)
    return x, np.array(x.shape[-1] // 3, np.int32), (x.shape[-1] + 1) // 2, -1


def dynamic_update(x, update, start, axis):
    result = x.copy()
    result[..., start : start + update.shape[-1]] = update
    return result


def update_arguments(x):
    x = np.atleast_1d(x)
    return x, x[..., ::-3], np.array(x.shape[-1] // 3, np.int32), -1


def attention(q, k, v, causal):
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return scipy.special.softmax(scores, -1) @ v


def attention_arguments(x):
    x = np.atleast_2d(x)
    return x, shuffled(x), x[..., ::-1], x.size % 2 == 1


def norm_arguments(x):
    x = np.atleast_1d(x)
    return x, *(array.reshape(-1, x.shape[-1])[-1] for array in (shuffled(x), x))


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def rotary_embedding(x, cos, sin):
    first, second = np.split(x, 2, axis=-1)
    turned = (first + 1j * second) * (cos + 1j * sin)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def rotary_arguments(x):
    x = np.atleast_1d(x)
    return np.concatenate([x, shuffled(x)], -1), np.cos(x), np.sin(x)


def image(x):
    return np.resize(x, (1 + x.size % 2, 1 + x.size % 19, 4 + x.size % 7, 3 + x.size % 11))


def windows(x, size, stride, padding, fill=0):
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def conv2d(x, weight, bias, stride, padding):
    return np.einsum("nchwij,ocij->nohw", windows(x, weight.shape[-1], stride, padding), weight) + bias[:, None, None]


def conv2d_arguments(x):
    channels = image(x).shape[1]
    return image(x), np.resize(shuffled(x), (5, channels, 3, 3)), np.resize(x, 5), 1 + x.size % 2, 1


CASES = {
    "arange": Case(lambda graph, *rest: np.arange(*rest), lambda x: (Graph, 5, 5 + 3 * x.size, 3)),
    "argmax": Case(np.argmax, an_axis),
    "attention": Case(attention, attention_arguments),
    "avg_pool2d": Case(lambda *given: windows(*given).mean((4, 5)), lambda x: (image(x), 3, 2, 1)),
    "broadcast_to": Case(np.broadcast_to, lambda x: (x[..., None], (2, *x.shape, 3))),
    "cast": Case(lambda x, dtype: x.astype(dtype), lambda x: (x, "int32" if x.dtype == "f2" else "float16")),
    "clip": Case(np.clip, lambda x: (x, -1, 1)),
    "concatenate": Case(np.concatenate, lambda x: ([x[..., None], shuffled(x)[..., None]], -min(2, x.ndim + 1))),
    "conv2d": Case(conv2d, conv2d_arguments),
    "cumsum": Case(np.cumsum, lambda x: an_axis(np.abs(x))),
    "dynamic_slice": Case(lambda x, start, size, axis: x[..., start : start + size], slice_arguments),
    "dynamic_update": Case(dynamic_update, update_arguments),
    "full": Case(lambda graph, *rest: np.full(*rest), lambda x: (Graph, x.shape, 3, x.dtype)),
    "gelu": Case(lambda x: x * scipy.special.ndtr(x)),
    "layer_norm": Case(layer_norm, norm_arguments),
    "leaky_relu": Case(lambda x: np.where(x < 0, 0.01 * x, x)),
    "log": Case(np.log, positive),
    "log_softmax": Case(scipy.special.log_softmax, an_axis),
    "logical_and": Case(np.logical_and, sparse),
    "logical_not": Case(np.logical_not, lambda x: sparse(x)[:1]),
    "logical_or": Case(np.logical_or, sparse),
    "logical_xor": Case(np.logical_xor, sparse),
    "matmul": Case(lambda a, b, *_: a @ b.mT, lambda x: (*two(np.atleast_2d(x)), False, True)),
    "max": Case(np.max, alternate_axes),
    "max_pool2d": Case(lambda *given: windows(*given, -np.inf).max((4, 5)), lambda x: (image(x), 3, 2, 1)),
    "mean": Case(np.mean, lambda x: alternate_axes(np.abs(x))),
    "min": Case(np.min, alternate_axes),
    "pad": Case(np.pad, lambda x: (np.atleast_1d(x), (1, 2))),
    "power": Case(np.power, lambda x: (*positive(x), np.abs(shuffled(x)) % 3)),
    "reciprocal": Case(np.reciprocal, positive),
    "relu": Case(lambda x: np.maximum(x, 0)),
    "reshape": Case(np.reshape, lambda x: (x, x.shape[::-1])),
    "rms_norm": Case(
        lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight, lambda x: norm_arguments(x)[:2]
    ),
    "rotary_embedding": Case(rotary_embedding, rotary_arguments),
    "rsqrt": Case(lambda x: 1 / np.sqrt(x), positive),
    "scatter_add": Case(scatter_add, scatter_arguments),
    "softmax": Case(scipy.special.softmax, an_axis),
    "sqrt": Case(np.sqrt, positive),
    "stack": Case(np.stack, lambda x: (list(two(x)),)),
    "sum": Case(np.sum, lambda x: alternate_axes(np.abs(x))),
    "take": Case(np.take, lambda x: (x[..., None], positions(x, (*x.shape, 1)[0]), 0)),
    "transpose": Case(np.transpose),
    "where": Case(np.where, lambda x: (shuffled(x) > 0, x, shuffled(x))),
    "zeros": Case(lambda graph, *rest: np.zeros(*rest), lambda x: (Graph, x.shape, x.dtype)),
}
RANDOM = {"normal", "uniform"}


def elementwise_case(name):
    primitive = PRIMITIVES[name]
    arity = len(inspect.signature(ops.OPERATORS[name]).parameters)
    return Case(lambda *arrays: primitive.reference(primitive.options(), *arrays), one if arity == 1 else two)


CASES = {name: CASES.get(name) or elementwise_case(name) for name in ops.OPERATORS if name not in RANDOM}
