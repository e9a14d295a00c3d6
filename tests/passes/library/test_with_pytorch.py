"""The library's gradients, and imported models that use it, against PyTorch's."""

import numpy as np
import pytest
from library_runs import assert_near
from scipy import sparse

import ipuflow as ipu
from ipuflow import ops
from ipuflow.ir.evaluate import evaluate

torch = pytest.importorskip("torch")

MATRIX = sparse.random_array((7, 6), density=0.4, random_state=0)


def definite(x):
    return x @ x.mT / 6


def results(ours, x, y):
    """Of every routine, by name. Eigenvectors are squared, since their signs are arbitrary."""
    linalg = ops.linalg if ours else torch.linalg
    values, vectors = linalg.eigh(definite(x))
    signal = x.reshape(-1, 2)
    common = {
        "cholesky": [linalg.cholesky(definite(x))],
        "solve": [linalg.solve(x[..., :6], y)],
        "tall qr": [*linalg.qr(x.mT)],
        "wide qr": [*linalg.qr(x)],
        "eigh": [values, vectors * vectors],
    }
    if ours:
        return common | {
            "triangular": [
                linalg.solve_triangular(x[..., :6], y),
                linalg.solve_triangular(x[..., :6], y, True, unit_diagonal=True),
            ],
            "fft": [ops.fft.fft(signal), 100 * ops.fft.ifft(signal)],
            "sparse": [ops.sparse_matmul(MATRIX, x)],
            "topk": [ops.topk(x, 3)[0]],
        }
    signal = torch.view_as_complex(signal)
    return common | {
        "triangular": [
            linalg.solve_triangular(x[..., :6], y, upper=True),
            linalg.solve_triangular(x[..., :6], y, upper=False, unitriangular=True),
        ],
        "fft": [torch.view_as_real(z) for z in (torch.fft.fft(signal), 100 * torch.fft.ifft(signal))],
        "sparse": [torch.tensor(MATRIX.toarray()) @ x],
        "topk": [torch.topk(x, 3)[0]],
    }


def test_gradients(rng):
    """They are evaluated with NumPy, since they are made of routines that the other tests run."""
    inputs = {"x": rng.standard_normal((2, 6, 10), np.float32), "y": rng.standard_normal((2, 6, 3), np.float32)}
    inputs["x"] += 3 * np.eye(6, 10, dtype=np.float32)
    g = ipu.Graph()
    tensors = [g.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    for name, parts in results(True, *tensors).items():
        loss = sum(ops.sum(ops.sin(part)) for part in parts) + ops.sum(tensors[1])
        for number, gradient in enumerate(ipu.grad(loss, tensors)):
            g.output(f"{name} {number}", gradient)
    found = evaluate(g.traced().computation, inputs)

    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in inputs.values()]
    for name, parts in results(False, *leaves).items():
        loss = sum(part.sin().sum() for part in parts) + leaves[1].sum()
        for number, gradient in enumerate(torch.autograd.grad(loss, leaves, retain_graph=True)):
            assert_near(found[f"{name} {number}"].array, gradient.numpy(), 1e-4)


@pytest.mark.slow
def test_an_imported_model_uses_the_library(rng):
    class Model(torch.nn.Module):
        def forward(self, x, signal):
            factor = torch.linalg.cholesky(definite(x))
            values, vectors = torch.linalg.eigh(definite(x), "U")
            spectrum = torch.fft.rfft(signal, 480)
            solved = torch.cholesky_solve(x, factor), torch.linalg.solve(definite(x), x[..., 0])
            return *solved, values, vectors.abs(), torch.linalg.qr(x).R, spectrum.abs(), torch.fft.irfft(spectrum)

    inputs = {"x": rng.standard_normal((2, 6, 20), np.float32), "signal": rng.standard_normal((3, 450), np.float32)}
    arguments = tuple(map(torch.tensor, inputs.values()))
    graph = ipu.from_torch(Model(), arguments)
    assert str(graph).count("= fft(") == 2
    outputs = ipu.Pipeline(graph, inputs, tiles=4).run().outputs
    for actual, expected in zip(outputs.values(), Model()(*arguments), strict=True):
        assert_near(actual, expected.numpy(), 1e-4)
