"""Mixed precision: products are FP16, and whatever FP16 would spoil keeps its meaning."""

import numpy as np
import pytest
import scipy.special

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.primitive import Trait
from ipuflow.ir.verify import verify
from ipuflow.passes.precision import mixed_precision

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 16)).astype(np.float32)
W, V = RNG.standard_normal((2, 16, 16)).astype(np.float32) / 4
POSITIONS = np.arange(4090, 4094, dtype=np.int32)[:, None]
KEEP = np.tri(4, 16, -1, dtype=bool)  # the first row keeps nothing
FREQUENCIES = np.geomspace(1, 1e-4, 16, dtype=np.float32)[None]


class InNumPy:
    """The functions that the cases use, on arrays."""

    array = staticmethod(np.float64)
    softmax = staticmethod(lambda x: scipy.special.softmax(np.float32(x), -1))
    sigmoid = staticmethod(scipy.special.expit)

    def __getattr__(self, name):
        return getattr(np, name)


class InGraph:
    def __init__(self, g):
        self.g = g

    def array(self, value):
        return self.g.parameter(f"p{len(self.g.parameters)}", np.float32(value))

    def __getattr__(self, name):
        return getattr(ops, name)


def normalised(m, h, eps):
    return h / m.sqrt(m.mean(h * h, axis=-1, keepdims=True) + eps)


# Each has its input, its function, and the dtypes of its products' operands.
CASES = {
    "dense layers": (X, lambda m, x: m.tanh(x @ m.array(W) + m.array(V[0])) @ m.array(V), "hh"),
    "angles from a product": (POSITIONS, lambda m, p: m.cos(p.astype("f4") @ m.array(FREQUENCIES)) @ m.array(W), "fh"),
    "angles from floats": (np.float32(POSITIONS), lambda m, p: m.sin(p * m.array(FREQUENCIES)) @ m.array(W), "h"),
    "integers": (POSITIONS * 100, lambda m, p: p.astype("f4") @ m.array(W[:1]) - 409000 * m.array(W[:1]), "f"),
    "pixels": (np.int32(abs(X) * 80), lambda m, p: (p.astype("f4") / 255) @ m.array(W), "h"),
    "a large input": (abs(X) * 3e6, lambda m, x: m.log(x) @ m.array(W), "h"),
    "a large offset": (X + 180000, lambda m, x: (x - 180000) / 8, ""),
    "tiny weights": (X, lambda m, x: (x @ m.array(W * 1e-7)) @ m.array(V * 1e7), "ff"),
    "small weights twice": (X, lambda m, x: (x @ m.array(W * 5e-4) @ m.array(V * 5e-4)) * 4e6, "hf"),
    "a tiny scale": (X, lambda m, x: ((x @ m.array(W)) * 1e-9) @ m.array(V) * 1e9, "hf"),
    "a guard": (0 * X, lambda m, x: (h := x @ m.array(W)) / (abs(h) + 1e-8) @ m.array(V) + 1, "hh"),
    "a clipped logarithm": (X, lambda m, x: m.log(m.maximum(x @ m.array(0 * W), 1e-10)), "h"),
    "a logarithm of a probability": (X, lambda m, x: m.log(m.sigmoid(x @ m.array(W) - 40)), "h"),
    "statistics": (X * 2000, lambda m, x: normalised(m, x @ m.array(W * 100), 1e-12) @ m.array(V), "hh"),
    "a mask of -1e9": (X, lambda m, x: m.softmax(x @ m.array(W) + m.array(~KEEP * -1e9)) @ m.array(V), "hh"),
    "a mask of -10,000": (X, lambda m, x: m.softmax(x @ m.array(W) + m.array(~KEEP * -1e4)) @ m.array(V), "hh"),
    "computed weights": (X, lambda m, x: x @ (m.array(W * 1e5) / m.array(abs(V[0]) * 1e5 + 1e5)).T, "h"),
    "tiny computed weights": (X, lambda m, x: x @ (m.array(W * 1e-7) * m.array(V)) * 1e7, "f"),
    "infinity": (X, lambda m, x: m.exp(m.where(x > 0, x @ m.array(W), -np.inf)) @ m.array(V), "hf"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_its_meaning(name):
    x, function, products = CASES[name]
    g = ipu.Graph()
    g.output("y", function(InGraph(g), g.input("x", x.shape, x.dtype)))
    mixed = mixed_precision(g.traced())
    verify(mixed.computation)
    nodes = mixed.computation.nodes
    operands = [nodes[node.inputs[0]].dtype for node in nodes if node.has(Trait.PRODUCT)]
    assert operands == [{"h": "float16", "f": "float32"}[letter] for letter in products]

    y = ipu.Pipeline(ipu.Graph.from_traced(mixed), {"x": x}, tiles=1).run(check=False).outputs["y"]
    expected = function(InNumPy(), x)
    # A few roundings to FP16, of 5e-4 each.
    np.testing.assert_allclose(y, expected, rtol=0, atol=3e-3 * np.abs(expected).max())


def test_a_transformer_block_stores_only_halves_and_takes_partials():
    g = ipu.Graph()
    m = InGraph(g)
    x = m.array(W)[g.input("ids", (4,), "int32")] + m.array(X)
    mask = (1 - g.input("keep", (4,), "int32").astype("float32")) * float(np.finfo(np.float32).min)
    x = ops.layer_norm(x + ops.attention(x @ m.array(W), x, x, mask=mask), m.array(V[0]), m.array(V[1] * 1e-9))
    g.output("y", x + ops.gelu(x @ m.array(V) + m.array(0 * V[0])) @ m.array(W))
    nodes = mixed_precision(g.traced(), partials="float16").computation.nodes
    assert {node.shape for node in nodes if node.dtype == "float32"} == {(), (4,), (1, 4)}
    assert {node.options.partials for node in nodes if node.has(Trait.PRODUCT)} == {"float16"}
