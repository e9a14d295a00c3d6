"""A computation prints as text, which parses back to the same computation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import ipuflow as ipu
from ipuflow import ops
from ipuflow.cache.results import literal
from ipuflow.ir.parsing import from_text
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ops.layers.packed import packed_matmul, packed_rows
from ipuflow.passes.sequence import run_passes
from ipuflow.target.packing import Packing

DOUBLE = ipu.kernel("def double(y: Out[float32], x: In[float32], n: int32):\n    for i in range(n): y[i] = 2 * x[i]\n")


def with_everything():
    g = ipu.Graph()
    x = g.input("x (it's odd), # 1", (2, 4, 6, 6), "float32", accepts="float64")
    index = g.input("index", (), "int32")
    w = g.parameter("w", np.ones((4, 4, 3, 3), np.float32))
    y = ops.conv2d(ops.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 1]), w, padding="same")
    y = ops.conv2d(y, w[:, :1], padding=1, groups=4)
    y = ops.max_pool2d(ops.relu(y), 2)[::-1, 1:, :, [2, 0]].reshape(6, 6)
    y = ops.attention(y, y, y.T, causal=True, mask=y > float("-inf")) @ ops.matmul(y, y, tiles=range(1, 3))
    y = ops.layer_norm(ops.rms_norm(ops.log_softmax(ops.softmax(y))), y[0], y[1]) * -0.0 + float("nan")
    y = ops.dynamic_update(y, ops.dynamic_slice(ops.cumsum(y, 0), index, 2), index)
    y = ops.scatter_add(y, ops.arange(g, 3), y[ops.arange(g, 3)]) + ops.broadcast_to(ops.uniform(g, (6,)), (6, 6))
    y = ops.scatter_add(y, ops.arange(g, 300) % 6, 1) + ops.sort(y.reshape(2, 18)).reshape(6, 6)
    y = ops.sparse_matmul(
        sparse.eye_array(6), ops.linalg.solve_triangular(y, ops.fft.fft(y.reshape(-1, 2)).reshape(6, 6))
    )
    packing = Packing("int4", 6, 6)
    packed = g.input("packed", packing.shape, "uint16")
    y = packed_matmul(packed_rows(packed, packing, ops.arange(g, 6)) + y.astype("float16"), packed, packing, "float32")
    part = ipu.tiles.Partition((6, 6), range(2), halo=1)
    y = ipu.tiles.map(DOUBLE, (6, 6), ipu.tiles.place(part.join(part.split(y)), range(3)), 6)
    (y,), (rows,) = g.scan(lambda y, row: ([y + row], [row * 2]), [y], [y])
    (y,) = g.repeat(2, lambda y, other: g.call(lambda: [y + other]), [y], iterated=[[y, rows]])
    (y,) = g.while_loop(lambda y: ops.max(y) < 3, lambda y: g.cond(index > 0, lambda: [y + 1], lambda: [y * 2]), [y])
    y, cycles = g.timed(ops.gelu, y)
    buffer, total = g.host_buffer("buffer", (9, 6), "float32"), g.state("total", (6, 6), "float32")
    buffer.write(index, buffer.read(1, 2))
    g.send("out", g.receive("in", (3,), "bool"))
    g.print("cycles", cycles)
    g.assert_true(y > 0)
    g.update(total, y)
    with g.entry("other"):
        g.output("sum", total)
    return g.traced().computation


@pytest.mark.parametrize("transform", [lambda computation: computation, run_passes], ids=["written", "optimized"])
def test_every_kind_of_option_parses_back(transform):
    computation = transform(with_everything())
    assert literal(from_text(computation.text()), "it").digest == literal(computation, "it").digest


def collectives():
    g = ipu.Graph()
    g.output("y", ops.reduce_scatter(ops.all_gather(g.input("x", (3,), "float32")), "max"))
    return g.traced(replicas=2).computation


def test_collectives_parse_back():
    assert from_text(collectives().text()) == collectives()


def test_the_sample_has_every_class_of_options():
    computation = with_everything()
    found = {type(node.options) for node in (*computation.nodes, *run_passes(computation).nodes, *collectives().nodes)}
    missing = {primitive.options for primitive in PRIMITIVES.values()} - found
    assert not missing


def test_a_graph_prints_as_it_was_written():
    g = ipu.Graph()
    x = g.input("x", (3, 8), "float16")
    g.output("y", ops.softmax(x @ g.parameter("w", np.ones((8, 4), np.float16))))
    assert str(g).splitlines() == [
        "%0 = parameter(name='w'): float16[8, 4]  @parameter_0",
        "entry(name='run')  @entry_0",
        "  %2 = input(name='x'): float16[3, 8]  @input_0",
        "  %3 = matmul(%2, %0): float16[3, 4]  @matmul_0",
        "  %4 = softmax(%3, axis=1): float16[3, 4]  @softmax_0",
        "  %5 = output(%4, name='y'): float16[3, 4]  @output_0",
    ]


START = "entry(name='run')\n  %x = input(name='x'): float32[4]\n"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("%y = add %x", "line 3 is no node"),
        ("%y = frobnicate(%x): float32[4]", "line 3: 'frobnicate' is not defined"),
        ("%y = exp(%z): float32[4]", "line 3: 'z' is not defined"),
        ("%y = exp(%x): float64[4]", "line 3: 'float64' is not defined"),
        ("%y = exp(%x, fast=True): float32[4]", "line 3: the options of exp are wrong"),
        ("%y = softmax(%x, axis=print(1)): float32[4]", "line 3: 'print' is not defined"),
        ("%y = softmax(%x, axis=1 + 1): float32[4]", "1 \\+ 1 is no literal"),
    ],
)
def test_a_mistake_is_named_with_its_line(line, complaint):
    with pytest.raises(ipu.Error, match=complaint):
        from_text(f"{START}  {line}")


TEXT = with_everything().text()


@settings(max_examples=150)
@given(st.integers(0, len(TEXT)), st.integers(0, 6), st.text("%(),:=[]{}-0123456789'@ \nax", max_size=3))
def test_damaged_text_is_refused_or_is_a_legal_graph(start, removed, inserted):
    try:
        computation = from_text(TEXT[:start] + inserted + TEXT[start + removed :])
    except ipu.Error:
        assert removed or inserted
    else:
        assert from_text(computation.text()).text() == computation.text()
