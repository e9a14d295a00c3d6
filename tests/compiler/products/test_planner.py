"""The planner on its own: with no graph and no builder, from shapes and a budget to a schedule and its layouts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ipuflow.compiler.products.planner.matmul import MatmulProblem, Pins, schedule_matmul
from ipuflow.compiler.products.planner.operands import ProductOperand, Unplaced
from ipuflow.compiler.products.planner.tiling import on_tiles_from


def from_host(shape, minor, share=200_000):
    place = Unplaced(share, scarcity=2.0, leeway=0, may_replicate=False, is_temporary=False)
    return ProductOperand(shape, minor, "float16", place)


def product(m, k, n, **pins):
    return MatmulProblem(from_host((m, k), -1), from_host((k, n), -2), "float32", "float16", None, Pins(**pins))


def holders_of_each_element(layout):
    counts = np.zeros(layout.shape, int)
    (tops, heights), (lefts, widths) = layout.spans(0), layout.spans(1)
    for top, height, left, width in zip(tops, heights, lefts, widths, strict=True):
        counts[top : top + height, left : left + width] += 1
    return counts


@pytest.mark.parametrize("seed", range(25))
def test_a_schedule_keeps_to_its_tiles_and_holds_every_element_of_the_result_once(seed):
    rng = np.random.default_rng(seed)
    m, k, n = (int(2 ** rng.uniform(0, 10)) for _ in range(3))
    first = 2 * int(rng.integers(5))
    pool = range(first, first + int(rng.integers(1, 100)))
    schedule = schedule_matmul(product(m, k, n), len(pool), int(rng.choice([40_000, 500_000]))).schedule
    tiling = on_tiles_from(schedule, first, pool)
    for layout in tiling.result, tiling.storage(0), tiling.storage(1):
        tiles = layout.tiles.ravel().tolist()
        assert len(set(tiles)) == len(tiles)
        assert set(tiles) <= set(pool)
        assert_array_equal(holders_of_each_element(layout), 1)
    assert tiling.result.shape == (m, n)


def test_a_smaller_budget_buys_more_stages_and_many_are_a_loop():
    matmul = product(1024, 4096, 1024, rows=8, columns=8, inner=1)
    schedules = [schedule_matmul(matmul, 64, budget).schedule for budget in (3_000_000, 500_000, 420_000)]
    assert 1 == schedules[0].stages < schedules[1].stages < schedules[2].stages
    assert [schedule.stages_loop for schedule in schedules] == [False, True, True]
