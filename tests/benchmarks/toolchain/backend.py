"""From a plan to a running session, on plans of a large model's shape that are made with no graph."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ipuflow as ipu
from ipuflow.cache.artifacts import Given
from ipuflow.cache.executor import Executor
from ipuflow.compiler.memory.place import place
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.plan.buffers import Buffer, HostTensor, Sharded
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.compiler.plan.steps import ComputeStep, EntryPlan, ExchangeStep, Move, RepeatStep
from ipuflow.exchange.transfers import Transfers
from ipuflow.ir.nodes import Computation, Node
from ipuflow.stages.build import builds
from ipuflow.target.chip import TILES
from ipuflow.target.layout import Cuts, Layout

LAYERS, WEIGHTS, WEIGHT_WORDS = 30, 9, 176  # 280 MB


def rows_of(name, buffer, tiles, words, offset=0):
    layout = Layout.over(tiles, (len(tiles), words), -1, [(0, Cuts.whole(len(tiles)).split(len(tiles))), None])
    return HostTensor(name, layout.shape, Sharded(buffer, layout, "int32", offset=offset))


def model(steps, layers=LAYERS):
    """A loop of so many steps, each of which makes a new value on its own range of tiles. A third are exchanges."""
    rng, everyone, size = np.random.default_rng(0), np.arange(TILES), 4 * WEIGHT_WORDS
    buffers = [Buffer("weights", 0, size * layers, is_weights=True)] * WEIGHTS + [Buffer("value", 0, 64)]
    parameters = [
        rows_of(f"w{stack}.{layer}", stack, everyone, WEIGHT_WORDS, size * layer)
        for layer in range(layers)
        for stack in range(WEIGHTS)
    ]
    body = []
    for number in range(steps):
        tiles, new = everyone[: rng.choice([1, 36, 576, TILES])], len(buffers)
        buffers.append(Buffer("value", 0, 32 * int(rng.integers(2, 64))))
        ones = np.ones_like(tiles)
        if number % 3 == 2:
            transfers = Transfers(tiles, 0 * ones, 16 * ones, ones, (tiles + 1 + number % 99) % TILES, 0 * ones)
            body.append(ExchangeStep(0, (Move(new - 1, new, PackedTransfers.of(transfers)),)))
        else:
            arguments, operands = np.tile([0, 0, 1, 1, 1, 1], (len(tiles), 1)), (new, number % WEIGHTS)
            body.append(ComputeStep(0, "store_word", tiles, arguments, operands, 100, advances=((1, 0, size),)))
    token = (rows_of("token", WEIGHTS, everyone[:1], 16),)
    entries = EntryPlan("run", token, (RepeatStep(0, layers, tuple(body)),), ()), EntryPlan("echo", token, (), token)
    return Plan(TILES, tuple(buffers), (), tuple(parameters), entries)


def timed(function):
    started = time.process_time()
    return function(), time.process_time() - started


def build(plan, folder):
    graph, given = Given(Computation((Node("test"),)), "the graph"), Given(plan, "the plan")
    placement = builds.place(given, "steps")
    programs = builds.resolve(graph, given, placement, builds.exchange(given, placement), "steps")
    stages = builds._machine_code(programs, [builds.assemble(builds._includes(()))], placement, (), "", ())
    return bytes(Executor(folder, scheduler="sync").values(stages["package"])[0])


def measure() -> Iterator[tuple[str, str]]:
    few, many = (timed(lambda plan=plan: place(plan))[1] for plan in (model(1000, 1), model(10_000, 1)))
    yield "placing 1,000 and 10,000 buffers on 1,472 tiles", f"{few:.2f} and {many:.2f} CPU s"
    with tempfile.TemporaryDirectory() as name:
        folder, plan = Path(name), model(400)
        package, seconds = timed(lambda: build(plan, folder / "cache"))
        yield "plan to package: 30 passes of 400 steps, 270 weights", f"{seconds:.1f} CPU s"
        (folder / "model.ipuexe").write_bytes(package)
        weights = dict.fromkeys((each.name for each in plan.parameters), np.ones((TILES, WEIGHT_WORDS), np.int32))
        session, seconds = timed(lambda: ipu.load(folder / "model.ipuexe", weights))
        yield "booting it in the simulator, with 280 MB of weights", f"{seconds:.1f} CPU s"
        with session:
            token = {"token": np.ones((1, 16), np.int32)}
            seconds = timed(lambda: [session.run(token, entry="echo") for _ in range(20)])[1]
            yield "a call with no steps", f"{50 * seconds:.0f} CPU ms"
            seconds = timed(lambda: session.run(token))[1]
            yield (
                "a call of 12,000 trivial steps",
                f"{seconds:.1f} CPU s, {session.cycles // 12_000} simulated cycles each",
            )
