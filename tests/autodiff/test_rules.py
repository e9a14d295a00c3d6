"""Each gradient rule against torch.autograd in float32: in the graph's NumPy evaluation, and as tile code."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from gradient_cases import CASES

import ipuflow as ipu
from ipuflow.autodiff.rules import RULES
from ipuflow.ir.evaluate import evaluate
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.verify import verify

TOLERANCE = 1e-4  # of the largest value
SMOOTH = ["tanh", "power of numbers", "prod", "slices", "take", "matmul of b.T", "softmax", "layer_norm", "gelu"]
SMOOTH += ["conv2d strided", "max_pool2d overlapping", "cross_entropy", "repeat", "scan", "nested regions"]
SMOOTH += ["logaddexp", "logsigmoid", "softplus", "eigh"]


def weights_for(shape, salt):
    """Each element of a result counts differently in the scalar that is differentiated."""
    return np.random.default_rng(salt).uniform(-1, 1, shape).astype(np.float32)


def in_pytorch(case, order):
    tensors = [torch.tensor(array) for array in case.arguments]
    variables = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
    results = [case.theirs(*(tensor.long() if tensor.dtype == torch.int32 else tensor for tensor in tensors))]
    for salt in range(order):
        y = sum((result * torch.tensor(weights_for(result.shape, salt))).sum() for result in results)
        y = y * y if order > 1 else y
        results = torch.autograd.grad(y, variables, create_graph=True, materialize_grads=True)
    return [result.detach().numpy() for result in results]


def build(names, order=1):
    """One graph with the gradients of several cases; its inputs; and what PyTorch gives for each output."""
    g = ipu.Graph()
    inputs = {}
    expected = {}

    def tensor(array):
        inputs[name := f"x{len(inputs)}"] = array
        return g.input(name, array.shape, array.dtype)

    for name in names:
        tensors = [tensor(array) for array in CASES[name].arguments]
        results = [CASES[name].ours(*tensors)]
        for salt in range(order):
            y = sum((result * tensor(weights_for(result.shape, salt))).sum() for result in results)
            results = ipu.grad(y * y if order > 1 else y, [x for x in tensors if x.dtype == np.float32])
        for number, (result, reference) in enumerate(zip(results, in_pytorch(CASES[name], order), strict=True)):
            g.output(f"{name}, by argument {number}", result)
            expected[f"{name}, by argument {number}"] = reference
    return g, inputs, expected


def assert_close(actual, expected):
    for name, reference in expected.items():
        assert np.isfinite(reference).all(), name
        assert actual[name].shape == reference.shape, name
        error, largest = (float(np.abs(values).max()) for values in (actual[name] - reference, reference))
        assert error <= TOLERANCE * largest, name


@pytest.mark.parametrize(("name", "order"), [*((name, 1) for name in CASES), *((name, 2) for name in SMOOTH)])
def test_a_rule_gives_pytorchs_gradient(name, order):
    g, inputs, expected = build([name], order)
    computation = g.traced().computation
    verify(computation)
    assert_close({name: value.array for name, value in evaluate(computation, inputs).items()}, expected)


def check_on_the_chip(names, tiles, order=1):
    g, inputs, expected = build(names, order)
    assert_close(ipu.Pipeline(g, inputs, tiles=tiles).run(check=False).outputs, expected)


def test_some_gradients_as_tile_code():
    check_on_the_chip(["relu", "take", "attention", "layer_norm", "conv2d strided", "max_pool2d", "scan"], tiles=3)


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(10))
def test_every_gradient_as_tile_code(batch):
    check_on_the_chip(list(CASES)[batch::10], tiles=(2, 5, 7)[batch % 3])


@pytest.mark.slow
def test_second_derivatives_as_tile_code():
    check_on_the_chip(["tanh", "matmul of b.T", "softmax", "nested regions"], tiles=4, order=2)


def test_every_function_of_floats_has_a_rule_and_every_rule_a_primitive():
    named = {primitive.gradient for primitive in PRIMITIVES.values()}
    assert set(RULES) <= named
    for primitive in PRIMITIVES.values():
        is_arithmetic = primitive.summary and "float32" in primitive.dtypes and primitive.formula
        if is_arithmetic and not any(sign in primitive.summary for sign in ("a <", "a >", "a ==", "a !=")):
            assert primitive.gradient in RULES, primitive
