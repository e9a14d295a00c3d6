"""`scan`, against the same loops in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow import ops
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, RepeatStep


def small(rng, shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def numpy_scan(body, carried, xs):
    results = []
    for rows in zip(*xs, strict=True):
        carried, row_results = body(*carried, *rows)
        results.append(row_results)
    return carried, [np.stack(rows) for rows in zip(*results, strict=True)]


def check_against_numpy(program, inputs, parameters=None, tiles=3):
    """`program` takes a module, a scan and the tensors by name, and gives a list of tensors."""
    g = ipu.Graph()
    tensors = {name: g.input(name, array.shape, array.dtype) for name, array in inputs.items()}
    tensors |= {name: g.parameter(name, array) for name, array in (parameters or {}).items()}
    for number, result in enumerate(program(ops, g.scan, **tensors)):
        g.output(f"result_{number}", result)
    pipeline = ipu.Pipeline(g, inputs, tiles=tiles)
    outputs = pipeline.run(check=False).outputs
    for number, expected in enumerate(program(np, numpy_scan, **inputs, **(parameters or {}))):
        assert_array_equal(outputs[f"result_{number}"], expected, strict=True, err_msg=f"result {number}")
    return pipeline


SHAPES = [
    ((7,), "float16", 2),
    ((1, 5), "int32", 1),
    ((6, 70), "float16", 2),
    ((5, 3, 37), "float32", 4),
    *(
        pytest.param(shape, dtype, tiles, marks=pytest.mark.slow)
        for shape in [
            (1,),
            (300,),
            (40, 1),
            (9, 1, 1),
            (3, 1, 50),
            (3, 50, 1),
            (200, 400),
            (4, 2, 3, 33),
            (1500, 20),
            (5000,),
        ]
        for dtype, tiles in [("float16", 1), ("int32", 7), ("float32", 64)]
        if tiles > 1 or np.prod(shape) < 20_000
    ),
]


@pytest.mark.parametrize(("shape", "dtype", "tiles"), SHAPES)
def test_rows_come_from_the_host_or_from_any_layout(rng, shape, dtype, tiles):
    def program(xp, scan, sent, shared, weights, start):
        def body(total, a, b, c, d):
            return [total + a * b - c], [total, d, xp.maximum(a, c)]

        carried, stacked = scan(body, [start], [sent, shared[::-1], weights, (shared.T + shared.T).T])
        return [*carried, *stacked]

    inputs = {name: small(rng, shape, dtype) for name in ("sent", "shared")} | {"start": small(rng, shape[1:], dtype)}
    check_against_numpy(program, inputs, {"weights": small(rng, shape, dtype)}, tiles)


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 5, 35), pytest.param((30, 40, 20), marks=pytest.mark.slow)])
def test_scans_nest_and_read_each_others_results(rng, shape):
    def program(xp, scan, x, start):
        def inner(total, term):
            return [total + term], [total - term]

        def outer(total, rows):
            carried, (differences,) = scan(inner, [total], [rows])
            return carried, [differences]

        carried, stacked = scan(outer, [start], [x])
        return [*carried, *stacked, *scan(outer, carried, stacked)[1]]

    check_against_numpy(program, {"x": small(rng, shape, "int32"), "start": small(rng, shape[2:], "int32")})


def test_each_pass_multiplies_by_its_own_weights_where_they_lie(rng):
    def program(xp, scan, x, weights):
        return scan(lambda x, w: ([xp.minimum(xp.maximum(x @ w, -2), 2)], [x[0]]), [x], [weights])[0]

    pipeline = check_against_numpy(program, {"x": small(rng, (9, 50))}, {"weights": small(rng, (6, 50, 50))}, tiles=2)
    plan = pipeline.plan.compute()
    (weights,) = (tensor.value.buffer for tensor in plan.parameters)
    readers = [
        step for step in flat_steps(plan) if isinstance(step, ComputeStep | ExchangeStep) and weights in step.buffers
    ]
    assert readers
    assert all(isinstance(step, ComputeStep) and step.kernel.startswith(("gemm", "gemv")) for step in readers)


def recurrent(passes):
    g = ipu.Graph()
    weights = g.parameter("weights", np.eye(48, dtype=np.float16))

    def body(state, x):
        new = ops.tanh(state @ weights + x)
        return [new], [new]

    _, (states,) = g.scan(body, [g.input("start", (8, 48), "float16")], [g.input("x", (passes, 8, 48), "float16")])
    g.output("states", states)
    return ipu.Pipeline(g, tiles=8)


def test_300_passes_take_little_more_code_than_10():
    def code_bytes(pipeline):
        return max(sum(len(segment.data) for segment in image.segments) for image in pipeline.images.compute())

    assert code_bytes(recurrent(300)) <= 1.5 * code_bytes(recurrent(10))
    (loop,) = (step for step in flat_steps(recurrent(300).plan.compute()) if isinstance(step, RepeatStep))
    assert loop.count == 300
