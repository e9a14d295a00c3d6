"""SigLIP's vision tower with random weights: as a graph in FP16, and in NumPy to check that."""

from typing import NamedTuple

import numpy as np

from ipuflow import ops

_EPS = 1e-6
_SMALL = 0.02  # the deviation of biases, and of a norm's weights about 1
_POOL = 1 << 23  # random numbers, of which each weight takes a run. Drawing them all would take longer than a build


class SigLIP(NamedTuple):
    """The defaults are the sizes of So400m/14, on images of 378 x 378."""

    depth: int = 27
    tokens: int = 729
    patch: int = 588
    width: int = 1152
    hidden: int = 4304
    heads: int = 16

    def random_weights(self, seed):
        rng = np.random.default_rng(seed)
        pool = rng.standard_normal(max(_POOL, 2 * self.width * max(self.hidden, 3 * self.width)), np.float32)
        by_deviation = {}

        def drawn(deviation, *shape):
            if deviation not in by_deviation:
                by_deviation[deviation] = (deviation * pool).astype(np.float16)
            start = rng.integers(len(pool) - np.prod(shape))
            return by_deviation[deviation][start : start + np.prod(shape)].reshape(shape)

        width = self.width
        perceptron = {"up": (width, self.hidden), "down": (self.hidden, width)}
        encoder = {"qkv": (width, 3 * width), "out": (width, width)} | perceptron
        head = dict.fromkeys(("query", "key", "value", "out"), (width, width)) | perceptron
        blocks = {f"layer{number}": encoder for number in range(self.depth)} | {"head": head}
        shapes = {f"{block}.{name}": shape for block, own in blocks.items() for name, shape in own.items()}

        weights = {"positions": drawn(width**-0.5, self.tokens, width), "probe": drawn(width**-0.5, 1, 1, width)}
        for name, shape in ({"stem": (self.patch, width)} | shapes).items():
            weights[f"{name}.weight"] = drawn((2 / sum(shape)) ** 0.5, *shape)
            weights[f"{name}.bias"] = drawn(_SMALL, shape[1])
        for name in (f"{block}.{norm}" for block in blocks for norm in ("first_norm", "second_norm")):
            weights[f"{name}.weight"] = 1 + drawn(_SMALL, width)
            weights[f"{name}.bias"] = drawn(_SMALL, width)
        return weights

    def embed(self, patches, layers):
        """From (batch, tokens, patch) to (batch, 1, width). `layers` is `ChipOperators` or `NumpyOperators`."""
        x = layers.dense(patches, "stem") + layers.weight("positions")
        for block in (f"layer{number}" for number in range(self.depth)):
            qkv = layers.dense(layers.norm(x, f"{block}.first_norm"), f"{block}.qkv")
            parts = (qkv[..., first : first + self.width] for first in range(0, 3 * self.width, self.width))
            x = x + layers.dense(self._attend(layers, *parts), f"{block}.out")
            x = x + _perceptron(x, layers, block)

        x = layers.norm(x, "head.first_norm")
        query = layers.dense(layers.weight("probe"), "head.query")
        pooled = self._attend(layers, query, layers.dense(x, "head.key"), layers.dense(x, "head.value"))
        x = layers.dense(pooled, "head.out")
        return x + _perceptron(x, layers, "head")

    def _attend(self, layers, *operands):
        by_head = (x.reshape(*x.shape[:2], self.heads, -1).transpose(0, 2, 1, 3) for x in operands)
        mixed = layers.attention(*by_head).transpose(0, 2, 1, 3)
        return mixed.reshape(*mixed.shape[:2], self.width)


def _perceptron(x, layers, block):
    hidden = layers.dense(layers.norm(x, f"{block}.second_norm"), f"{block}.up")
    return layers.dense(layers.gelu(hidden), f"{block}.down")


class ChipOperators:
    def __init__(self, graph, weights):
        self.graph = graph
        self.weights = weights

    def weight(self, name):
        return self.graph.parameter(name, self.weights[name])

    def dense(self, x, name):
        with self.graph.scope(name):
            return ops.matmul(x, self.weight(f"{name}.weight"), partials="float16") + self.weight(f"{name}.bias")

    def norm(self, x, name):
        with self.graph.scope(name):
            return ops.layer_norm(x, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"), _EPS)

    def attention(self, q, k, v):
        return ops.attention(q, k, v, partials="float16")

    def gelu(self, x):
        return ops.gelu(x, approximate="tanh")


class NumpyOperators:
    """In FP32."""

    def __init__(self, weights):
        self.weights = weights

    def weight(self, name):
        return self.weights[name].astype(np.float32)

    def dense(self, x, name):
        return x @ self.weight(f"{name}.weight") + self.weight(f"{name}.bias")

    def norm(self, x, name):
        normalised = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPS)
        return normalised * self.weight(f"{name}.weight") + self.weight(f"{name}.bias")

    def attention(self, q, k, v):
        scores = q @ k.mT * q.shape[-1] ** -0.5
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights @ v / weights.sum(-1, keepdims=True)

    def gelu(self, x):
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
