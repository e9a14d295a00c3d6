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


def doubled(x, reference=None):
    kernel = ipu.kernel("def double(y: Out[float32], x: In[float32]):\n    y[0] = x[0] * 2\n")
    return ipu.tiles.map(kernel, x.shape, x, reference=reference)


def checkpoints_of(function):
    g = ipu.Graph()
    g.output("y", function(g, g.input("x", (2, 1), "float32")))
    return ipu.Pipeline(g, {"x": np.float32([[1], [3]])}, tiles=2).checkpoints()


def test_an_operator_with_no_reference_is_not_said_to_match():
    check = checkpoints_of(lambda g, x: doubled(x) + 1)
    assert check.passed is None
    assert "double has no NumPy reference" in check.reason


def test_the_operators_after_one_with_no_reference_are_still_checked():
    check = checkpoints_of(lambda g, x: doubled(doubled(x), reference=lambda x: x * 3))
    assert check.passed is False
    assert ": double_1 differs from NumPy in 2 of 2 elements" in check.reason


def test_a_branch_that_is_not_taken_has_nothing_to_compare():
    def branch(g, x):
        total = g.state("total", x.shape, x.dtype)
        g.update(total, total + x)
        return g.cond(ipu.ops.max(x) > 0, lambda: [x + 1], lambda: [x - 1])[0]

    assert checkpoints_of(branch).passed


def test_a_result_that_is_wrong_only_in_an_early_pass_is_found():
    def rows(g, x):
        def body(row):
            return [], [doubled(row.reshape(1, 1), reference=lambda x: np.where(x > 2, 2 * x, 0))]

        return g.scan(body, [], [x])[1][0]

    assert checkpoints_of(rows).passed is False
