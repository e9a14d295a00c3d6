"""The conjugate-gradient method for a sparse, symmetric, positive definite matrix, in a while loop on the chip.

It reads the matrix from a Matrix Market file, .mtx or .mtx.gz, such as those of the SuiteSparse collection. With none,
it takes Poisson's equation on a square grid. The right-hand side is random.

ipuflow run pipelines/conjugate_gradient.py
ipuflow run pipelines/conjugate_gradient.py --set side=20 --set tiles=4
ipuflow run pipelines/conjugate_gradient.py --set matrix=bcsstk14.mtx --set tiles=64
"""

import gzip
import io
import re

import numpy as np
import scipy.io
import scipy.sparse

import ipuflow as ipu
from ipuflow import ops

path = ipu.option("matrix", "")
side = ipu.option("side", 128)
tiles = ipu.option("tiles", 1472)
tolerance = ipu.option("tolerance", 1e-5)  # of the residual's length, over the right-hand side's
most_steps = ipu.option("steps", 10_000)


def plain_text(path):
    """The file in the form that SciPy reads safely. It would take 1.5D+03 for 1.5, and 1,5 for 1."""
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text = file.read().rstrip() + "\n"
    text = re.sub(r"(?<=[\d.])[dD](?=[-+\d])", "e", text)
    if wrong := re.search(r"^(?![ \t]*%).*[^-+.\deE\s]", text, re.MULTILINE):
        line = text.count("\n", 0, wrong.start()) + 1
        raise ValueError(f"Line {line}: not all numbers")
    return re.sub(r"(?<=\s)\+", "", text)


def read(path):
    try:
        text = plain_text(path)
        rows, _, entries, *_ = scipy.io.mminfo(io.StringIO(text))
        if not 0 < rows <= entries <= len(text):
            raise ValueError(f"{entries:,} entries cannot be right for this file, and {rows:,} rows with a diagonal")
        a = scipy.sparse.csr_array(scipy.io.mmread(io.StringIO(text)))
    except (OSError, EOFError, ValueError, OverflowError) as error:
        raise ipu.Error(f"{path}: {error}; give a file in the Matrix Market format") from None
    is_symmetric = a.shape[0] == a.shape[1] and abs(a - a.T).max() <= 1e-6 * abs(a).max()
    if not is_symmetric or a.dtype.kind == "c" or not (a.diagonal() > 0).all():
        raise ipu.Error(f"{path}: conjugate gradients need a real symmetric matrix with a positive diagonal")
    return a


def poisson(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line)


a = read(path) if path else poisson(side)
right_side = np.random.default_rng(0).standard_normal(a.shape[0], np.float32)

g = ipu.Graph()
b = g.input("b", right_side.shape, "float32")
inverse_diagonal = g.parameter("inverse_diagonal", np.float32(1 / a.diagonal()))  # Jacobi's preconditioner
small_enough = tolerance**2 * ops.sum(b * b)


def goes_on(x, residual, direction, weighted, squares, steps):
    return (squares > small_enough) & (steps < most_steps)


def step(x, residual, direction, weighted, squares, steps):
    """`weighted` is the residual's dot product with its preconditioned self, and `squares` that with itself."""
    product = ops.sparse_matmul(a, direction)
    curvature = ops.sum(direction * product)
    g.assert_true(curvature > 0, "the matrix is not positive definite")
    length = weighted / curvature
    residual = residual - length * product
    preconditioned = inverse_diagonal * residual
    new_weighted = ops.sum(residual * preconditioned)
    new_direction = preconditioned + new_weighted / weighted * direction
    return [x + length * direction, residual, new_direction, new_weighted, ops.sum(residual * residual), steps + 1]


first = [0 * b, b, inverse_diagonal * b, ops.sum(inverse_diagonal * b * b), ops.sum(b * b), ops.full(g, (), 0)]
x, *_, squares, steps = g.while_loop(goes_on, step, first)
g.assert_true(squares <= small_enough, "it has not converged; raise the option steps, or tolerance")
g.output("x", x)
g.output("steps", steps)


def check(outputs):
    """The true residual, in float64. Rounding x to float32 leaves one in proportion to |a| |x|, whatever the method."""
    x = outputs["x"].astype(np.float64)
    residual = np.linalg.norm(right_side - a @ x)
    rounding = np.finfo(np.float32).eps * np.sqrt(outputs["steps"]) * np.linalg.norm(abs(a) @ abs(x))
    return residual <= tolerance * np.linalg.norm(right_side) + rounding, residual / np.linalg.norm(right_side)


pipeline = ipu.Pipeline(g, {"b": right_side}, tiles=tiles, check=check)
