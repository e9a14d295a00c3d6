"""Stacks of transformer encoder layers with random weights, as graphs and in PyTorch."""

from typing import NamedTuple

import numpy as np

import ipuflow as ipu
from ipuflow import ops

_EPS = 1e-6
_POOL = 1 << 23  # random numbers, of which each weight takes a run. Drawing them all would take longer than a build


class Encoder(NamedTuple):
    layers: int
    batch: int
    tokens: int
    width: int
    hidden: int
    heads: int
    normalises_first: bool = False  # or else last, as BERT does
    approximate: str = "none"  # of its GELU
    partials: str = "float16"

    def data(self):
        """The input, and the parameters by name."""
        rng = np.random.default_rng(0)
        pool = rng.standard_normal(_POOL, np.float32)
        small = (0.02 * pool).astype(np.float16)

        def drawn(values, *shape):
            start = rng.integers(_POOL - np.prod(shape))
            return values[start : start + np.prod(shape)].reshape(shape)

        square = (self.width, self.width)
        shapes = dict.fromkeys(("query", "key", "value", "out"), square)
        shapes |= {"up": (self.width, self.hidden), "down": (self.hidden, self.width)}
        parameters = {}
        for layer in range(self.layers):
            for name, shape in shapes.items():
                parameters[f"{layer}.{name}.weight"] = drawn(small, *shape)
                parameters[f"{layer}.{name}.bias"] = drawn(small, shape[1])
            for name in ("first_norm", "second_norm"):
                parameters[f"{layer}.{name}.weight"] = 1 + drawn(small, self.width)
                parameters[f"{layer}.{name}.bias"] = drawn(small, self.width)
        return drawn(pool, self.batch, self.tokens, self.width).astype(np.float16), parameters

    def pipeline(self, tiles=None):
        return ipu.Pipeline(*self.graph(), tiles=tiles)

    def graph(self):
        """With its inputs."""
        x, parameters = self.data()
        g = ipu.Graph()
        tensors = {name: g.parameter(name, array) for name, array in parameters.items()}

        def dense(x, name):
            return ops.matmul(x, tensors[f"{name}.weight"], partials=self.partials) + tensors[f"{name}.bias"]

        def norm(x, name):
            return ops.layer_norm(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"], _EPS)

        def attend(*operands):
            heads = [x.reshape(self.batch, self.tokens, self.heads, -1).transpose(0, 2, 1, 3) for x in operands]
            return ops.attention(*heads, partials=self.partials).transpose(0, 2, 1, 3).reshape(x.shape)

        first = g.input("x", x.shape, "float16")
        g.output("y", self._forward(first, dense, norm, attend, lambda x: ops.gelu(x, self.approximate)))
        return g, {"x": x}

    def first_item_in_pytorch(self):
        """In FP32."""
        import torch
        from torch.nn import functional

        x, parameters = self.data()

        def weight_and_bias(name):
            return (torch.tensor(parameters[f"{name}.{part}"]).float() for part in ("weight", "bias"))

        def dense(x, name):
            weight, bias = weight_and_bias(name)
            return x @ weight + bias

        def norm(x, name):
            return functional.layer_norm(x, [self.width], *weight_and_bias(name), _EPS)

        def attend(*operands):
            heads = [x.unflatten(-1, (self.heads, -1)).transpose(0, 1) for x in operands]
            return functional.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1)

        def gelu(x):
            return functional.gelu(x, approximate=self.approximate)

        return self._forward(torch.tensor(x[0]).float(), dense, norm, attend, gelu).numpy()

    def _forward(self, x, dense, norm, attend, gelu):
        def attention(x, layer):
            return dense(attend(*[dense(x, f"{layer}.{name}") for name in ("query", "key", "value")]), f"{layer}.out")

        def perceptron(x, layer):
            return dense(gelu(dense(x, f"{layer}.up")), f"{layer}.down")

        for layer in range(self.layers):
            for block, name in ((attention, f"{layer}.first_norm"), (perceptron, f"{layer}.second_norm")):
                x = x + block(norm(x, name), layer) if self.normalises_first else norm(x + block(x, layer), name)
        return x


BERT_BASE = Encoder(layers=12, batch=16, tokens=128, width=768, hidden=3072, heads=12)
SIGLIP = Encoder(22, 1, tokens=729, width=1152, hidden=4304, heads=16, normalises_first=True, approximate="tanh")
