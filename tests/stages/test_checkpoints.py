import numpy as np
from helpers import normal

import ipuflow as ipu
from ipuflow.ir.primitives.elementwise import ABS


def test_the_first_wrong_operator_is_named_with_its_line_and_pass(monkeypatch):
    g = ipu.Graph()

    def body(x):
        doubled = x * 2
        size = ipu.ops.abs(doubled)
        return [ipu.ops.softmax(size) * 0 + size]

    g.output("y", g.repeat(6, body, [g.input("x", (3, 20), "float32") + 1])[0])
    pipeline = ipu.Pipeline(g, {"x": np.zeros((3, 20), np.float32)}, tiles=2)
    assert pipeline.checkpoints().passed
    # So the chip seems wrong once x reaches 8:
    monkeypatch.setitem(vars(ABS), "reference", lambda options, x: np.minimum(x, 5))
    check = pipeline.checkpoints()
    assert check.passed is False
    assert f"test_checkpoints.py:{body.__code__.co_firstlineno + 2}: abs_0, in pass 3, differs" in check.reason


def test_a_tighter_tolerance_finds_where_precision_is_lost(rng):
    g = ipu.Graph()
    x, w = g.input("x", (8, 512), "float16"), g.parameter("w", normal(rng, (512, 512)))
    g.output("y", ipu.ops.matmul(x @ w / 16, w, partials="float16") + 1)
    check = ipu.Pipeline(g, {"x": normal(rng, (8, 512))}, tiles=4).checkpoints(tolerance=2e-4)
    assert ": matmul_1 differs from NumPy" in check.reason
