import numpy as np
import pytest

import ipuflow as ipu

HALF = np.zeros((3, 4), np.float16)


def finished(g, x):
    g.output("y", x)
    return g


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda g, x: x @ x, r"shapes \(3, 4\) and \(3, 4\): the first has 4 columns and the second has 3 rows"),
        (lambda g, x: x + g.input("b", (3,), "float16"), r"shapes \(3, 4\) and \(3,\)"),
        (lambda g, x: g.input("a", (2, 3, 4), "f2") @ g.input("b", (5, 4, 3), "f2"), "leading axes"),
        (lambda g, x: g.parameter("w", np.zeros(3)), r"is float64.*\.astype\(np\.float32\)"),
        (lambda g, x: g.parameter("w", [1.0]), "must be a NumPy array"),
        (lambda g, x: g.input("x", (1,), "float16"), r'"x" is already used at .*test_mistakes\.py:\d+'),
        (lambda g, x: g.input("e", (0, 3), "float16"), "each at least 1"),
        (lambda g, x: g.input("e", (2.5,), "float16"), "tuple of integers"),
        (lambda g, x: g.input("e", (2,), "bfloat16"), "is bfloat16, but a tensor is float16, float32"),
        (lambda g, x: g.input("e", (2,), "complex64"), "keep the real and imaginary parts apart"),
        (lambda g, x: g.repeat(3, lambda a, row: [a + row], [x[0]], iterated=[x]), "use g.scan"),
        (lambda g, x: g.repeat(3, lambda a, row: [a + row], [x[0]], iterated=x), "use g.scan"),
        (lambda g, x: HALF + x, "g.parameter"),
        (lambda g, x: HALF @ x, "g.parameter"),
        (lambda g, x: x + ipu.Graph().input("x", (1,), "float16"), "two different graphs"),
        (lambda g, x: ipu.ops.gelu(x, approximate="fast"), "'none' or 'tanh'"),
        (lambda g, x: ipu.ops.softmax(x, dim=0), r"'dim'; call it as softmax\(x, axis=-1\)"),
        (lambda g, x: ipu.ops.arange(5), r"arange\(graph, start"),
        (lambda g, x: ipu.ops.arange(g, 2**31 - 1, 2**31 + 1), "beyond int32"),
        (lambda g, x: ipu.ops.uniform(g, 3, 0, 1), "low and high as keywords"),
        (lambda g, x: float(x), "no value until"),
        (lambda g, x: x[[[0], [1, 2]]], "equally long"),
        (lambda g, x: g.output(x, "y"), "the first argument is a string"),
        (lambda g, x: g.repeat(2, lambda a: [a], [0.0]), r"ipu\.ops\.full"),
        (lambda g, x: g.timed(lambda: x, x), "function of 1 arguments"),
        (lambda g, x: ipu.Pipeline(g), "no output"),
        (lambda g, x: ipu.Pipeline(finished(g, x), tiles=1473), "from 1 to 1,472"),
        (lambda g, x: ipu.Pipeline(finished(g, x), {"x": HALF.astype(float)}), r"\.astype\(np\.float16\)"),
        (lambda g, x: ipu.Pipeline(finished(g, x), {"x": HALF.T}), r"\(3, 4\).*\(4, 3\)"),
        (lambda g, x: ipu.Pipeline(finished(g, x), {"X": HALF}), 'no value is given for input "x"'),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(mistake, complaint):
    g = ipu.Graph()
    with pytest.raises(ipu.Error, match=rf"test_mistakes\.py:{mistake.__code__.co_firstlineno}: .*{complaint}"):
        mistake(g, g.input("x", (3, 4), "float16"))
