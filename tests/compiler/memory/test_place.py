"""Placement, against a model that lists what every tile holds at every moment."""

from dataclasses import replace

import numpy as np
import pytest

from ipuflow.base.arrays import ints
from ipuflow.compiler.backend.checks import CompilerError, check_placement, check_plan
from ipuflow.compiler.memory.out_of_memory import OutOfMemory
from ipuflow.compiler.memory.place import place
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import Buffer, Contents
from ipuflow.compiler.plan.steps import ComputeStep, EntryPlan, RepeatStep

KIB = 1024


def touch(tiles, *buffers, advances=()):
    return ComputeStep(
        0, "f", ints(tiles), np.zeros((len(tiles), len(buffers)), np.int64), buffers, 1, advances=advances
    )


def plan_of(sizes, *entries, tiles=2, apart=()):
    buffers = tuple(each if isinstance(each, Buffer) else Buffer("value", 0, each) for each in sizes)
    named = tuple(EntryPlan(f"entry {number}", (), tuple(steps), ()) for number, steps in enumerate(entries))
    return Plan(tiles, buffers, apart, (), named)


def random_plan(rng):
    tiles, buffers, apart = int(rng.integers(1, 5)), [], []

    def block(known, depth):
        known, steps = list(known), []
        for _ in range(rng.integers(1, 6)):
            if depth < 3 and rng.random() < 0.25:
                steps.append(RepeatStep(0, 2, block(known, depth + 1)))
                continue
            own = np.flatnonzero(rng.random(tiles) < 0.6)
            contents = Contents(own, np.zeros((len(own), 4), np.uint8)) if rng.random() < 0.1 else None
            size, (interleaved, persists) = int(2 ** rng.uniform(2, 17)), rng.random(2) < 0.1
            buffers.append(Buffer("value", 0, size, interleaved, False, persists, contents))
            operands = [int(each) for each in rng.choice(known, min(len(known), 2), replace=False)]
            apart.extend((len(buffers) - 1, each) for each in operands if rng.random() < 0.3)
            known.append(len(buffers) - 1)
            steps.append(touch(own, known[-1], *operands))
        return tuple(steps)

    entries = [block([], 0) for _ in range(rng.integers(1, 3))]
    return plan_of(buffers, *entries, tiles=tiles, apart=tuple(apart))


def unrolled(steps):
    for step in steps:
        yield from list(unrolled(step.body)) * step.count if isinstance(step, RepeatStep) else [step]


def elements(start, size):
    return {at >> 15 if at >= 0x80000 else -(at >> 14) for at in (*range(start, start + size, 32), start + size - 1)}


@pytest.mark.parametrize("seed", range(80))
def test_no_write_reaches_a_value_that_is_still_needed_and_no_rivals_share_an_element(seed):
    plan = random_plan(np.random.default_rng(seed))
    if isinstance(placement := place(plan), OutOfMemory):
        assert placement.needed > placement.available
        return
    check_placement(plan, placement)
    starts = placement.addresses.tolist()
    spans = [slice(start // 4, -(-(start + each.size) // 4)) for start, each in zip(starts, plan.buffers, strict=False)]
    calls = [step for entry in plan.entries * 2 for step in unrolled(entry.steps)]
    for tile, regions in enumerate(placement.code_regions()):
        used = {buffer for step in calls if tile in step.tiles for buffer in step.buffers}
        kept = {each for each in used if plan.buffers[each].persists or plan.buffers[each].contents}
        owners, written = np.full(0xE8000 // 4, -1, np.int16), set(kept)
        for buffer in kept:
            owners[spans[buffer]] = buffer
        for step in (step for step in calls if tile in step.tiles):
            owners[spans[step.buffers[0]]] = step.buffers[0]
            written.add(step.buffers[0])
            assert all((owners[spans[each]] == each).all() for each in kept | written.intersection(step.buffers))

        occupied = {each: elements(starts[each], plan.buffers[each].size) for each in used}
        code = set().union(*(elements(region.start, len(region)) for region in regions), elements(0x50000, 4))
        assert not any(code & each for each in occupied.values())
        assert not any(occupied[one] & occupied[other] for one, other in plan.apart if {one, other} <= used)
        assert all(starts[each] >= 0x80000 for each in used if plan.buffers[each].must_interleave)


BIG = 400 * KIB  # two of these do not fit in one tile


@pytest.mark.parametrize(
    ("entries", "fits"),
    [
        ([[touch([0], 0), touch([0], 1)]], True),
        ([[touch([0], 0), touch([0], 1), touch([0], 0)]], False),
        ([[touch([0], 0), touch([1], 1), touch([0], 0)]], True),
        ([[touch([0], 0)], [touch([0], 1)]], True),
        ([[RepeatStep(0, 2, (touch([0], 0), touch([0], 1)))]], True),
        ([[touch([0], 0), RepeatStep(0, 2, (touch([0], 0), touch([0], 1)))]], False),
        ([[RepeatStep(0, 2, (touch([0], 0, advances=((0, 0, 32),)), touch([0], 1)))]], False),
    ],
    ids=["in turn", "together", "on other tiles", "in two entries", "within a pass", "across passes", "advancing"],
)
def test_memory_is_shared_exactly_when_it_may_be(entries, fits):
    placed = place(plan_of([BIG, BIG], *entries))
    assert isinstance(placed, OutOfMemory) != fits
    if not fits:
        assert (placed.tile, placed.needed // KIB, placed.available) == (0, 800, 592 * KIB)
        assert [each.size for each in placed.consumers if each.role == "value"] == [BIG, BIG]


def test_code_that_surely_has_no_room_is_refused_before_it_is_generated():
    calls = [touch([1], 0)] * 2000  # 32,000 bytes, with their stamps
    assert not isinstance(place(plan_of([BIG], calls)), OutOfMemory)
    assert place(plan_of([580 * KIB], calls)).place == "for tensors and code on tile 1"
    assert not isinstance(place(plan_of([580 * KIB], calls), "overall"), OutOfMemory)
    assert place(plan_of([64], calls * 7)).place == "of code memory on tile 1"


def test_small_tables_keep_the_images_short_and_large_ones_stay_in_the_loaders_reach():
    tables = [Buffer("table", 0, size, contents=Contents(ints([0]), np.zeros((1, 4), np.uint8))) for size in (64, BIG)]
    small, large, _ = place(plan_of(tables, [touch([0], 0, 1)])).addresses
    assert small == 0x54000
    assert large + BIG <= 0xE7BB0


def test_the_checkers_see_what_is_wrong():
    plan = plan_of([64, 64], [touch([0], 0, 1)])
    placement = place(plan)
    with pytest.raises(CompilerError, match="b0 overlaps a live buffer"):
        check_placement(plan, replace(placement, addresses=placement.addresses[[0, 0, 2]]))
    with pytest.raises(CompilerError, match="b0 is beside b1"):
        check_placement(replace(plan, apart=((0, 1),)), placement)
    for step, complaint in [
        (touch([2], 0), "outside the plan"),
        (touch([0], 0, advances=((0, 0, 32),)), "a loop that is not around it"),
        (RepeatStep(0, 4, (touch([0], 0, advances=((0, 0, 32),)),)), "reaches outside b0"),
    ]:
        with pytest.raises(CompilerError, match=complaint):
            check_plan(plan_of([64], [step]))
