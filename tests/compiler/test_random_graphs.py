"""Random graphs against NumPy, exactly, with the tiles' spare memory poisoned before each call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from plans import poison
from random_graphs import RandomGraph

import ipuflow as ipu
from ipuflow.compiler.backend.checks import check_placement

QUICK = 24


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK, 300))]
)
def test_random_graph(seed, tmp_path):
    rng = np.random.default_rng(seed)
    made = RandomGraph(rng)
    tiles, replicate = made.choose([1, 2, 3, 7, 20, 64, 65, 100]), rng.random() < 0.3
    pipeline = ipu.Pipeline(made.graph, tiles=tiles, replicate_inputs=replicate)
    placement = pipeline.placement.compute()
    check_placement(pipeline.plan.compute(), placement)
    (tmp_path / "graph.ipuexe").write_bytes(pipeline.package.compute())
    with ipu.load(tmp_path / "graph.ipuexe", made.parameters) as session:
        for _ in range(2):
            poison(session, placement)
            outputs = session.run(made.inputs)
            for name, expected in made.expected.items():
                assert_array_equal(outputs[name], expected, strict=True)
