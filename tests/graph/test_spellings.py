"""A tensor answers NumPy's and PyTorch's everyday spellings as they do, or names an operator that exists."""

import re

import numpy as np
import pytest
from helpers import run_on_chip

import ipuflow as ipu
from ipuflow.ir.evaluate import evaluate

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)

OF_NUMPY = """
x.sum(); x.sum(1); x.mean(axis=(0, 2), keepdims=True); x.max(1); x.min(); x.prod(0); x.argmax(2); x.argmin()
x.cumsum(1); (x > 0).any(0); (x > 0).all(); x.argsort(1); x.clip(-1, 1); x.clip(min=0); x.round(); x.take([0, 2], 1)
x[:1].squeeze(); x.swapaxes(1, 2); x.transpose(2, 0, 1); x.mT; x.flatten(); x.ravel(); x[0].dot(x[1].T); x.copy()
x.diagonal(); x / x.size; np.sum(x, 0); np.where(x > 0, x, 0); np.concatenate([x, x], 1); np.stack([x, x])
np.roll(x, 1); np.flip(x, 1); np.sort(x); np.var(x, 1); np.std(x, axis=0, ddof=1); np.repeat(x, 2, 1); np.tile(x, 2)
np.split(x, 2)[1]; np.expand_dims(x, 1); np.log1p(abs(x)); np.arctan(x); np.sign(x); np.ceil(x); np.round(x)
np.isnan(x); np.zeros_like(x); np.full_like(x, 3); np.einsum("abc,adc->abd", x, x); np.pad(x, 1)
np.reshape(x, np.shape(x)[::-1]); np.swapaxes(x, 0, 2); np.amax(x, 1); divmod(x, 0.5)[0]; x.argmax(1) << 2
64 >> x.argmax(1)
"""
OF_TORCH = """
x.sum(dim=1, keepdim=True); x.mean(-1, True); x.amax(dim=(0, 1)); x.argmax(dim=1); x.softmax(dim=1); x.log_softmax(-1)
x.logsumexp(1); x.relu(); x.sigmoid(); x.tanh(); x.abs().rsqrt(); x.pow(2); x.neg(); x.mul(2).sub(1).div(3); x.ge(0)
x.eq(x); x.clamp(min=0); x.clamp(-1, 1); x.view(2, -1); x.view((4, 6)); x.permute(2, 0, 1).contiguous()
x.unsqueeze(-1); x[0].t(); x.flatten(1); x.flatten(0, 1); x[:, :1].expand(5, -1, 3, -1); x[0].expand_as(x)
x.flip(dims=[1]); x.roll(1, 2); x.tril(diagonal=1); x.masked_fill(x > 0, -9.0); x.bmm(x.mT); x.half().float(); x.int()
x.bool(); x.to(torch.float16); x.topk(2, dim=1)[1]; x.movedim(0, 2); x.clone() * x.dim() / x.numel()
x.half().type_as(x); x.argsort(dim=1, descending=True)
"""


def expressions(text):
    return re.split(r"; |\n", text.strip())


def assert_means(expression, expected, **modules):
    g = ipu.Graph()
    g.output("y", eval(expression, {"x": g.input("x", X.shape, X.dtype), **modules}))
    actual = evaluate(g.traced().computation, {"x": X})["y"].array
    assert actual.shape == expected.shape
    assert g.tensor("y").dtype == (np.int32 if expected.dtype.kind == "i" else expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("expression", expressions(OF_NUMPY))
def test_numpys_spelling_means_what_it_does_there(expression):
    assert_means(expression, np.asarray(eval(expression, {"x": X, "np": np})), np=np)


@pytest.mark.parametrize("expression", expressions(OF_TORCH))
def test_pytorchs_spelling_means_what_it_does_there(expression):
    torch = pytest.importorskip("torch")
    assert_means(expression, eval(expression, {"x": torch.from_numpy(X), "torch": torch}).numpy(), torch=torch)


def test_a_tensors_size_serves_as_any_number_in_a_build():
    result = run_on_chip(lambda x: x.reshape(x.size).argmax() + x.size, {"x": X}, tiles=1)
    assert result.outputs["result"] == X.argmax() + X.size


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("x.var()", "ddof=1 for PyTorch's"),
        ("x.repeat(2, 1, 1)", "ipu.ops.tile for PyTorch's"),
        ("x.max(dim=1)", "x.amax(dim) and x.argmax(dim)"),
        ("x.transpose(1, 2)", "x.swapaxes(1, 2)"),
        ("x.size(0)", "x.shape[axis]"),
        ("x.add_(1)", "x = x.add(...)"),
        ("x.gelu()", "ipu.ops.gelu"),
        ("x.equal(x)", "x == y"),
        ("x.item()", "g.output"),
        ("x.sum(0, np.float32)", "keepdims must be True or False"),
        ("np.sort(x, -1, 'stable')", "descending must be True or False"),
        ("x.view(size=3)", "view cannot take these arguments"),
        ("np.median(x)", "docs/reference/operators.md"),
        ("np.linalg.norm(x)", "np.linalg.norm cannot"),
        ("np.add.reduce(x)", "np.add.reduce cannot"),
        ("np.asarray(x)", "cannot become a NumPy array"),
    ],
)
def test_a_spelling_without_one_meaning_is_refused_with_advice(expression, advice):
    with pytest.raises(ipu.Error, match=re.escape(advice)):
        eval(expression, {"x": ipu.Graph().input("x", X.shape, X.dtype), "np": np})


def test_pytorchs_functions_point_to_ours():
    torch = pytest.importorskip("torch")
    with pytest.raises(ipu.Error, match=r"from_torch.*ipu\.ops\.relu"):
        torch.relu(ipu.Graph().input("x", X.shape, X.dtype))


def test_every_operator_that_is_named_as_advice_exists():
    x = ipu.Graph().input("x", X.shape, X.dtype)
    torch = pytest.importorskip("torch")
    named = set()
    for name in {*dir(np.ndarray), *dir(torch.Tensor)}:
        try:
            getattr(x, name)
        except AttributeError as error:
            named.update(re.findall(r"ipu\.ops\.(\w+)", str(error)))
    assert len(named) > 10
    assert named <= set(ipu.ops.OPERATORS)
