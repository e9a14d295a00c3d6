"""The one gather: any view, in whichever granule is cheapest."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.compiler.plan import flat_steps
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep


def view_on_chip(view, x, tiles, is_pinned):
    g = ipu.Graph()
    placed = ipu.tiles.place(g.input("x", x.shape, x.dtype), range(tiles))
    result = view(ipu.ops, placed)
    g.output("y", ipu.tiles.place(result, range(tiles)) if is_pinned else result)
    return ipu.Pipeline(g, {"x": x}, tiles=tiles)


def kernels_of(pipeline):
    return {
        step.kernel.rpartition("_")[0] for step in flat_steps(pipeline.plan.compute()) if isinstance(step, ComputeStep)
    }


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize(
    ("view", "dtype", "is_picked"),
    [
        (lambda xp, x: x[:, 1:], "float32", False),  # long runs of words
        (lambda xp, x: x[:, 2:], "float16", False),
        (lambda xp, x: x[:, 1:], "float16", True),  # halves of words
        (lambda xp, x: x[:, ::-1], "float32", True),  # a table of single words would be twice the data's size
    ],
)
def test_the_granule_follows_from_the_view_and_not_from_its_reader(rng, view, dtype, is_picked, is_pinned):
    x = rng.integers(0, 2000, (3, 900)).astype(dtype)
    pipeline = view_on_chip(view, x, 3, is_pinned)
    assert ("pick" in kernels_of(pipeline)) == is_picked
    assert_array_equal(pipeline.run().outputs["y"], view(np, x))


def test_padding_is_not_sent_if_it_is_most_of_a_line(rng):
    x = rng.integers(0, 2000, (4, 3)).astype("float32")
    pipeline = view_on_chip(lambda xp, x: x[::-1], x, 4, is_pinned=True)
    (exchange,) = (step for step in flat_steps(pipeline.plan.compute()) if isinstance(step, ExchangeStep))
    assert sum(move.transfers.words.sum() for move in exchange.moves) == x.size
    assert_array_equal(pipeline.run().outputs["y"], x[::-1])


def random_view(rng, shape):
    """A function of a module and a matrix of this shape. Its cuts fall on lines, on words or anywhere."""
    rows, columns = shape
    unit = int(rng.choice([1, 2, 16]))
    start, before, after = (unit * rng.integers(0, 3, 3)).tolist()
    order = rng.integers(0, rows, rng.integers(1, 2 * rows))
    views = [
        lambda xp, x: x[:, start % columns :],
        lambda xp, x: x[:, : columns - start % columns],
        lambda xp, x: xp.pad(x, ((0, 1), (before, after)), constant_values=7),
        lambda xp, x: xp.concatenate([x[:, start % columns :], x], axis=1),
        lambda xp, x: x[order],
        lambda xp, x: x.reshape(columns, rows),
        lambda xp, x: x.T,
        lambda xp, x: x[:, ::2],
    ]
    return views[rng.integers(len(views))]


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 60))])
def test_chains_of_views_match_numpy(seed):
    rng = np.random.default_rng(seed)
    tiles = int(rng.integers(1, 7))
    shape = (int(rng.integers(tiles, 20)), int(rng.choice([5, 32, 48, 70, 300])))
    x = rng.integers(0, 2000, shape).astype(("float16", "float32", "int32")[seed % 3])
    g = ipu.Graph()
    source = g.input("x", shape, x.dtype)
    expected = {}
    for name in "abcdef":
        tensor, array = source, x
        for _ in range(rng.integers(1, 4)):
            view = random_view(rng, array.shape)
            tensor, array = view(ipu.ops, tensor), view(np, array)
        g.output(name, ipu.tiles.place(tensor, rng.permutation(tiles)) if rng.random() < 0.5 else tensor)
        expected[name] = array
    outputs = ipu.Pipeline(g, {"x": x}, tiles=tiles).run(check=False).outputs
    for name, array in expected.items():
        assert_array_equal(outputs[name], array, err_msg=name)


@ipu.kernel
def _touch(y: ipu.lang.InOut[ipu.lang.float32]):
    y[0] = y[0]


@pytest.mark.parametrize("is_output", [False, True])
def test_a_transpose_of_complex_numbers_moves_them_in_pairs(is_output):
    x = np.arange(32768, dtype=np.float32).reshape(16, -1)

    def transposed(x):
        return x.reshape(128, 128, 2).transpose(1, 0, 2).reshape(16, -1)

    g = ipu.Graph()
    y = transposed(ipu.tiles.place(g.input("x", x.shape, x.dtype), range(16)))
    g.output("y", y if is_output else ipu.tiles.map(_touch, y, tiles=range(16)))
    result = ipu.Pipeline(g, {"x": x}, tiles=16).run()
    np.testing.assert_array_equal(result.outputs["y"], transposed(x))
    operations = result.profile.operations
    assert operations.compute_cycles.sum() <= 2.6 * x.shape[1]
    assert operations.exchanged_bytes.sum() <= x.nbytes


@pytest.mark.parametrize("seed", range(3))
def test_chains_of_views_that_keep_lines_whole(seed):
    rng = np.random.default_rng(seed)
    rows, heads = (int(size) for size in rng.integers(2, 6, 2))
    x = rng.integers(-99, 99, (rows * 16, 3 * heads * 32)).astype(np.float16)
    chains = [
        lambda x: x[:, heads * 32 : heads * 64].reshape(rows, 16, heads, 32).transpose(0, 2, 1, 3),
        lambda x: x.reshape(-1, 48)[::-2, 16:],
        lambda x: x.T.reshape(3, -1, rows * 16)[1:, 16:48],
        lambda x: x.T.reshape(-1, 16, rows, 16).transpose(2, 0, 3, 1)[:, 1::2],
    ]
    g = ipu.Graph()
    placed = ipu.ops.abs(g.input("x", x.shape, x.dtype))
    for number, chain in enumerate(chains):
        g.output(f"y{number}", -chain(placed))
    outputs = ipu.Pipeline(g, {"x": x}, tiles=7).run(check=False).outputs
    for number, chain in enumerate(chains):
        np.testing.assert_array_equal(outputs[f"y{number}"], -chain(np.abs(x)))
