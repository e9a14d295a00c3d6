"""Clocks. The tiles meet, each times its own work, and the longest time is the result."""

import numpy as np

from ipuflow.compiler.decide.host import place_for_host
from ipuflow.compiler.decide.reductions import finish_reduction
from ipuflow.compiler.decide.work import StartClock, StopClock
from ipuflow.compiler.layouts.decider import Decider
from ipuflow.compiler.layouts.decisions import Group, PlacedTensor
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.reductions import MAX
from ipuflow.target.layout import Cuts, Layout


def decide_start_clock(decider: Decider, index: int) -> PlacedTensor:
    _finish_deferred_arithmetic(decider, index)
    rows = Cuts.whole(decider.tiles).split(decider.tiles)
    layout = Layout.over(np.arange(decider.tiles), (decider.tiles, 1), -1, [(0, rows), None])
    start = decider.new_value(layout, "int32")
    decider.add(Group(StartClock(layout), (), (start,), index))
    return start


def _finish_deferred_arithmetic(decider: Decider, clock: int) -> None:
    """Otherwise it would be done where the timed work first reads it."""
    waiting = list(decider.nodes[clock].inputs)
    while waiting:
        index = waiting.pop()
        node = decider.nodes[index]
        if node.has(Trait.VIEW) and not decider.found(index):
            waiting += node.inputs
        elif index in decider.fusions and (node.inputs or node.has(Trait.RANDOM)):
            decider.place_anywhere(index)


def decide_stop_clock(decider: Decider, index: int) -> PlacedTensor:
    started, *results = decider.nodes[index].inputs
    for result in results:
        place_for_host(decider, result)
    start = decider.placed[started]
    return finish_reduction(decider, index, MAX, decider.compute(index, StopClock(), [start], start.layout), (0,))
