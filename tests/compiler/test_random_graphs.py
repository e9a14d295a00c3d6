"""Random graphs against a NumPy model that shares no code with ipuflow.

To try more than the tests do: `PYTHONPATH=tests/support python tests/compiler/test_random_graphs.py FIRST STOP`.
"""

import gc
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import seeds
from plans import poison
from random_graphs import RandomGraph, assert_right

import ipuflow as ipu
from ipuflow.compiler.backend.checks import check_placement

FEW_TILES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 11, 16]
MANY_TILES = [20, 64, 65, 100]


def try_graph(seed, folder, length=None):
    made = RandomGraph(np.random.default_rng(seed), length)
    rng = np.random.default_rng([seed, 1])
    tiles = int(rng.choice(MANY_TILES if seed % 25 == 0 else FEW_TILES))
    pipeline = ipu.Pipeline(made.graph, made.inputs[0], tiles=tiles, replicate_inputs=rng.random() < 0.3)
    cache = folder / "cache"

    result = pipeline.run(cache, scheduler="sync")
    assert_right(result.outputs, made.expected[0])
    assert result.check.passed is not False, result.check.reason
    assert result.check.passed or '"stepped"' in result.check.reason, result.check.reason

    if made.has_state or rng.random() < 0.3:  # call it again, with NaNs wherever nothing should be read
        placement = pipeline.placement.compute(cache)
        check_placement(pipeline.plan.compute(cache), placement)
        (folder / "graph.ipuexe").write_bytes(pipeline.package.compute(cache))
        with ipu.load(folder / "graph.ipuexe", made.parameters) as session:
            for inputs, expected in zip(made.inputs, made.expected, strict=True):
                poison(session, placement)
                assert_right(session.run(inputs), expected)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("graphs")


@pytest.mark.parametrize("seed", seeds(16, 300))
def test_random_graph(seed, folder):
    try_graph(seed, folder)


def problem_of(seed, folder, length=None):
    try:
        try_graph(seed, folder, length)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
    return None


def main(first, stop):
    """Print each failure, with the fewest steps that show one."""
    gc.set_threshold(100_000)  # collecting garbage is otherwise a sixth of the time
    failures = 0
    for start in range(first, stop, 100):
        with tempfile.TemporaryDirectory() as name:
            for seed in range(start, min(stop, start + 100)):
                if problem := problem_of(seed, Path(name)):
                    failures += 1
                    length = next((length for length in range(5) if problem_of(seed, Path(name), length)), None)
                    print(f"seed {seed}, length {length}: {problem}", flush=True)
        print(f"{min(stop, start + 100) - first:,} graphs, {failures} failed", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
