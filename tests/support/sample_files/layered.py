"""A small model of identical layers, which the compiler rolls into a loop if there are enough."""

import numpy as np

import ipuflow as ipu
from ipuflow import ops

WIDTH = 32


def layered(layers, tiles=2, scales=None, **how):
    """`scales` multiplies the last weights of some layers, by their numbers."""
    rng, g = np.random.default_rng(0), ipu.Graph()

    def dense(x, name, scale=1):
        weights = scale * rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH))
        return x @ g.parameter(name, weights.astype(np.float16))

    x = g.input("x", (16, WIDTH), "float16")
    for number in range(layers):
        with g.scope(f"blocks.{number}"):
            with g.scope("gated"):
                normal = ops.layer_norm(x)
                with g.scope("gate"):
                    gate = dense(normal, f"{number}.gate")
                with g.scope("up"):
                    up = dense(normal, f"{number}.up")
                hidden = ops.tanh(gate) * up
            x = x + dense(hidden, f"{number}.down", (scales or {}).get(number, 1))
    g.output("y", x)
    return ipu.Pipeline(g, {"x": rng.normal(size=(16, WIDTH)).astype(np.float16)}, tiles=tiles, **how)
