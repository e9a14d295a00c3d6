"""Each pass on a small graph, before and after; and what all of them must keep."""

from dataclasses import replace

import numpy as np
from ir_text import assert_rewrites

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.passes.decompose import decompose
from ipuflow.passes.inline import inline_calls
from ipuflow.passes.join import join_dense_layers
from ipuflow.passes.sequence import run_passes


def test_a_call_is_inlined_and_its_unused_result_dropped():
    before = """
        entry(name='run')
          %x = input(name='x'): float32[4]
          %both = call(name='f'): {float32[4], float32[4]}
            %a = exp(%x): float32[4]  @exp_0
            %b = log(%x): float32[4]  @log_0
            return(%a, %b)
          %second = result(%both, position=1): float32[4]
          %y = output(%second, name='y'): float32[4]
    """
    after = """
        entry(name='run')
          %x = input(name='x'): float32[4]
          %b = log(%x): float32[4]  @log_0
          %y = output(%b, name='y'): float32[4]
    """
    assert_rewrites(inline_calls, before, after)


def test_a_norm_is_decomposed_in_fp32_within_its_operation():
    before = """
        entry(name='run')
          %x = input(name='x'): float16[2, 4]
          %n = rms_norm(%x, axes=(1,), eps=0.5): float16[2, 4]  @rms_norm_0
          %y = output(%n, name='y'): float16[2, 4]
    """
    after = """
        entry(name='run')
          %x = input(name='x'): float16[2, 4]
          %wide = cast(%x): float32[2, 4]  @rms_norm_0
          %squares = square(%wide): float32[2, 4]  @rms_norm_0
          %total = sum(%squares, axes=(1,)): float32[2, 1]  @rms_norm_0
          %count = constant(value=4.0): float32[]  @rms_norm_0
          %mean = divide(%total, %count): float32[2, 1]  @rms_norm_0
          %eps = constant(value=0.5): float32[]  @rms_norm_0
          %guarded = add(%mean, %eps): float32[2, 1]  @rms_norm_0
          %scale = rsqrt(%guarded): float32[2, 1]  @rms_norm_0
          %scaled = multiply(%wide, %scale): float32[2, 4]  @rms_norm_0
          %n = cast(%scaled): float16[2, 4]  @rms_norm_0
          %y = output(%n, name='y'): float16[2, 4]
    """
    assert_rewrites(decompose, before, after)


def test_transposed_weights_are_joined_by_rows(rng):
    weights = rng.standard_normal((48, 8), dtype=np.float32)
    given = rng.standard_normal((3, 8), dtype=np.float32)
    g = ipu.Graph()
    x = g.input("x", given.shape, "float32")
    for name, rows in {"q": weights[:16], "k": weights[16:]}.items():
        g.output(f"{name}_out", ipu.ops.matmul(x, g.parameter(name, rows), transpose_b=True))
    pipeline = ipu.Pipeline(g, {"x": given}, tiles=2)
    assert str(pipeline.optimized.compute()).count("matmul(") == 1
    outputs = pipeline.run().outputs
    np.testing.assert_allclose(np.hstack([outputs["q_out"], outputs["k_out"]]), given @ weights.T, atol=1e-5)


def test_dense_layers_are_joined_unless_their_weight_is_shared():
    before = """
        %q = parameter(name='q'): float16[8, 16]
        %k = parameter(name='k'): float16[8, 32]
        %tied = parameter(name='tied'): float16[8, 16]
        entry(name='run')
          %x = input(name='x'): float16[3, 8]
          %a = matmul(%x, %q): float16[3, 16]  @matmul_0
          %b = matmul(%x, %k): float16[3, 32]  @matmul_1
          %c = matmul(%x, %tied): float16[3, 16]  @matmul_2
          %all = concatenate(%a, %b, %c, axis=1): float16[3, 64]
          %y = output(%all, name='y'): float16[3, 64]
          %z = output(%tied, name='z'): float16[8, 16]
    """
    after = """
        %tied = parameter(name='tied'): float16[8, 16]
        %qk = parameter(name='q+k', parts=(('q', 16), ('k', 32))): float16[8, 48]
        entry(name='run')
          %x = input(name='x'): float16[3, 8]
          %ab = matmul(%x, %qk): float16[3, 48]  @matmul_0+matmul_1
          %a = slice(%ab, axis=1, kept=range(0, 16)): float16[3, 16]  @matmul_0+matmul_1
          %b = slice(%ab, axis=1, kept=range(16, 48)): float16[3, 32]  @matmul_0+matmul_1
          %c = matmul(%x, %tied): float16[3, 16]  @matmul_2
          %all = concatenate(%a, %b, %c, axis=1): float16[3, 64]
          %y = output(%all, name='y'): float16[3, 64]
          %z = output(%tied, name='z'): float16[8, 16]
    """
    assert_rewrites(join_dense_layers, before, after)


def encoder(rng, layers):
    """As exporters write one: the mask is made inside the first layer. Also returns what NumPy gives for it."""
    g = ipu.Graph()
    inputs = {"x": rng.standard_normal((5, 16), np.float32), "keep": np.int32([1, 1, 0, 1, 0])}
    x, keep = g.input("x", (5, 16), "float32"), g.input("keep", (5,), "int32")
    expected, mask = inputs["x"].astype(np.float64), None
    for layer in range(layers):
        weights, biases = rng.standard_normal((3, 16, 16), np.float32) / 4, rng.standard_normal((3, 16), np.float32)
        with g.scope("encoder"), g.scope(str(layer)):
            q, k, v = (
                x @ g.parameter(f"w{layer}.{n}", weights[n]) + g.parameter(f"b{layer}.{n}", biases[n]) for n in range(3)
            )
            mask = (keep - 1) * 1e9 if mask is None else mask
            with g.scope("attention"):
                x = ops.rms_norm(x + ops.softmax(q @ k.T + mask) @ v)
        q, k, v = expected @ weights + biases[:, None]
        scores = np.exp(q @ k.T) * inputs["keep"]
        expected = expected + scores / scores.sum(1, keepdims=True) @ v
        expected /= np.sqrt((expected**2).mean(1, keepdims=True) + 1e-6)
    g.output("y", x)
    return g, inputs, expected


def test_joined_layers_roll_and_keep_their_scopes_and_lines(rng):
    traced = encoder(rng, layers=5)[0].traced()
    optimized = replace(traced, computation=run_passes(traced.computation))
    nodes = optimized.computation.nodes
    assert [node.options.count for node in nodes if node.primitive is REPEAT] == [5]
    products = [label for node, label in zip(nodes, optimized.node_labels, strict=True) if node.has(Trait.PRODUCT)]
    assert [label.scope for label in products] == ["encoder.0", "encoder.0.attention", "encoder.0.attention"]
    assert all("test_sequence.py:" in label.source for label in optimized.node_labels)


def test_a_package_takes_joined_parameters_by_their_own_names(rng, tmp_path):
    g, inputs, expected = encoder(rng, layers=3)
    (tmp_path / "encoder.ipuexe").write_bytes(ipu.Pipeline(g, tiles=3).package.compute())
    with ipu.load(tmp_path / "encoder.ipuexe", g.traced().parameters) as session:
        np.testing.assert_allclose(session.run(inputs)["y"], expected, atol=1e-4)
