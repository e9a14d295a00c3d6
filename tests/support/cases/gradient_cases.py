"""Functions to differentiate, each written for ipuflow and for PyTorch, with awkward arguments.

Float arrays among the arguments are the variables. Integer and bool arrays become tensors too.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ipuflow import Graph, ops

_RNG = np.random.default_rng(0)


class GradientCase(NamedTuple):
    ours: Callable
    theirs: Callable
    arguments: tuple


def normal(*shape, scale=1.0):
    return np.asarray(scale * _RNG.standard_normal(shape), np.float32)


def between(least, most, *shape):
    return _RNG.uniform(least, most, shape).astype(np.float32)


def tied(*shape):
    """Halves from -3 to 3, so that many are equal, or lie on a kink."""
    return (_RNG.integers(-6, 7, shape) / 2).astype(np.float32)


def indices(size, *shape):
    return _RNG.integers(0, size, shape).astype(np.int32)


CASES = {}


def case(name, ours, theirs, *arguments):
    """Without `theirs`, the one function serves both."""
    CASES[name] = GradientCase(ours, theirs or ours, arguments)


def alike(name, *arguments, label="", **keywords):
    """An operator that has PyTorch's name and arguments."""
    theirs = getattr(functional, name, None) or getattr(torch, name)
    ours = getattr(ops, name)
    case(f"{name} {label}".strip(), lambda *xs: ours(*xs, **keywords), lambda *xs: theirs(*xs, **keywords), *arguments)


def graph_of(x):
    return Graph.around(x.builder)


# Elementwise functions.
for name in [
    "abs",
    "negative",
    "square",
    "exp",
    "exp2",
    "expm1",
    "sin",
    "cos",
    "tanh",
    "sinh",
    "cosh",
    "atan",
    "asinh",
    "sigmoid",
    "erf",
    "erfc",
    "silu",
    "gelu",
    "relu",
    "sign",
    "floor",
    "ceil",
    "trunc",
    "round",
    "leaky_relu",
    "elu",
    "celu",
    "selu",
    "softplus",
    "logsigmoid",
    "mish",
    "softsign",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardshrink",
    "softshrink",
    "nan_to_num",
]:
    alike(name, np.concatenate([tied(3, 19), normal(2, 19)]))
for name in ["reciprocal", "sqrt", "rsqrt", "log", "log2", "log10", "log1p"]:
    alike(name, between(0.1, 9, 5, 7))
for name in ["asin", "acos", "atanh", "tan"]:
    alike(name, between(-0.95, 0.95, 17, 1))
for name in ["elu", "selu", "softplus", "logsigmoid", "mish", "silu", "gelu", "sigmoid", "tanh"]:
    alike(name, np.float32([-200, -30, 0, 30, 200]), label="far from 0")
for name in ["add", "subtract", "multiply", "maximum", "minimum", "logaddexp", "copysign"]:
    alike(name, tied(3, 1, 17), tied(5, 1))
for name in ["divide", "atan2", "hypot", "remainder", "fmod"]:
    alike(name, normal(3, 1, 17), between(0.5, 2, 5, 1) * np.float32([[1], [-1], [1], [1], [-1]]))
alike("acosh", between(1.1, 9, 7))
alike("gelu", normal(5, 33, scale=2), label="tanh", approximate="tanh")
alike("elu", tied(40), label="with alpha", alpha=0.3)
alike("glu", normal(3, 10))
case("prelu", ops.prelu, functional.prelu, tied(4, 9), normal(9))
case("power", lambda a, b: a**b, None, np.abs(tied(5, 7)) * 2, np.abs(tied(5, 7)) * 2)
case("power of numbers", lambda x: x**3 + 2**x + (x * x + 1) ** -0.3 + x**0, None, tied(21))
case("clip", lambda x: x.clamp(-1, 1.5), None, tied(40))
case("where", lambda a, b: ops.where(a > 0, a * b, b), lambda a, b: torch.where(a > 0, a * b, b), tied(4, 5), normal(5))
case("scalar", lambda a, b: a * b / (1 + b * b), None, normal(), normal())
case("detach", lambda x: x * x.detach(), None, normal(7))

# Reductions.
for name in ["sum", "mean", "amax", "amin", "prod", "logsumexp"]:
    case(name, lambda x, name=name: getattr(x, name)(1), None, tied(3, 7, 5))
case("sum of all", lambda x: x.sum() * x.mean() * x.max(), None, tied(2, 3, 19))
case("amax of two axes", lambda x: x.amax((0, 2), keepdim=True), None, tied(4, 3, 5))
case("cumsum", lambda x: x.cumsum(0), None, normal(19, 3))
case("long cumsum", lambda x: x.cumsum(0), None, normal(1100))
case("cumprod", lambda x: x.cumprod(1), None, tied(9, 6))
case("cummax", lambda x: ops.cummax(x, 1)[0], lambda x: x.cummax(1)[0], tied(3, 11))
case("var", lambda x: ops.var(x, 0, ddof=1), lambda x: x.var(0), normal(7, 5))
case("std", lambda x: ops.std(x, 1, ddof=1), lambda x: x.std(1), normal(3, 5) * np.float32([[1], [0], [1]]))
for order in (0.5, 1, 2, 3, math.inf):
    case(
        f"vector_norm {order}",
        lambda x, order=order: ops.vector_norm(x, 1, ord=order),
        lambda x, order=order: torch.linalg.vector_norm(x, order, 1),
        tied(3, 9) * np.float32([[1], [0], [1]]),
    )
case(
    "sort",
    lambda x: ops.sort(x, 0, descending=True),
    lambda x: x.sort(dim=0, descending=True, stable=True)[0],
    tied(13, 3),
)
case(
    "eigh",
    lambda x: ops.linalg.eigh(x + x.mT)[1] ** 2,
    lambda x: torch.linalg.eigh(x + x.mT)[1] ** 2,
    np.float32([[1, 2, 0], [0, -2, 1], [1, 0, 4]]),
)
case("topk", lambda x: x.topk(3)[0], None, normal(4, 11))

# Views.
case("reshape and transpose", lambda x: x.reshape(3, 4, 5).permute(2, 0, 1), None, normal(6, 10))
case("slices", lambda x: x[1:4, ::3] * x[0:3, 1::3] + x[2, :3] + x[3:, 6:].sum(), None, normal(5, 9))
case("reversed slice", lambda x: x[5::-2, ::-1], lambda x: x[[5, 3, 1]].flip(1), normal(7, 4))
case("split", lambda x: math.prod(ops.split(x, 3, 1)), lambda x: math.prod(x.chunk(3, 1)), normal(3, 15))
case("repeated indices", lambda x: x[:, [2, 2, 0, 2, 5]], None, normal(3, 7))
case("one index very often", lambda x: x[[0] * 300 + [9, 4]], None, normal(40, 3))
case(
    "concatenate",
    lambda a, b: ops.concatenate([a, b, a], 1),
    lambda a, b: torch.cat([a, b, a], 1),
    normal(3, 2),
    normal(3, 17),
)
case("broadcast", lambda x: x.expand(2, 3, 5), None, normal(3, 1))
case("roll, tile and triangles", lambda x: x.roll(2, 1).tile((2, 1)).tril(1) + x.diagonal().sum(), None, normal(3, 5))
for ours, theirs in {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}.items():
    case(
        f"pad {ours}",
        lambda x, mode=ours: ops.pad(x, [(0, 0), (1, 2), (3, 0)], mode),
        lambda x, mode=theirs: functional.pad(x, (3, 0, 1, 2), mode),
        normal(2, 4, 5),
    )
alike("pixel_shuffle", normal(1, 8, 3, 2), upscale_factor=2)

# Positions that are known only when the program runs.
case("take", lambda x, i: x[i], None, normal(7, 19), indices(7, 3, 5) - 3)
case("take of many", lambda x, i: x[:, i], None, normal(3, 11), indices(11, 300))
case("take of one", lambda x, i: x[i], None, normal(5, 3), indices(5))
case(
    "take clipped",
    lambda x, i: ops.take(x, i, 0, "clip"),
    lambda x, i: x[i.clamp(-5, 4)],
    normal(5, 3),
    np.int32([9, -9, 2, -1]),
)
case("take_along_axis", ops.take_along_axis, lambda x, i: x.gather(-1, i), normal(3, 5), indices(5, 3, 8))
for count in (9, 300):
    case(
        f"scatter_add of {count}",
        ops.scatter_add,
        lambda x, i, u: x.index_add(0, i, u),
        normal(5, 3),
        indices(5, count),
        normal(count, 3),
    )
case(
    "scatter_add clipped",
    lambda x, i, u: ops.scatter_add(x, i, u, mode="clip"),
    lambda x, i, u: x.index_add(0, i[1:], u[1:]),
    *(normal(5, 3), np.int32([7, 1, 1]), normal(3, 3)),
)
case(
    "scatter", ops.scatter, lambda x, i, u: x.scatter(-1, i, u), normal(2, 5), np.int32([[4, 0], [1, 2]]), normal(2, 2)
)
for ours, theirs in {"prod": "prod", "max": "amax", "min": "amin", "mean": "mean"}.items():
    case(
        f"scatter {ours}",
        lambda x, i, u, how=ours: ops.scatter(x, i, u, reduce=how),
        lambda x, i, u, how=theirs: x.scatter_reduce(-1, i, u, how),
        *(tied(5, 4) // 2, indices(4, 5, 7), tied(5, 7) // 2),
    )
case(
    "dynamic_slice",
    lambda x, i: ops.dynamic_slice(x, i, 3, 1),
    lambda x, i: x[:, i : i + 3],
    normal(2, 7),
    np.array(2, np.int32),
)
case(
    "dynamic_update",
    ops.dynamic_update,
    lambda x, u, i: torch.cat([x[:i], u, x[i + 2 :]]),
    normal(6, 3),
    normal(2, 3),
    np.array(3, np.int32),
)

# Products.
for left, right in [
    ((5, 19), (19, 7)),
    ((19,), (19, 7)),
    ((5, 19), (19,)),
    ((19,), (19,)),
    ((2, 3, 19), (19, 7)),
    ((2, 3, 19), (19,)),
    ((19,), (2, 19, 3)),
    ((5, 3), (2, 3, 4)),
    ((2, 1, 5, 3), (3, 3, 4)),
]:
    case(f"matmul {left} {right}", lambda a, b: a @ b, None, normal(*left), normal(*right))
case("matmul of a.T", lambda a, b: ops.matmul(a, b, True), lambda a, b: a.mT @ b, normal(2, 6, 5), normal(6, 3))
case("matmul of b.T", lambda a, b: ops.matmul(a, b, False, True), lambda a, b: a @ b.mT, normal(2, 5, 6), normal(3, 6))
case(
    "matmul of both", lambda a, b: ops.matmul(a, b, True, True), lambda a, b: a.mT @ b.mT, normal(6, 5), normal(2, 3, 6)
)
case(
    "einsum",
    lambda a, b: ops.einsum("iij,kj->ki", a, b),
    lambda a, b: torch.einsum("iij,kj->ki", a, b),
    normal(3, 3, 5),
    normal(4, 5),
)

_attend = functional.scaled_dot_product_attention
_heads = normal(2, 2, 5, 7), normal(2, 2, 9, 7), normal(2, 2, 9, 3)
_seen = (normal(2, 1, 5, 9) > 0) & (np.arange(5) != 2)[:, None]  # one query sees nothing
case("attention", ops.attention, _attend, *_heads)
case(
    "causal attention",
    lambda *x: ops.attention(*x, True, 0.7),
    lambda *x: _attend(*x, is_causal=True, scale=0.7),
    *_heads,
)
case(
    "attention with a bias", lambda q, k, v, bias: ops.attention(q, k, v, mask=bias), _attend, *_heads, normal(2, 1, 9)
)
case("masked attention", lambda q, k, v, mask: ops.attention(q, k, v, mask=mask), _attend, *_heads, _seen)
case(
    "attention with a finite fill",
    lambda q, k, v, mask: ops.attention(q, k, v, scale=1, mask=mask, fill=-2),
    lambda q, k, v, mask: torch.where(mask, q @ k.mT, -2).softmax(-1) @ v,
    *_heads,
    _seen,
)
case(
    "grouped attention",
    ops.attention,
    lambda *x: _attend(*x, enable_gqa=True),
    normal(1, 4, 5, 7),
    normal(1, 2, 9, 7),
    normal(1, 2, 9, 3),
)

# Norms and losses.
case("softmax", lambda x: x.softmax(0), None, normal(5, 19, scale=3))
case("log_softmax", lambda x: x.log_softmax(-1), None, normal(5, 19, scale=3))
case(
    "layer_norm",
    ops.layer_norm,
    lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    normal(3, 2, 19) + 50,
    normal(2, 19),
    normal(2, 19),
)
case("plain layer_norm", ops.layer_norm, lambda x: functional.layer_norm(x, [7]), normal(3, 7))
case("rms_norm", ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), normal(2, 3, 19), normal(19))
case(
    "batch_norm",
    ops.batch_norm,
    lambda x, mean, variance, w, b: ((x.mT - mean) * (variance + 1e-5).rsqrt() * w + b).mT,
    *(normal(3, 5, 7), normal(5), between(0.5, 2, 5), normal(5), normal(5)),
)
case(
    "batch_norm in training",
    lambda x, w, b: ops.batch_norm(x, None, None, w, b, training=True),
    lambda x, w, b: functional.batch_norm(x, None, None, w, b, training=True),
    *(normal(3, 5, 2, 7) + 3, normal(5), normal(5)),
)
case(
    "group_norm",
    lambda x, w: ops.group_norm(x, 2, w),
    lambda x, w: functional.group_norm(x, 2, w),
    normal(2, 6, 5),
    normal(6),
)
alike("local_response_norm", normal(2, 5, 3), size=3, alpha=0.5)
alike("normalize", normal(3, 7))
alike("mse_loss", normal(5, 7), normal(5, 7))
alike("cross_entropy", normal(7, 19, scale=3), indices(19, 7))
alike("cross_entropy", normal(3, 5, 4), indices(5, 3, 4), label="smoothed", ignore_index=2, label_smoothing=0.2)
alike("cross_entropy", normal(7, 5), between(0, 0.4, 7, 5), label="of probabilities", reduction="none")
case(
    "cross_entropy with weights",
    lambda x, i, w: ops.cross_entropy(x, i, w.detach(), label_smoothing=0.1),
    lambda x, i, w: functional.cross_entropy(x, i, w.detach(), label_smoothing=0.1),
    *(normal(6, 4), np.int32([0, 3, -100, 3, 1, 2]), between(0.5, 2, 4)),
)

# Windows.
alike("conv2d", normal(2, 3, 7, 6), normal(5, 3, 3, 2), normal(5), padding=1)
alike("conv2d", normal(2, 4, 9, 8), normal(6, 2, 3, 2), label="strided", stride=(2, 3), padding=(2, 0), groups=2)
alike("conv2d", normal(1, 4, 9, 8), normal(6, 2, 2, 3), label="dilated", dilation=(3, 2), padding=1, groups=2)
alike("conv2d", normal(2, 5, 6, 7), normal(5, 1, 3, 3), label="depthwise", padding=1, groups=5)
alike("conv2d", normal(2, 17, 4, 5), normal(3, 17, 1, 1), label="of one tap", stride=2, padding=1)
alike("conv1d", normal(2, 3, 11), normal(4, 3, 3), stride=2, dilation=2)
alike("conv3d", normal(1, 2, 4, 5, 4), normal(3, 2, 2, 3, 2), padding=1)
alike("conv_transpose2d", normal(2, 4, 3, 5), normal(4, 3, 3, 2), stride=2, padding=1, output_padding=1, groups=2)
alike("max_pool2d", tied(2, 3, 6, 8) // 2, kernel_size=2)
alike("max_pool2d", tied(2, 3, 8, 7) // 2, label="overlapping", kernel_size=3, stride=2, padding=1, ceil_mode=True)
alike("max_pool2d", tied(1, 2, 9, 7) // 2, label="dilated", kernel_size=(3, 2), stride=1, padding=1, dilation=2)
alike("max_pool2d", tied(2, 3, 4, 5) // 2, label="of all", kernel_size=(4, 5))
alike("max_pool3d", tied(1, 2, 4, 5, 4) // 2, kernel_size=2, stride=1)
alike("avg_pool2d", normal(2, 3, 7, 5), kernel_size=2)
alike(
    "avg_pool2d",
    normal(2, 3, 8, 7),
    label="padded",
    kernel_size=3,
    stride=2,
    padding=1,
    ceil_mode=True,
    count_include_pad=False,
)
alike("adaptive_avg_pool2d", normal(2, 3, 7, 5), output_size=(3, 2))
alike("adaptive_max_pool2d", tied(2, 3, 7, 5) // 2, output_size=(3, 2))
for mode in ("nearest", "bilinear", "bicubic"):
    alike("interpolate", normal(1, 2, 4, 5), label=mode, size=(7, 3), mode=mode)
alike("grid_sample", normal(1, 2, 4, 5), between(-1.1, 1.1, 1, 3, 3, 2), align_corners=False)


# Loops, branches and calls.
def _repeat(x, shared, *weights):
    def body(x, total, shared, weight):
        return [ops.tanh(x @ weight + shared), total + x.sum() * shared[0]]

    x, total = graph_of(x).repeat(3, body, [x, x[0, 0]], [shared], [weights])
    return x + total


def _repeat_in_python(x, shared, *weights):
    total = x[0, 0]
    for weight in weights:
        x, total = torch.tanh(x @ weight + shared), total + x.sum() * shared[0]
    return x + total


def _scan(state, rows, weight):
    def body(state, count, row):
        state = ops.sigmoid(state @ weight + row * count)
        return [state, count + 1], [state * row]

    (last, _), (results,) = graph_of(state).scan(body, [state, ops.zeros(graph_of(state), (), "int32")], [rows])
    return results + last


def _scan_in_python(state, rows, weight):
    results = []
    for count, row in enumerate(rows):
        state = torch.sigmoid(state @ weight + row * count)
        results.append(state * row)
    return torch.stack(results) + state


def _nested(x, rows):
    g = graph_of(x)

    def inner(x, row):
        return g.cond(row.sum() > 0, lambda: g.call(lambda: [ops.sin(x * row)]), lambda: [x * x - row * rows[0]])

    return g.scan(lambda x, row: (g.repeat(2, inner, [x], [row]), []), [x], [rows])[0][0]


def _nested_in_python(x, rows):
    for row in rows:
        for _ in range(2):
            x = torch.sin(x * row) if row.sum() > 0 else x * x - row * rows[0]
    return x


def _lstm_in_pytorch(x, hidden, cell, *weights):
    return torch.lstm(x, (hidden[None], cell[None]), weights, True, 1, 0.0, False, False, False)[0]


case("repeat", _repeat, _repeat_in_python, normal(3, 5), normal(5), *(normal(5, 5, scale=0.5) for _ in range(3)))
case("scan", _scan, _scan_in_python, normal(2, 17), normal(4, 2, 17), normal(17, 17, scale=0.3))
case(
    "nested regions",
    _nested,
    _nested_in_python,
    normal(5, scale=0.5),
    between(0.1, 0.6, 3, 5) * np.float32([[1], [-1], [1]]),
)
case("call", lambda x: graph_of(x).call(lambda a: [a * a, a + 1], x.exp())[0], lambda x: x.exp() ** 2, normal(5))
case(
    "lstm",
    lambda x, hidden, cell, *weights: ops.lstm(x, [hidden, cell], *weights)[0],
    _lstm_in_pytorch,
    *(normal(4, 2, 3), normal(2, 5), normal(2, 5), normal(20, 3), normal(20, 5), normal(20), normal(20)),
)
