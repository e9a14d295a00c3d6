"""The dense routines, against LAPACK in float64, and by their residuals where the input is ill-conditioned."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from library_runs import assert_near, code_bytes, on_chip, pipeline_of

import ipuflow as ipu
from ipuflow.ir.compare import compare
from ipuflow.ops import linalg
from ipuflow.passes.library.dense.eigh import _next_places, _schedule

slow = pytest.mark.slow
# The batch, the size and the tiles. One is a grid of several rows and columns, and one has more matrices than tiles.
SHAPES = [
    ((2,), 37, 9),
    pytest.param((), 1, 2, marks=slow),
    pytest.param((2, 3), 3, 4, marks=slow),
    pytest.param((), 48, 1, marks=slow),
    pytest.param((), 130, 67, marks=slow),
]


def with_spectrum(rng, batch, values, is_symmetric=False):
    """Matrices with these singular values, or these eigenvalues."""
    left, right = np.linalg.qr(rng.standard_normal((2, *batch, len(values), len(values)))).Q
    return (left * values @ (left if is_symmetric else right).mT).astype(np.float32)


def with_junk_above(a):
    return np.where(np.tri(a.shape[-1], dtype=bool), a, np.float32(np.nan))


def wide(a):
    return a.astype(np.float64)


def norm(a):
    return np.linalg.norm(wide(a), 2)


@pytest.mark.parametrize(("batch", "size", "tiles"), SHAPES)
def test_cholesky(batch, size, tiles, rng):
    a = with_spectrum(rng, batch, np.linspace(1, 10, size), is_symmetric=True)
    assert_near(on_chip(linalg.cholesky, with_junk_above(a), tiles=tiles), np.linalg.cholesky(wide(a)))


@pytest.mark.parametrize(("batch", "size", "tiles"), SHAPES)
def test_solve_triangular(batch, size, tiles, rng):
    a = np.linalg.cholesky(with_spectrum(rng, batch, np.linspace(1, 10, size), is_symmetric=True))
    b = rng.standard_normal((*batch, size, 19), np.float32)

    def both_ways(a, b):
        return linalg.solve_triangular(a, b, lower=True), linalg.solve_triangular(a.mT, b[..., :1])

    forwards, backwards = on_chip(both_ways, with_junk_above(a), b, tiles=tiles)
    assert_near(forwards, np.linalg.solve(wide(a), b))
    assert_near(backwards, np.linalg.solve(wide(a).mT, b[..., :1]))


@pytest.mark.parametrize(("batch", "size", "tiles"), SHAPES)
def test_solve_pivots(batch, size, tiles, rng):
    a = with_spectrum(rng, batch, np.linspace(1, 5, size))
    if size > 1:
        a[..., 0, 0] = 0
    b = rng.standard_normal(size, np.float32)
    assert_near(on_chip(linalg.solve, a, b, tiles=tiles), np.linalg.solve(wide(a), b), 3e-5)


@pytest.mark.parametrize(("batch", "size", "tiles"), SHAPES)
@pytest.mark.parametrize("is_tall", [True, pytest.param(False, marks=slow)])
def test_qr_has_lapacks_signs(batch, size, tiles, is_tall, rng):
    a = rng.standard_normal((*batch, 2 * size, size) if is_tall else (*batch, size, size + 5), np.float32)
    for actual, expected in zip(on_chip(linalg.qr, a, tiles=tiles), np.linalg.qr(wide(a)), strict=True):
        assert_near(actual, expected, 1e-5 if is_tall else 1e-4)


@pytest.mark.parametrize(("batch", "size", "tiles"), SHAPES)
def test_eigh(batch, size, tiles, rng):
    a = with_spectrum(rng, batch, np.linspace(-1, 2, size), is_symmetric=True)
    values, vectors = on_chip(linalg.eigh, with_junk_above(a), tiles=tiles)
    expected = np.linalg.eigh(wide(a))
    assert_near(values, expected.eigenvalues)
    assert_near(vectors * np.sign((vectors * expected.eigenvectors).sum(-2, keepdims=True)), expected.eigenvectors)


@slow
def test_close_eigenvalues_get_accurate_vectors(rng):
    spectrum = np.append(np.linspace(1, 2, 30), 1.5 + np.array([0, 2e-4, 5e-4]))
    a = with_spectrum(rng, (), spectrum, is_symmetric=True)
    _, vectors = on_chip(linalg.eigh, a, tiles=3, is_comparable=False)
    assert_near(np.abs(vectors), np.abs(np.linalg.eigh(wide(a)).eigenvectors), 1e-4)


@pytest.mark.parametrize(
    "routine",
    [
        linalg.cholesky,
        pytest.param(lambda a: linalg.solve(a, a[0]), marks=slow),
        pytest.param(linalg.qr, marks=slow),
        pytest.param(linalg.eigh, marks=slow),
    ],
)
def test_the_code_hardly_grows_with_the_matrix(routine):
    """The larger has 25 times the elements, and neither fills its last block."""
    small, large = (code_bytes(routine, np.eye(size, dtype=np.float32), tiles=32) for size in (100, 500))
    assert large <= 1.5 * small


@slow
def test_the_code_does_not_grow_with_the_batch():
    small, large = (code_bytes(linalg.cholesky, np.ones((count, 4, 4), np.float32), tiles=3) for count in (7, 70))
    assert large <= 1.25 * small


@slow
def test_a_panel_is_shared_by_many_tiles(rng):
    a = rng.permutation(with_spectrum(rng, (), np.linspace(1, 5, 223)))
    b = rng.standard_normal((223, 3), np.float32)
    assert_near(on_chip(linalg.solve, a, b, tiles=47), np.linalg.solve(wide(a), b), 3e-5)


def test_results_have_numpys_names():
    a = ipu.Graph().input("a", (5, 3), "float32")
    assert (linalg.qr(a).Q.shape, linalg.qr(a).R.shape) == ((5, 3), (3, 3))
    assert (linalg.eigh(a[:3]).eigenvalues.shape, linalg.eigh(a[:3]).eigenvectors.shape) == ((3,), (3, 3))


def hard_matrices(rng, size):
    """Symmetric ones: ill-conditioned, of rank one, with two clusters, zero, and near each end of float32's range."""
    spread = with_spectrum(rng, (), np.logspace(0, -6, size), is_symmetric=True)
    clusters = with_spectrum(rng, (), np.arange(size) % 2 + 1.0, is_symmetric=True)
    hilbert = scipy.linalg.hilbert(size)
    return np.float32([spread, np.ones_like(spread), clusters, 0 * spread, 1e25 * hilbert, 1e-20 * hilbert])


def test_residuals_are_small_on_ill_conditioned_systems(rng):
    spectrum = np.logspace(0, -6, 40)
    general = with_spectrum(rng, (), spectrum)
    definite = with_spectrum(rng, (), spectrum, is_symmetric=True)
    b = rng.standard_normal(40, np.float32)

    def solutions(general, definite, b):
        factor = linalg.cholesky(definite)
        return linalg.solve(general, b), factor, linalg.solve_triangular(factor, b, lower=True)

    x, factor, y = map(wide, on_chip(solutions, general, definite, b, tiles=3, is_comparable=False))
    assert norm(general @ x - b) < 1e-6 * norm(general) * norm(x)
    assert norm(factor @ factor.T - definite) < 1e-6 * norm(definite)
    assert norm(factor @ y - b) < 1e-6 * norm(factor) * norm(y)


@slow
def test_residuals_of_qr_and_eigh_are_small_on_hard_matrices(rng):
    matrices = hard_matrices(rng, 40)
    results = on_chip(lambda a: [*linalg.qr(a), *linalg.eigh(a)], matrices, tiles=12, is_comparable=False)
    for a, q, r, values, vectors in zip(matrices, *map(wide, results), strict=True):
        assert norm(q @ r - a) <= 3e-6 * norm(a)
        assert norm(vectors * values @ vectors.T - a) <= 1e-5 * norm(a)
        assert max(norm(basis.T @ basis - np.eye(40)) for basis in (q, vectors)) < 3e-6


@slow
def test_badly_scaled_equations_are_not_singular(rng):
    a = with_spectrum(rng, (), np.linspace(1, 5, 20))
    rows, columns = np.float32(10.0 ** rng.integers(-12, 12, (2, 20)))
    x = on_chip(linalg.solve, a * rows[:, None], rows, tiles=2)
    assert_near(x, np.linalg.solve(wide(a), np.ones(20)))
    x = on_chip(linalg.solve, a * columns, np.ones(20, np.float32), tiles=2)
    assert_near(x * columns, np.linalg.solve(wide(a), np.ones(20)), 1e-4)


def spoilt(a, index, value):
    a = a.copy()
    a[index] = value
    return a


IDENTITY = np.eye(20, dtype=np.float32)
RANDOM = np.random.default_rng(0).standard_normal((20, 20), np.float32)


@pytest.mark.parametrize(
    ("routine", "a", "message"),
    [
        (linalg.cholesky, spoilt(IDENTITY, (18, 18), 0), "cholesky_0: .* not positive definite, .* order 19 "),
        (lambda a: linalg.solve(a, a), spoilt(RANDOM, 17, RANDOM[2] + RANDOM[5]), "solve_0: the matrix is singular"),
        pytest.param(lambda a: linalg.solve(a, a), spoilt(RANDOM, (..., 3), 0), "singular", marks=slow),
        pytest.param(lambda a: linalg.solve_triangular(a, a), spoilt(RANDOM, (4, 4), 0), "singular", marks=slow),
        pytest.param(linalg.cholesky, spoilt(IDENTITY, (9, 2), np.nan), "order 10 ", marks=slow),
        pytest.param(linalg.eigh, spoilt(IDENTITY, (9, 2), np.nan), "eigh_0: .* not converged", marks=slow),
        pytest.param(linalg.eigh, spoilt(IDENTITY, (2, 2), np.inf), "eigh_0: .* not converged", marks=slow),
    ],
)
def test_a_matrix_with_no_result_is_an_error(routine, a, message):
    with pytest.raises(ipu.Error, match=rf"\.py:\d+: .*{message}"):
        pipeline_of(routine, a, tiles=2).run()


@slow
def test_routines_work_in_loops_and_branches(rng):
    """Inverse iteration, and then the Rayleigh quotient by way of a sort."""
    a = with_spectrum(rng, (), np.linspace(1, 100, 24), is_symmetric=True)
    g = ipu.Graph()
    matrix = g.parameter("a", a)

    def step(x, change):
        factor = linalg.cholesky(matrix)
        y = linalg.solve_triangular(factor.T, linalg.solve_triangular(factor, x, lower=True))
        q, _ = linalg.qr(y[:, None])
        return [q[:, 0], 1 - ipu.ops.abs(ipu.ops.sum(x * q[:, 0]))]

    start = [ipu.ops.full(g, (24,), 24**-0.5), ipu.ops.full(g, (), 1.0)]
    x, _ = g.while_loop(lambda x, change: change > 1e-5, step, start)
    (values,) = g.cond(x[0] != 0, lambda: [linalg.eigh(matrix)[0]], lambda: [x])
    g.output("quotient", ipu.ops.sum(x * linalg.solve(matrix, x)) * values[0])
    assert ipu.Pipeline(g, tiles=5).run().outputs["quotient"] == pytest.approx(1, 1e-4)


def test_the_check_finds_a_slightly_wrong_factor(rng):
    a = with_spectrum(rng, (), np.linspace(1, 10, 64), is_symmetric=True)
    g = ipu.Graph()
    g.output("y", linalg.cholesky(g.input("a", a.shape, a.dtype)))
    call = g.traced().computation, {"a": a}
    factor = np.linalg.cholesky(a)
    assert compare(*call, {"y": factor}).passed
    assert compare(*call, {"y": spoilt(factor, (40, 7), factor[40, 7] + 1e-4)}).passed is False


@pytest.mark.parametrize("blocks", [1, 2, 5, 8])
def test_a_sweep_pairs_every_half_with_every_other_and_restores_their_order(blocks):
    halves = np.arange(2 * blocks)
    met = set()
    for _ in range(2 * blocks - 1):
        met |= {frozenset(pair) for pair in halves.reshape(-1, 2).tolist()}
        halves = halves[_next_places(blocks)]
    assert len(met) == blocks * (2 * blocks - 1)
    assert halves.tolist() == list(range(2 * blocks))


@pytest.mark.parametrize("size", range(1, 17))
def test_each_pair_of_a_blocks_rows_meets_once_and_no_row_is_rotated_twice_in_a_turn(size):
    turns = [[divmod(pair, 16) for pair in turn if pair] for part in _schedule(size) for turn in part.tolist()]
    assert sorted(pair for turn in turns for pair in turn) == list(itertools.combinations(range(size), 2))
    assert all(len(set(np.ravel(turn))) == 2 * len(turn) for turn in turns)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.cholesky(x), r"cholesky needs a square matrix, .* \(4, 5\)"),
        (lambda x: linalg.eigh(x[0]), "eigh needs a square matrix"),
        (lambda x: linalg.qr(x[0]), "qr needs a matrix"),
        (lambda x: linalg.solve(x[:, :4], x[0]), r"needs b of shape \(4,\)"),
        (lambda x: linalg.solve(np.eye(4), x), "needs a tensor"),
        (lambda x: linalg.solve_triangular(x[:, :4], x, "lower"), "lower"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ipu.Error, match=message):
        call(ipu.Graph().input("x", (4, 5), "float32"))
