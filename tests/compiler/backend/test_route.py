"""Which changes of address make an exchange phase another item. test_random_plans.py runs the rows."""

from dataclasses import replace

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow.base.items import items_from
from ipuflow.cache.keys.fingerprint import encode
from ipuflow.compiler.backend.route import route, rows_of
from ipuflow.target import memory


class RecordedItems:
    def results(self, function, items):
        self.keys = [encode(item).digest for item in items]
        return function.make(items)


def keys_and_rows(plan, placement):
    with items_from(recorded := RecordedItems()):
        rows = rows_of(route(plan, placement))
    return recorded.keys, [phase.words.tolist() for phase in rows.values()]


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    g = ipu.Graph()
    x = g.input("x", (32, 512), "float16")
    g.output("y", ipu.ops.matmul(x, g.parameter("w", np.ones((512, 32), np.float16)), plan={"inner": 4}))
    pipeline = ipu.Pipeline(g, tiles=4)
    return pipeline.plan.compute(cache), pipeline.placement.compute(cache)


def test_a_phase_whose_buffers_have_moved_is_the_same_item(placed):
    plan, placement = placed
    keys, rows = keys_and_rows(plan, placement)
    moved_keys, moved_rows = keys_and_rows(plan, replace(placement, addresses=placement.addresses - memory.PAIR))
    assert keys == moved_keys
    assert rows != moved_rows


def test_a_phase_whose_buffers_come_to_share_an_element_is_scheduled_again(placed):
    plan, placement = placed
    crowded = memory.INTERLEAVED + np.cumsum(placement.sizes) - placement.sizes
    assert keys_and_rows(plan, placement)[0] != keys_and_rows(plan, replace(placement, addresses=crowded))[0]
