"""Lowering of clocks. The tiles meet, each times its own work, and the longest time is the result."""

from collections.abc import Iterable

import numpy as np

from ipuflow.base.arrays import ints
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.compiler.lower.reduce import reduced
from ipuflow.compiler.plan.plan import Exchange, Move, Sharded
from ipuflow.compiler.values import Values
from ipuflow.exchange.transfers import Transfers
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT, IOTA
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.target.layout import Cuts, Layout


def lower_start_clock(values: Values, node: Node) -> Sharded:
    builder = values.builder
    _finish(values, node.inputs)
    start = _word_on_each_tile(builder, "clock")
    builder.call_on_shards("stamp", [start])  # so that the barrier has a word to send
    if others := list(range(1, builder.tiles)):
        word = Transfers(*map(ints, ([0], [0], [1], [len(others)], others, [4] * len(others))))
        builder.steps.append(
            Exchange(builder.node, (Move(start.buffer, start.buffer, word),), "start all clocks together")
        )
        builder.call_on_shards("stamp", [start])
    return start


def _finish(values: Values, indices: Iterable[int]) -> None:
    """Do the arithmetic that has been put off until something wanted its result."""
    waiting = list(indices)
    while waiting:
        node = values.nodes[index := waiting.pop()]
        if not values.found(index) and node.has(Trait.VIEW):
            waiting += node.inputs
        elif index in values.groups and node.primitive not in (CONSTANT, IOTA):
            values.home(index)


def lower_stop_clock(values: Values, node: Node) -> Sharded:
    builder, (start, *results) = values.builder, node.inputs
    for each in results:
        source = values.nodes[each].inputs[0] if values.nodes[each].primitive is RESHAPE else each
        values.home(source)
    cycles = _word_on_each_tile(builder, "cycles")
    builder.call_on_shards("stamp", [cycles])
    kernel = KernelWriter(builder, cycles.layout)
    kernel.array("clock", cycles, "int32", "InOut")
    kernel.array("start", values.placed[start], "int32")
    kernel.write("clock[0] -= start[0]")
    kernel.call("elapsed", cycles=0)
    return reduced(builder, "max", cycles, [0])


def _word_on_each_tile(builder: Builder, role: str) -> Sharded:
    rows = Cuts.whole(builder.tiles).split(builder.tiles)
    return builder.allocate(
        role, Layout.over(np.arange(builder.tiles), (builder.tiles, 1), -1, [(0, rows), None]), "int32"
    )
