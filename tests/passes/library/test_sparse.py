"""Sparse products, against dense ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from library_runs import assert_near, on_chip
from scipy import sparse

import ipuflow as ipu
from ipuflow.passes.library.sparse import _by_bisection, _exchange_words, _in_order

slow = pytest.mark.slow


def with_duplicates(rng, height, width, entries):
    """Every third row is empty."""
    rows = rng.integers(0, (height + 2) // 3, entries) * 3 + rng.integers(0, 2, entries)
    positions = np.tile([rows % height, rng.integers(0, width, entries)], 2)
    return sparse.coo_array((rng.standard_normal(2 * entries), positions), (height, width))


def scrambled_grid(rng, side):
    line = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    order = rng.permutation(side**2)
    return sparse.kronsum(line, line).tocsr()[order][:, order]


def check_product(a, x, tiles):
    assert_near(on_chip(lambda x: ipu.ops.sparse_matmul(a, x), x, tiles=tiles), a.toarray() @ x)


@pytest.mark.parametrize(
    ("height", "shape", "entries", "tiles"),
    [
        (301, (200,), 900, 5),
        (50, (2, 33, 35), 200, 9),
        pytest.param(1, (1,), 1, 3, marks=slow),
        pytest.param(40, (17, 3), 0, 2, marks=slow),
        pytest.param(7, (900, 5), 600, 64, marks=slow),
    ],
)
def test_empty_rows_and_duplicate_entries(height, shape, entries, tiles, rng):
    x = rng.standard_normal(shape, np.float32)
    check_product(with_duplicates(rng, height, shape[-2:][0], entries), x, tiles)


def test_a_full_row_is_shared_among_tiles(rng):
    arrow = sparse.eye_array(2000).tolil()
    arrow[0] = rng.standard_normal(2000) / 40
    check_product(arrow, rng.standard_normal(2000, np.float32), tiles=16)


@slow
def test_a_single_row_may_be_longer_than_a_tile_holds(rng):
    row = sparse.csr_array(rng.random((1, 80_000)))
    check_product(row, rng.random(80_000, np.float32), tiles=8)


@slow
def test_layers_that_share_a_matrix_are_rolled_into_a_loop(rng):
    a = scrambled_grid(rng, 9) / 8
    expected = rng.standard_normal((81, 24), np.float32)
    inputs = {"x": expected}
    g = ipu.Graph()
    x = g.input("x", expected.shape, "float32")
    for layer, weight in enumerate(rng.standard_normal((18, 24, 24), np.float32) / 3):
        x = ipu.ops.tanh(ipu.ops.sparse_matmul(a, x @ g.parameter(f"w{layer}", weight)))
        expected = np.tanh(a @ (expected @ weight))
    g.output("y", x)
    pipeline = ipu.Pipeline(g, inputs, tiles=6)
    assert str(pipeline.optimized.compute()).count("'sparse_rows'") <= 2
    assert_near(pipeline.run().outputs["y"], expected)


def test_a_scrambled_mesh_is_cut_along_its_own_structure(rng):
    a = scrambled_grid(rng, 48)
    work = np.diff(a.indptr)
    assert _exchange_words(a, _by_bisection(a, work, 16), 1) < 0.7 * _exchange_words(a, _in_order(work, 16), 1)
    check_product(a, rng.standard_normal(48**2, np.float32), tiles=16)


@settings(max_examples=30)
@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 500), st.integers(1, 40))
def test_bisection_balances_the_work(height, width, entries, parts):
    a = with_duplicates(np.random.default_rng(entries), height, width, entries).tocsr()
    work = np.diff(a.indptr) + 1
    totals = np.bincount(_by_bisection(a, work, parts), work)
    assert len(totals) <= parts
    assert totals.max() <= work.sum() / parts + 2 * work.max()


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.eye(4), "needs a SciPy sparse matrix"),
        (sparse.eye_array(5), r"cannot multiply shapes \(5, 5\) and \(4,\)"),
        (1j * sparse.eye_array(4), "real matrix"),
        (1e60 * sparse.eye_array(4), "beyond float32"),
        (sparse.csr_array((0, 4)), "rows"),
        (sparse.csr_array(([1.0], [4], [0, 1]), (1, 4)), "malformed"),
    ],
)
def test_mistakes(a, message):
    with pytest.raises(ipu.Error, match=message):
        ipu.ops.sparse_matmul(a, ipu.Graph().input("x", (4,), "float32"))
