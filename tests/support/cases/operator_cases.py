"""For each public operator: what NumPy gives, and how to make its arguments from one random array.

An operator that is one elementwise primitive needs no entry here. Arrays among the arguments become tensors, and the
class `Graph` stands for the graph.
"""

import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special
from layer_cases import LAYER_CASES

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


def within_one(x):
    return (np.sin(x),)


def near_one(x):
    """Factors whose products stay in range."""
    return an_axis(np.where(x > 5, -1, 1).astype(x.dtype) if x.dtype.kind != "f" else 1 + x / 1024)


def with_gaps(x):
    """With NaN and infinities, if it can hold them."""
    if x.dtype.kind != "f":
        return (x,)
    return (np.select([x > 4, x < -4, np.abs(x) < 0.3], [np.inf, -np.inf, np.nan], x).astype(x.dtype),)


def divisible(x):
    return x, np.where(np.abs(shuffled(x)) < 1, 2, shuffled(x)).astype(x.dtype)


def shifts(x):
    return x, np.abs(shuffled(x))


def along_axis(x):
    x, axis = an_axis(x)
    return x, np.resize(positions(x, x.shape[axis]), x.shape), axis


def scatter(x, indices, values, axis):
    result = x.copy()
    np.put_along_axis(result, indices, values, axis)
    return result


def scatter_along_axis(x):
    x, indices, axis = along_axis(x)
    return x, indices, shuffled(x), axis


def by_two_axes(x):
    x = np.atleast_2d(x)
    return x, [positions(x, x.shape[0])[:, None], positions(x, x.shape[1])[:3]]


def index_put(x, indices, values):
    result = x.copy()
    result[tuple(indices)] = values
    return result


def index_put_arguments(x):
    x, indices = by_two_axes(x)
    return x, indices, shuffled(x)[tuple(indices)]


def sparse_matmul_arguments(x):
    x = x.reshape(-1, x.shape[-1]) if x.ndim > 1 else x.reshape(-1)
    return scipy.sparse.random_array((23, len(x)), density=0.3, random_state=0), x


def topk(x, k, axis):
    order = np.take(np.argsort(-x.astype(float), axis, stable=True), range(k), axis)
    return np.take_along_axis(x, order, axis), order


def topk_arguments(x):
    x, axis = an_axis(x)
    return x, (x.shape[axis] + 2) // 3, axis


def doubled(x):
    x = np.atleast_1d(x)
    return (np.concatenate([x, shuffled(x)], -1),)


def elu(x, alpha=1.0):
    return np.where(x < 0, alpha * np.expm1(x), x)


def matrix(x):
    return (np.atleast_2d(x),)


def running_extreme(accumulate, x, axis):
    best = accumulate(x, axis)
    counts = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return best, np.maximum.accumulate(np.where(x == best, counts, 0), axis)


def masked_scatter(x, mask, source):
    result = x.copy()
    result[mask] = source.ravel()[: mask.sum()]
    return result


def adaptive_pool(reduce, x, sizes):
    for axis, count in zip(range(-len(sizes), 0), sizes, strict=True):
        edges = np.arange(count + 1) * x.shape[axis] / count
        spans = [range(int(start), int(np.ceil(stop))) for start, stop in itertools.pairwise(edges)]
        x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
    return x


def adaptive_case(reduce, rank):
    return Case(partial(adaptive_pool, reduce), lambda x: (image(np.abs(x)), (2, 5, 3)[-rank:]))


CASES = {
    **{f"adaptive_avg_pool{rank}d": adaptive_case(np.mean, rank) for rank in (1, 2, 3)},
    **{f"adaptive_max_pool{rank}d": adaptive_case(np.max, rank) for rank in (1, 2, 3)},
    "all_gather": Case(lambda x, replicas: x[None], lambda x: (x, 1)),
    "all_reduce": Case(lambda x: x),
    "acos": Case(np.acos, within_one),
    "acosh": Case(np.acosh, lambda x: (1 + np.abs(x),)),
    "all": Case(np.all, lambda x: alternate_axes(x * (np.abs(x) > 0.1))),
    "any": Case(np.any, lambda x: alternate_axes(x * (x > 5))),
    "arange": Case(lambda graph, *rest: np.arange(*rest), lambda x: (Graph, 5, 5 + 3 * x.size, 3)),
    "argmax": Case(np.argmax, an_axis),
    "argmin": Case(np.argmin, an_axis),
    "argsort": Case(partial(np.argsort, stable=True), lambda x: an_axis(*with_gaps(x))),
    "asin": Case(np.asin, within_one),
    "atanh": Case(np.atanh, within_one),
    "attention": Case(attention, attention_arguments),
    "avg_pool2d": Case(lambda *given: windows(*given).mean((4, 5)), lambda x: (image(x), 3, 2, 1)),
    "broadcast_to": Case(np.broadcast_to, lambda x: (x[..., None], (2, *x.shape, 3))),
    "cast": Case(lambda x, dtype: x.astype(dtype), lambda x: (x, "int32" if x.dtype == "f2" else "float16")),
    "celu": Case(lambda x, alpha: alpha * elu(x / alpha), lambda x: (x, 2.0)),
    "clip": Case(np.clip, lambda x: (x, -1, 1)),
    "concatenate": Case(np.concatenate, lambda x: ([x[..., None], shuffled(x)[..., None]], -min(2, x.ndim + 1))),
    "conv2d": Case(conv2d, conv2d_arguments),
    "cosh": Case(np.cosh, lambda x: (x / 2,)),
    "cummax": Case(partial(running_extreme, np.maximum.accumulate), an_axis),
    "cummin": Case(partial(running_extreme, np.minimum.accumulate), an_axis),
    "cumprod": Case(np.cumprod, near_one),
    "cumsum": Case(np.cumsum, lambda x: an_axis(np.abs(x))),
    "diagonal": Case(np.diagonal, matrix),
    "dynamic_slice": Case(lambda x, start, size, axis: x[..., start : start + size], slice_arguments),
    "dynamic_update": Case(dynamic_update, update_arguments),
    "einsum": Case(np.einsum, lambda x: ("...ij,...kj->ik...", *two(np.atleast_2d(x)))),
    "elu": Case(elu),
    "erfc": Case(scipy.special.erfc, lambda x: (x / 8,)),  # beyond 2.8, a float16 result is subnormal
    "expand_dims": Case(np.expand_dims, lambda x: (x, (0, -1))),
    "expm1": Case(np.expm1, lambda x: (x / 2,)),
    "flip": Case(np.flip, alternate_axes),
    "fmod": Case(np.fmod, divisible),
    "full": Case(lambda graph, *rest: np.full(*rest), lambda x: (Graph, x.shape, 3, x.dtype)),
    "gather_nd": Case(lambda x, indices: x[tuple(indices)], by_two_axes),
    "gelu": Case(lambda x: x * scipy.special.ndtr(x)),
    "glu": Case(lambda x: np.split(x, 2, -1)[0] * scipy.special.expit(np.split(x, 2, -1)[1]), doubled),
    "hardshrink": Case(lambda x: x * (np.abs(x) > 0.5)),
    "hardsigmoid": Case(lambda x: np.clip(x + 3, 0, 6) / 6),
    "hardswish": Case(lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "hardtanh": Case(lambda x: np.clip(x, -1, 1)),
    "index_put": Case(index_put, index_put_arguments),
    "isfinite": Case(np.isfinite, with_gaps),
    "isinf": Case(np.isinf, with_gaps),
    "isnan": Case(np.isnan, with_gaps),
    "layer_norm": Case(layer_norm, norm_arguments),
    "leaky_relu": Case(lambda x: np.where(x < 0, 0.01 * x, x)),
    "left_shift": Case(np.left_shift, shifts),
    "log": Case(np.log, positive),
    "log10": Case(np.log10, positive),
    "log1p": Case(np.log1p, positive),
    "log2": Case(np.log2, positive),
    "log_softmax": Case(scipy.special.log_softmax, an_axis),
    "logaddexp": Case(np.logaddexp, two),
    "logical_and": Case(np.logical_and, sparse),
    "logical_not": Case(np.logical_not, lambda x: sparse(x)[:1]),
    "logical_or": Case(np.logical_or, sparse),
    "logical_xor": Case(np.logical_xor, sparse),
    "logsigmoid": Case(scipy.special.log_expit),
    "logsumexp": Case(scipy.special.logsumexp, alternate_axes),
    "masked_scatter": Case(masked_scatter, lambda x: (x[..., None], shuffled(x)[..., None] > 0, x[..., None])),
    "matmul": Case(lambda a, b, *_: a @ b.mT, lambda x: (*two(np.atleast_2d(x)), False, True)),
    "max": Case(np.max, alternate_axes),
    "max_pool2d": Case(lambda *given: windows(*given, -np.inf).max((4, 5)), lambda x: (image(x), 3, 2, 1)),
    "mean": Case(np.mean, lambda x: alternate_axes(np.abs(x))),
    "min": Case(np.min, alternate_axes),
    "mish": Case(lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "moveaxis": Case(np.moveaxis, lambda x: (np.atleast_1d(x), 0, -1)),
    "nan_to_num": Case(lambda x, *limits: np.nan_to_num(x, True, *limits), lambda x: (*with_gaps(x), 1, 9, -9)),
    "one_hot": Case(lambda x, count: np.eye(count, dtype=int)[x], lambda x: (x % 5, 5)),
    "pad": Case(np.pad, lambda x: (np.atleast_1d(x), (1, 2))),
    "power": Case(np.power, lambda x: (*positive(x), np.abs(shuffled(x)) % 3)),
    "prelu": Case(lambda x, weight: np.where(x < 0, x * weight, x), two),
    "prod": Case(np.prod, near_one),
    "reciprocal": Case(np.reciprocal, positive),
    "relu": Case(lambda x: np.maximum(x, 0)),
    "repeat": Case(np.repeat, lambda x: (np.atleast_1d(x), 2, 0)),
    "reshape": Case(np.reshape, lambda x: (x, x.shape[::-1])),
    "right_shift": Case(np.right_shift, shifts),
    "rms_norm": Case(
        lambda x, weight: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight, lambda x: norm_arguments(x)[:2]
    ),
    "roll": Case(np.roll, lambda x: (np.atleast_1d(x), 2, -1)),
    "rotary_embedding": Case(rotary_embedding, rotary_arguments),
    "round": Case(np.round),
    "rsqrt": Case(lambda x: 1 / np.sqrt(x), positive),
    "scatter": Case(scatter, scatter_along_axis),
    "scatter_add": Case(scatter_add, scatter_arguments),
    "searchsorted": Case(np.searchsorted, lambda x: (np.sort(x, None)[::9], x, "right" if x.size % 2 else "left")),
    "selu": Case(lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "sign": Case(np.sign, with_gaps),
    "signbit": Case(np.signbit),
    "sinh": Case(np.sinh, lambda x: (x / 2,)),
    "softmax": Case(scipy.special.softmax, an_axis),
    "softplus": Case(lambda x, beta: np.logaddexp(beta * x, 0) / beta, lambda x: (x, 1 + x.size % 2)),
    "softshrink": Case(lambda x: np.sign(x) * np.maximum(np.abs(x) - 0.5, 0)),
    "softsign": Case(lambda x: x / (1 + np.abs(x))),
    "sort": Case(np.sort, lambda x: an_axis(*with_gaps(x))),
    "reduce_scatter": Case(lambda x: x[0], lambda x: (x[None],)),
    "replica_index": Case(lambda graph: np.int32(0), lambda x: (Graph,)),
    "sparse_matmul": Case(lambda a, x: a @ x, sparse_matmul_arguments),
    "split": Case(np.split, lambda x: (*doubled(x), 2, -1)),
    "sqrt": Case(np.sqrt, positive),
    "squeeze": Case(np.squeeze),
    "stack": Case(np.stack, lambda x: (list(two(x)),)),
    "std": Case(np.std, alternate_axes),
    "sum": Case(np.sum, lambda x: alternate_axes(np.abs(x))),
    "take": Case(np.take, lambda x: (x[..., None], positions(x, (*x.shape, 1)[0]), 0)),
    "take_along_axis": Case(np.take_along_axis, along_axis),
    "tile": Case(np.tile, lambda x: (x, (2, 3))),
    "topk": Case(topk, topk_arguments),
    "transpose": Case(np.transpose),
    "tril": Case(np.tril, lambda x: (*matrix(x), 1)),
    "triu": Case(np.triu, matrix),
    "trunc_divide": Case(lambda a, b: np.trunc(a / b).astype(a.dtype), divisible),
    "var": Case(np.var, alternate_axes),
    "vector_norm": Case(lambda x, axis: np.linalg.vector_norm(x, axis=axis), alternate_axes),
    "where": Case(np.where, lambda x: (shuffled(x) > 0, x, shuffled(x))),
    "zeros": Case(lambda graph, *rest: np.zeros(*rest), lambda x: (Graph, x.shape, x.dtype)),
}
CASES |= {name: Case(*case) for name, case in LAYER_CASES.items()}
RANDOM = {"dropout", "normal", "uniform"}


def elementwise_case(name):
    primitive = PRIMITIVES[name]
    arity = len(inspect.signature(ops.OPERATORS[name]).parameters)
    return Case(lambda *arrays: primitive.reference(primitive.options(), *arrays), one if arity == 1 else two)


CASES = {name: CASES.get(name) or elementwise_case(name) for name in ops.OPERATORS if name not in RANDOM}
