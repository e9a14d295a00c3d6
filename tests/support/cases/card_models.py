"""Small graphs for the tests of several cards, each with its meaning in NumPy."""

import numpy as np

import ipuflow as ipu
from ipuflow import ops


def weights(count, width, seed=0):
    return (np.random.default_rng(seed).standard_normal((count, width, width)) / np.sqrt(width)).astype(np.float32)


def layers(g, x, stack, form):
    """x + tanh(x @ w) for each matrix of the stack: written out, as a `repeat`, or as a `scan`."""

    def layer(x, w):
        return x + ops.tanh(x @ w)

    if form == "scan":
        return g.scan(lambda x, w: ([layer(x, w)], []), [x], [g.parameter("w", stack)])[0][0]
    matrices = [g.parameter(f"w{number}", matrix) for number, matrix in enumerate(stack)]
    if form == "repeat":
        return g.repeat(len(stack), lambda x, w: [layer(x, w)], [x], iterated=[matrices])[0]
    for w in matrices:
        x = layer(x, w)
    return x


def residual_net(stack, form="written out", batch=4):
    g = ipu.Graph()
    g.output("y", layers(g, g.input("x", (batch, stack.shape[1]), "float32"), stack, form))
    return g


def in_numpy(x, stack):
    for w in stack:
        x = x + np.tanh(x @ w)
    return x


def two_cards(second):
    """`second(g, doubled x, i)` is the output, and is built on card 1."""
    g = ipu.Graph()
    x = g.input("x", (8,), "float32")
    i = g.input("i", (1,), "int32")
    with g.card(0):
        doubled = 2 * x
    with g.card(1):
        g.output("y", second(g, doubled, i))
    return g


def inputs_with(i):
    return {"x": np.arange(8, dtype=np.float32), "i": np.int32([i])}
