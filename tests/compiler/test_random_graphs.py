"""Random graphs on small integers, where every result is exact, with the tiles' memory poisoned between calls."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plans import poison

import ipuflow as ipu
from ipuflow.compiler.checks import check_placement

SIZES = [1, 2, 5, 6, 7, 15, 16, 17, 33, 70]


def random_graph(rng):
    g, inputs, parameters = ipu.Graph(), {}, {}

    def leaf(shape):
        array = rng.integers(-1, 2, shape).astype(rng.choice(["float16", "float16", "float32"]))
        name = f"t{len(inputs) + len(parameters)}"
        if rng.random() < 0.5:
            inputs[name] = array
            tensor = g.input(name, array.shape, array.dtype)
        else:
            parameters[name] = array
            tensor = g.parameter(name, array)
        return (tensor + 1.0, array + 1) if rng.random() < 0.3 else (tensor, array)

    def sizes(count):
        return tuple(int(size) for size in rng.choice(SIZES, count))

    tensor, value = leaf(tuple(rng.integers(1, 4, rng.integers(0, 3)).tolist()) + sizes(2))
    for _ in range(rng.integers(1, 5)):
        batch = tuple(size if rng.random() < 0.5 else 1 for size in value.shape[:-2])[rng.integers(0, 3) :]
        match rng.integers(4):
            case 0:
                other, array = leaf(
                    tuple(size if rng.random() < 0.6 else 1 for size in value.shape)[rng.integers(0, 3) :]
                )
                tensor, value = other + tensor, array + value
            case 1:
                other, array = leaf((*batch, value.shape[-1], *sizes(1)))
                tensor, value = tensor @ other, value @ array
            case 2:
                other, array = leaf((*batch, value.shape[-2], *sizes(1)))
                tensor, value = ipu.ops.matmul(other, tensor, transpose_a=True), array.mT @ value
            case 3 if np.abs(value).max() < 100:
                tensor, value = (
                    ipu.ops.matmul(tensor, tensor, transpose_b=True),
                    value.astype(np.float32) @ value.mT.astype(np.float32),
                )
                value = np.clip(value, -65504, 65504).astype(np.float16) if tensor.dtype == np.float16 else value
        if np.abs(value).max() > 200:
            break
    g.output("y", tensor)
    return ipu.Pipeline(g, tiles=int(rng.choice([1, 2, 3, 7, 20, 64, 65, 100]))), inputs, parameters, value


def check_graph(seed, folder):
    pipeline, inputs, parameters, expected = random_graph(np.random.default_rng(seed))
    plan, placement = pipeline.plan.compute(), pipeline.placement.compute()
    check_placement(plan, placement)
    (folder / "graph.ipuexe").write_bytes(pipeline.package.compute())
    with ipu.load(folder / "graph.ipuexe", parameters) as session:
        for _ in range(2):
            poison(session, placement)
            assert_array_equal(session.run(inputs)["y"], expected, strict=True)


@pytest.mark.parametrize("seed", range(25))
def test_random_graph(seed, tmp_path):
    check_graph(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25, 400))
def test_many_more_random_graphs(seed, tmp_path):
    check_graph(seed, tmp_path)
