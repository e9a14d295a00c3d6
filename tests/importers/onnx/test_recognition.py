"""A recognised pattern gives what its nodes give in ONNX Runtime, and a near miss is left as it is."""

import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Builder, compared, gelu, layer_norm, operators, with_numpy, with_onnx_runtime

import ipuflow as ipu

LOWEST = float(np.finfo(np.float32).min)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def _tanh_gelu(b, x, cubic=0.044715):
    inner = b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1.0))


def _erf_gelu(b, x, root=2**0.5, one=1.0, half=0.5):
    return b.Mul(half, b.Mul(b.Add(one, b.Erf(b.Div(x, root))), x))


def _rms_norm(b, x):
    return b.Mul(b.normal(8), b.Mul(x, b.Div(1.0, b.Sqrt(b.Add(b.ReduceMean(b.Pow(x, 2.0), axes=[-1]), 1e-6)))))


def _norm(b, x, axes, axes_of_numerator=None, power=2.0):
    numerator, deviation = (b.Sub(x, b.ReduceMean(x, axes=chosen)) for chosen in (axes_of_numerator or axes, axes))
    return b.Div(numerator, b.Sqrt(b.Add(1e-5, b.ReduceMean(b.Pow(deviation, power), axes=axes))))


def _attention(b, x, masked=lambda scores: scores, weighed=lambda weights: weights, axis=-1):
    q = b.Mul(x, 0.01)
    k = b.Mul(b.Transpose(b.Neg(x), perm=[0, 1, 3, 2]), 0.005)
    return b.MatMul(weighed(b.Softmax(masked(b.MatMul(q, k)), axis=axis)), x)


def _through_integers(b, x):
    return b.Cast(b.Cast(x, to=TensorProto.INT32), to=TensorProto.FLOAT)


FORMS = {
    "layer norm": (lambda b, x: layer_norm(b, x, 8), "layer_norm"),
    "layer norm over two axes": (lambda b, x: _norm(b, x, [2, 3]), "layer_norm"),
    "a norm over a middle axis": (lambda b, x: _norm(b, x, [1]), "mean"),
    "a mean over more axes than the variance": (lambda b, x: _norm(b, x, [3], [2, 3]), "mean"),
    "a mean of fourth powers": (lambda b, x: _norm(b, b.Mul(x, 0.01), [3], power=4.0), "mean"),
    "RMS norm": (_rms_norm, "rms_norm"),
    "GELU": (lambda b, x: gelu(b, b.Mul(x, 0.01)), "gelu"),
    "GELU with its operands swapped": (lambda b, x: _erf_gelu(b, b.Mul(x, 0.01)), "gelu"),
    "GELU with a constant of shape (1,)": (lambda b, x: _erf_gelu(b, x, one=np.float32([1])), "gelu"),
    "GELU by tanh": (lambda b, x: _tanh_gelu(b, b.Mul(x, 0.01)), "gelu"),
    "nearly the root of 2": (lambda b, x: _erf_gelu(b, x, root=1.4142), "erf"),
    "nearly 1": (lambda b, x: _erf_gelu(b, x, one=1.0000002), "erf"),
    "nearly a half": (lambda b, x: _erf_gelu(b, x, half=0.50001), "erf"),
    "nearly the cubic": (lambda b, x: _tanh_gelu(b, b.Mul(x, 0.01), 0.04472), "tanh"),
    "attention": (_attention, "attention"),
    "a bias on the left": (lambda b, x: _attention(b, x, lambda s: b.Add(b.normal(3, 5, 5), s)), "attention"),
    "dropout": (lambda b, x: _attention(b, x, weighed=b.Dropout), "attention"),
    "two biases": (lambda b, x: _attention(b, x, lambda s: b.Add(b.Add(s, -1e9), 1e9)), "softmax"),
    "a mask that adds an axis": (lambda b, x: _attention(b, x, lambda s: b.Add(s, b.normal(2, 1, 1, 1, 5))), "softmax"),
    "weights that are rounded": (
        lambda b, x: _attention(b, x, weighed=lambda p: _through_integers(b, b.Mul(p, 1.5))),
        "softmax",
    ),
    "softmax over queries": (lambda b, x: _attention(b, x, axis=2), "softmax"),
}


@pytest.mark.parametrize("form", FORMS)
def test_decomposed_operators_are_recognised_and_near_misses_are_not(path, form):
    b = Builder(14)
    build, operator = FORMS[form]
    b.save(path, {"y": build(b, b.input("x", [2, 3, 5, 8]))})
    assert operator in operators(compared(path, {"x": b.normal(2, 3, 5, 8, scale=300)}))


@pytest.mark.parametrize("form", ["layer norm", "RMS norm", "GELU by tanh", "attention"])
def test_in_mixed_precision_values_whose_squares_overflow_fp16(path, form):
    b = Builder(14)
    b.save(path, {"y": FORMS[form][0](b, b.input("x", [2, 3, 5, 8]))})
    compared(path, {"x": b.normal(2, 3, 5, 8, scale=300).astype(np.float16).astype(np.float32)}, "float16")


def test_dropout_in_training_mode_is_not_skipped(path):
    b = Builder(14)
    b.save(path, {"y": _attention(b, b.input("x", [2, 3, 5, 8]), weighed=lambda p: b.Dropout(p, 0.5, True))})
    with pytest.raises(ipu.Error, match="training is not supported"):
        ipu.from_onnx(path)


MASKS = {
    "kept or -inf": lambda b, scores, keep: b.Where(keep, scores, -math.inf),
    "kept or -1e9": lambda b, scores, keep: b.Where(keep, scores, -1e9),
    "dropped for 0": lambda b, scores, keep: b.Where(b.Not(keep), 0.0, scores),
    "-inf added": lambda b, scores, keep: b.Add(scores, b.Where(keep, 0.0, -math.inf)),
    "the lowest added": lambda b, scores, keep: b.Add(b.Where(keep, 0.0, LOWEST), scores),
}


def _masked_attentions(path):
    """Each kind of mask, with and without PyTorch's guard. Query 0 may see no key, and no query may see key 2.

    Head 1 has NaN in that key, head 2 a large number, and head 3 NaN in one column of its values.
    """
    b = Builder()
    inputs = {"q": b.normal(4, 3, 4), "k": b.normal(4, 4, 3), "v": b.normal(4, 3, 2)}
    inputs["keep"] = np.array([[0, 0, 0], [1, 1, 0], [0, 1, 0]], bool)
    inputs["k"][1, :, 2] = np.nan
    inputs["k"][2, :, 2] = 9000
    inputs["v"][3, 2, 0] = np.nan
    q, k, v, keep = (b.input(name, array.shape, array.dtype) for name, array in inputs.items())
    outputs = {}
    for name, masked in MASKS.items():
        weights = b.Softmax(masked(b, b.Mul(b.MatMul(q, k), 0.5), keep), axis=-1)
        outputs[name] = b.MatMul(weights, v)
        outputs[f"{name}, guarded"] = b.MatMul(b.Where(b.IsNaN(weights), 0.0, weights), v)
    b.save(path, outputs)
    return inputs


@pytest.mark.parametrize(("dtype", "tolerance"), [pytest.param(None, 1e-5, marks=pytest.mark.slow), ("float16", 5e-3)])
def test_masked_rows_and_what_lies_behind_a_mask(path, dtype, tolerance):
    inputs = _masked_attentions(path)
    graph = ipu.from_onnx(path, dtype=dtype)
    assert (operators(graph)["attention"], operators(graph)["softmax"]) == (2 * len(MASKS), 0)
    result = ipu.Pipeline(graph, inputs, tiles=2, profiling="off").run()
    assert result.check.passed, result.check.reason
    evaluated = with_numpy(graph, inputs)
    for name, expected in with_onnx_runtime(path, inputs).items():
        np.testing.assert_allclose(result.outputs[name], expected, tolerance, tolerance, err_msg=name)
        np.testing.assert_allclose(evaluated[name], expected, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("hides", [False, True])
def test_attention_as_pytorch_exports_it_is_one_node_with_fp16_partials(path, hides):
    """Its mask is a constant, which either hides nothing, or hides every key from one query."""
    b = Builder()
    inputs = {"q": b.normal(2, 300, 16), "k": b.normal(2, 16, 300), "v": b.normal(2, 300, 16)}
    q, k, v = (b.input(name, array.shape, array.dtype) for name, array in inputs.items())
    sees = np.ones((300, 1), bool)
    sees[1] = not hides
    bias = b.Where(b.Expand(sees, np.int64([2, 300, 300])), 0.0, -math.inf)
    weights = b.Softmax(b.Add(b.Mul(b.MatMul(q, k), 0.25), bias), axis=-1)
    b.save(path, {"y": b.MatMul(b.Where(b.IsNaN(weights), 0.0, weights), v)})
    graph = ipu.from_onnx(path, dtype="float16", partials="float16")
    (attention,) = (node for node in graph.traced().computation.nodes if node.op == "attention")
    assert len(attention.inputs) == (4 if hides else 3)
    assert not operators(graph)["sum"]
    actual = ipu.Pipeline(graph, inputs, tiles=4).run(check=False).outputs["y"]
    np.testing.assert_allclose(actual, with_onnx_runtime(path, inputs)["y"], atol=5e-3)


@pytest.mark.parametrize(
    ("tokens", "diagonal", "hidden", "is_causal"),
    [
        (300, 0, -math.inf, True),
        (20, 0, LOWEST, True),
        (300, 1, -math.inf, False),
        (20, 0, -5.0, False),
    ],
)
def test_a_constant_triangle_makes_attention_causal(path, tokens, diagonal, hidden, is_causal):
    b = Builder()
    inputs = {"q": b.normal(2, tokens, 16), "k": b.normal(2, 16, tokens), "v": b.normal(2, tokens, 16)}
    q, k, v = (b.input(name, array.shape, array.dtype) for name, array in inputs.items())
    sees = b.LessOrEqual(np.arange(tokens), diagonal + np.arange(tokens)[:, None])
    bias = b.Where(b.Expand(sees, np.int64([2, tokens, tokens])), 0.0, hidden)
    b.save(path, {"y": b.MatMul(b.Softmax(b.Add(b.MatMul(q, k), bias), axis=-1), v)})
    graph = ipu.from_onnx(path)
    (attention,) = (node for node in graph.traced().computation.nodes if node.op == "attention")
    assert (attention.options.causal, len(attention.inputs)) == ((True, 3) if is_causal else (False, 4))
    np.testing.assert_allclose(with_numpy(graph, inputs)["y"], with_onnx_runtime(path, inputs)["y"], atol=1e-4)
