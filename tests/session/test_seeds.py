"""The tiles' random numbers: fresh for each load, and fixed by a seed."""

import numpy as np
import pytest
from helpers import ROOT, RUN_STAGES, ran
from numpy.testing import assert_array_equal

import ipuflow as ipu
from ipuflow.lang import InOut, float32, parallel, uniform

COUNT = 6000


@ipu.kernel
def draw(out: InOut[float32]):
    for i in parallel(6):
        out[i] = uniform()


@pytest.fixture(scope="module")
def pipeline():
    g = ipu.Graph()
    g.output("y", ipu.ops.uniform(g, (COUNT,)))
    return ipu.Pipeline(g, tiles=8)


def first_draw(session):
    with session:
        return session.run()["y"]


def test_loads_differ_unless_they_have_one_seed(pipeline, tmp_path):
    path = tmp_path / "a.ipuexe"
    path.write_bytes(pipeline.package.compute())
    fresh = ipu.load(path)
    draws = [first_draw(session) for session in (fresh, ipu.load(path), pipeline.load(), pipeline.load())]
    assert len({draw.tobytes() for draw in draws}) == 4
    assert_array_equal(first_draw(pipeline.load(seed=fresh.seed)), draws[0])


def test_a_run_has_seed_0_and_another_seed_compiles_nothing(pipeline):
    assert_array_equal(pipeline.run().outputs["y"], first_draw(pipeline.load(seed=0)))
    other = pipeline.run(seed=1)
    assert_array_equal(other.outputs["y"], first_draw(pipeline.load(seed=1)))
    assert "load" in ran(other.stages) <= RUN_STAGES


def test_neighbouring_seeds_give_unrelated_numbers(pipeline):
    draws = [first_draw(pipeline.load(seed=seed)) for seed in (0, 1, 2, 1 << 32, 1 << 63)]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4 / COUNT**0.5  # four standard deviations


def test_the_seed_reaches_a_users_kernel():
    g = ipu.Graph()
    g.output("y", ipu.tiles.map(draw, ipu.ops.zeros(g, (2, 6), "float32")))
    pipeline = ipu.Pipeline(g, tiles=2)
    assert len({*first_draw(pipeline.load()).ravel(), *first_draw(pipeline.load()).ravel()}) > 12


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_a_bad_seed_is_refused(pipeline, seed):
    for call in (pipeline.run, pipeline.load):
        with pytest.raises(ipu.Error, match="seed must be a whole number from 0"):
            call(seed=seed)


def test_a_package_that_cannot_take_a_seed_says_so():
    folder = ROOT / "tests/fixtures/0.1.0"
    with pytest.raises(ipu.Error, match="built before packages took a seed"):
        ipu.load(folder / "application.ipuexe", np.load(folder / "parameters.npz"), seed=1)
