"""Batches of sequences as one matrix."""

import numpy as np
import pytest
from helpers import relative_rms
from ir_text import assert_rewrites

import ipuflow as ipu
from ipuflow import ops
from ipuflow.passes.flatten import flatten_batches


def test_the_work_around_a_dense_layer_is_flattened_with_it():
    before = """
        %w = parameter(name='w'): float32[4, 5]
        %b = parameter(name='b'): float32[5]
        %p = parameter(name='p'): float32[3, 4]
        entry(name='run')
          %x = input(name='x'): float32[2, 3, 4]
          %placed = add(%x, %p): float32[2, 3, 4]
          %total = sum(%placed, axes=(2,)): float32[2, 3, 1]
          %scaled = divide(%placed, %total): float32[2, 3, 4]
          %product = matmul(%scaled, %w): float32[2, 3, 5]
          %biased = add(%product, %b): float32[2, 3, 5]
          %y = output(%biased, name='y'): float32[2, 3, 5]
    """
    after = """
        %w = parameter(name='w'): float32[4, 5]
        %b = parameter(name='b'): float32[5]
        %p = parameter(name='p'): float32[3, 4]
        entry(name='run')
          %x = input(name='x'): float32[2, 3, 4]
          %placed = add(%x, %p): float32[2, 3, 4]
          %rows = reshape(%placed): float32[6, 4]
          %total = sum(%rows, axes=(1,)): float32[6, 1]
          %scaled = divide(%rows, %total): float32[6, 4]
          %product = matmul(%scaled, %w): float32[6, 5]
          %biased = add(%product, %b): float32[6, 5]
          %batch = reshape(%biased): float32[2, 3, 5]
          %y = output(%batch, name='y'): float32[2, 3, 5]
    """
    assert_rewrites(flatten_batches, before, after)


@pytest.mark.parametrize("seed", range(4))
def test_a_loop_of_dense_layers_with_every_kind_of_broadcast_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    batch, tokens, width = (int(size) for size in rng.integers(2, [5, 12, 40]))
    shapes = [(), (width,), (1, 1, width), (tokens, 1), (batch, 1, width), (batch, tokens, 1), (batch, tokens, width)]
    terms = [rng.standard_normal(shapes[number]).astype(np.float32) for number in rng.permutation(len(shapes))]
    weights = [rng.standard_normal((width, width), np.float32) / width for _ in range(2)]
    x = rng.standard_normal((batch, tokens, width), np.float32)

    def layer(library, x, weight, terms):
        y = x @ weight
        for number, term in enumerate(terms):
            y = library.tanh(y + term) - library.mean(y, axis=(seed + number) % 3, keepdims=True)
        return x + y

    g = ipu.Graph()
    given = [g.parameter(f"term{number}", term) for number, term in enumerate(terms)]
    stack = [g.parameter(f"w{number}", weight) for number, weight in enumerate(weights)]
    first = g.input("x", x.shape, "float32")
    (y,) = g.repeat(2, lambda x, weight: [layer(ops, x, weight, given)], [first], iterated=[stack])
    g.output("y", y)
    expected = layer(np, layer(np, x, weights[0], terms), weights[1], terms)
    assert relative_rms(ipu.Pipeline(g, {"x": x}, tiles=4).run(check=False).outputs["y"], expected) < 1e-5
