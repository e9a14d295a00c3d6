"""Random nests of loops, branches, exchanges and host copies, run on tiles and compared with NumPy."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from helpers import seeds
from numpy.testing import assert_array_equal
from plans import Interpreter, build, poison

from ipuflow.base.arrays import ints
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import Buffer, Contents, HostArray, HostTensor, Sharded, Word
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.compiler.plan.stamps import decode
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    EntryPlan,
    ExchangeStep,
    HostCopyStep,
    IfStep,
    Index,
    Move,
    RepeatStep,
    WhileStep,
    flattened,
)
from ipuflow.exchange.transfers import Transfers
from ipuflow.formats.stamps import Stamps
from ipuflow.session import Session
from ipuflow.session.devices import Device
from ipuflow.target.layout import Cuts, Layout

LAYERS, STORE_ROWS = 4, 200


class Author:
    """A value is a buffer that holds one row of `width` words on each tile of one half of the build."""

    def __init__(self, rng):
        self.rng, self.buffers = rng, []
        self.tiles, self.width = 2 * int(rng.choice([1, 2, 5, 35])), 16 * int(rng.choice([1, 3, 70]))
        self.halves, self.half_of = np.arange(self.tiles).reshape(2, -1), {}

    def buffer(self, half, rows=1, **how):
        self.buffers.append(Buffer("value", 0, 4 * self.width * rows + 32 * int(self.rng.integers(2)), **how))
        self.half_of[len(self.buffers) - 1] = half
        return len(self.buffers) - 1

    def tensor(self, name, buffer, **where):
        tiles = self.halves[self.half_of[buffer]]
        shape = (len(tiles), self.width)
        layout = Layout.over(tiles, shape, -1, [(0, Cuts.whole(len(tiles)).split(len(tiles))), None])
        return HostTensor(name, shape, Sharded(buffer, layout, "int32", **where))

    def mix(self, out, a, b, advances=()):
        tiles = self.halves[self.half_of[out]]
        arguments = np.tile([0, 0, 0, self.width, self.rng.integers(-(2**30), 2**30)], (len(tiles), 1))
        return ComputeStep(0, "mix", tiles, arguments, (out, a, b), 40 * self.width, advances=advances)

    def from_stack(self, half, out, transfers, depth):
        """A move of one layer in each pass of some loop, from the first on or from the last back."""
        layer, loop = 4 * self.width, int(self.rng.integers(depth))
        if self.rng.integers(2):
            return Move(self.stacks[half], out, PackedTransfers.of(transfers), ((loop, layer),))
        last = replace(transfers, address=transfers.address + (LAYERS - 1) * layer)
        return Move(self.stacks[half], out, PackedTransfers.of(last), ((loop, -layer),))

    def test(self, depth):
        """A step that sets a predicate to whether a loop's counter is below the input `limit`."""
        self.buffers.append(Buffer("predicate", 0, 32))
        arguments = np.tile([4, 0, self.rng.integers(3)], (self.tiles, 1))
        advances, buffers = ((2, depth, 1),) * (depth >= 0), (len(self.buffers) - 1, self.limit)
        return ComputeStep(0, "below", np.arange(self.tiles), arguments, buffers, 50, advances=advances), Word(
            buffers[0], 4
        )

    def block(self, known, depth, nesting):
        """Each step writes a new value or an old one. Those that are made inside a block stay there."""
        rng, known, steps = self.rng, list(known), []
        for _ in range(rng.integers(1, 5)):
            a = int(rng.choice(known))
            half = self.half_of[a]
            b = int(rng.choice([each for each in known if self.half_of[each] == half]))
            out = b if rng.random() < 0.6 else self.buffer(half)
            match rng.integers(8 if nesting < 3 else 5):
                case 0:
                    advances = ((4, int(rng.integers(depth)), int(rng.integers(-(2**25), 2**25))),) if depth else ()
                    steps.append(self.mix(out, a, b, advances))
                case 1:
                    advances = ((1, int(rng.integers(depth)), 4 * self.width),) if depth else ()
                    steps.append(self.mix(out, self.stacks[half], b, advances))
                case 2:
                    out, ones = self.buffer(1 - half), np.ones(self.tiles // 2, np.int64)
                    receivers = ints(rng.permutation(self.halves[1 - half]))
                    transfers = Transfers(self.halves[half], 0 * ones, self.width * ones, ones, receivers, 0 * ones)
                    moves = [Move(a, out, PackedTransfers.of(transfers))]
                    if depth and rng.random() < 0.7:
                        moves = [self.from_stack(half, out, transfers, depth)]
                    if depth and rng.random() < 0.5:  # the other half sends too, from a base of its own
                        known.append(self.buffer(half))
                        back = replace(transfers, source=receivers, receiver=transfers.source)
                        moves.append(self.from_stack(1 - half, known[-1], back, depth))
                    steps.append(ExchangeStep(0, tuple(moves)))
                case 3:
                    kind = str(rng.choice(["receive", "send"]))
                    steps.append(HostCopyStep(0, kind, self.tensor(kind, out := out if kind == "receive" else a)))
                case 4:
                    kind, word = str(rng.choice(["read", "write"])), Word(self.limit) if rng.random() < 0.5 else None
                    index = Index(int(rng.integers(9)), ((depth - 1, 7),) * bool(depth), word, self.tiles - 1)
                    tensor = self.tensor("store", out := out if kind == "read" else a)
                    if depth and rng.random() < 0.5:
                        tensor, out = self.tensor("store", self.stacks[half], advance=((0, 4 * self.width),)), a
                    steps.append(HostCopyStep(0, kind, tensor, index))
                case 5:
                    out, body = a, self.block(known, depth + 1, nesting + 1)
                    steps.append(RepeatStep(0, int(rng.integers(1, LAYERS)), body))
                case 6:
                    out, (test, predicate) = a, self.test(depth)
                    steps.append(WhileStep(0, (test,), predicate, self.block(known, depth + 1, nesting + 1)))
                case 7:
                    out, (test, predicate) = a, self.test(depth - 1)
                    branches = [self.block(known, depth, nesting + 1) for _ in range(rng.integers(1, 3))]
                    steps += [test, IfStep(0, predicate, *branches)]
            known.append(out)
        self.known = known
        return tuple(steps)

    def plan(self):
        rng = self.rng
        self.stacks = [self.buffer(half, LAYERS) for half in range(2)]
        layers = [
            self.tensor(f"layer {half} {number}", stack, offset=4 * self.width * number)
            for half, stack in enumerate(self.stacks)
            for number in range(LAYERS)
        ]
        state, table = self.buffer(0, persists=True), self.buffer(1, must_interleave=bool(rng.integers(2)))
        data = rng.integers(256, size=(self.tiles // 2, self.buffers[table].size), dtype=np.uint8)
        self.buffers[table] = replace(self.buffers[table], contents=Contents(self.halves[1], data))
        entries = []
        for name in ["run", "other", "third"][: rng.integers(1, 4)]:
            x, self.limit = self.buffer(int(rng.integers(2))), len(self.buffers)
            self.buffers.append(Buffer("limit", 0, 64))
            copies = Layout.over(np.arange(self.tiles), (1, 16), -1, [None, None])
            inputs = self.tensor("x", x), HostTensor("limit", (1, 16), Sharded(self.limit, copies, "int32"))
            steps = self.block([x, state, table], 0, 0)
            outputs = tuple(self.tensor(f"y{each}", each) for each in set(self.known) if rng.random() < 0.7)
            entries.append(EntryPlan(name, inputs, steps, outputs))
        store = HostArray("store", (STORE_ROWS, self.width), "int32")
        return Plan(self.tiles, tuple(self.buffers), (), tuple(layers), tuple(entries), host_buffers=(store,))


def check_plan(seed):
    rng = np.random.default_rng(seed)
    plan, profiling = Author(rng).plan(), str(rng.choice(["steps", "steps", "overall", "off"]))
    shape = plan.parameters[0].shape

    def items(seed):
        return (np.random.default_rng([seed, number]).integers(2**31, size=shape, dtype=np.int32) for number in count())

    parameters = dict(zip((each.name for each in plan.parameters), items(0), strict=False))
    package, placement = build(plan, profiling)
    with Session(package, parameters, Device()) as session:
        session.buffers["store"][:] = rng.integers(2**31, size=(STORE_ROWS, shape[1]))
        reference = Interpreter(plan, parameters, {"store": session.buffers["store"].copy()})
        is_fed = any(each.kind == "receive" for each in package.ipuflow.requests)
        for call in range(1, 5):
            entry = plan.entries[rng.integers(len(plan.entries))]
            inputs = {"x": next(items(call)), "limit": np.full((1, 16), rng.integers(LAYERS), np.int32)}
            poison(session, placement)
            outputs = session.run(inputs, entry=entry.name, streams={"receive": items(9)} if is_fed else None)
            expected = reference.run(entry, inputs, items(9))
            assert outputs.keys() == expected.keys()
            for name, array in expected.items():
                assert_array_equal(outputs[name], array, strict=True)
            assert_array_equal(session.buffers["store"], reference.buffers["store"])
            assert (session.cycles is None) == (profiling == "off")
            if profiling == "steps":
                times, steps, passes = decode(plan, entry.name, session._stamps[entry.name])
                assert set(steps) == set(range(len(passes)))
                is_timed = np.bincount(steps, np.diff(times).max(axis=0)) > 0
                is_work = [isinstance(step, ComputeStep | ExchangeStep) for step in flattened(entry.steps)]
                assert_array_equal(is_timed[is_work], passes[is_work] > 0)
                assert passes.tolist() == [reference.taken[id(step)] for step in flattened(entry.steps)]
                assert 0 <= np.diff(times).min() <= np.diff(times).max() < 10**8
                assert times[:, -1].max() - times[:, 0].max() == session.cycles


@pytest.mark.parametrize("seed", seeds(10, 200))
def test_random_plan(seed):
    check_plan(seed)


@pytest.mark.parametrize("start", [5, 2**32 - 150, 2**48 - 2**33])
def test_a_loop_may_outlast_the_counters_low_word(start):
    call = ComputeStep(0, "mix", ints([0]), ints([[0]]), (), 0)
    plan = Plan(2, (), (), (), (EntryPlan("run", (), (RepeatStep(0, 10**8, (call,)), call), ()),))
    expected = ints([[3, 103, 3 * 2**32 + 500, 3 * 2**32 + 600], [0, 0, 3 * 2**32 + 7, 3 * 2**32 + 90]])
    low, coarse = ((start + expected) % 2**32).astype(np.uint32), ((start + expected >> 16) % 2**32).astype(np.uint32)
    low[1, 1] = 0  # the second tile is idle in the loop
    stamps = Stamps(low, coarse[:, [0, 3, 2]])
    times, _, passes = decode(plan, "run", stamps)
    assert_array_equal(times, expected)
    assert (passes.tolist(), stamps.cycles) == ([10**8, 1, 1], 3 * 2**32 + 597)


@pytest.mark.parametrize("entered", [700, 2**32 + 20])
def test_a_branch_that_is_first_taken_in_a_later_pass(entered):
    """The second start has a low word that looks as if it were in the first pass."""
    call = ComputeStep(0, "mix", ints([0]), ints([[0]]), (), 0)
    loop = RepeatStep(0, 10**8, (IfStep(0, Word(0, 0), (call,)),))
    plan = Plan(1, (), (), (), (EntryPlan("run", (), (loop,), ()),))
    start, first_pass, end = 5, 60, 3 * 2**32
    low = ints([[start, entered + 300, first_pass, end]]) % 2**32
    counts = ints([[start >> 16, end >> 16, end >> 16, 2, entered % 2**32, entered >> 16]])
    times, steps, passes = decode(plan, "run", Stamps(low.astype(np.uint32) + 1, counts.astype(np.uint32)))
    assert (times[0] + start).tolist() == [start, first_pass, entered - 1, entered + 300, end]
    assert (steps.tolist(), passes.tolist()) == ([1, 2, 0, 2], [2, 10**8, 1])
