"""A plan of one entry point with no loops, with its cycle stamps."""

from dataclasses import dataclass, replace

import numpy as np

from ipuflow.compiler.plan import Buffer, Compute, Exchange, HostTensor, Plan, Sharded
from ipuflow.graph.nodes import STAMPS
from ipuflow.layout import Cuts, Layout


@dataclass(frozen=True)
class Straight:
    tiles: int
    buffers: tuple[Buffer, ...]
    apart: tuple[tuple[int, int], ...]
    parameters: tuple[HostTensor, ...]
    inputs: tuple[HostTensor, ...]
    steps: tuple[Compute | Exchange, ...]
    outputs: tuple[HostTensor, ...]

    @property
    def stamps(self) -> HostTensor:
        return self.outputs[-1]


def straight(plan: Plan) -> Straight:
    (entry,) = plan.entries
    steps = tuple(step for step in entry.steps if isinstance(step, Compute | Exchange))
    assert len(steps) == len(entry.steps)
    shape = (plan.tiles, len(steps) + 1)
    layout = Layout.over(np.arange(plan.tiles), shape, -1, [(0, Cuts.whole(plan.tiles).split(plan.tiles)), None])
    value = Sharded(len(plan.buffers), layout, "uint32")
    buffers = (*plan.buffers, Buffer("cycle stamps", None, value.shard_bytes))
    outputs = (*map(_one_copy, entry.outputs), HostTensor(STAMPS, shape, value))
    return Straight(plan.tiles, buffers, plan.apart, plan.parameters, entry.inputs, steps, outputs)


def _one_copy(tensor: HostTensor) -> HostTensor:
    layout = tensor.value.layout
    return replace(tensor, value=replace(tensor.value, layout=replace(layout, tiles=layout.tiles[..., :1])))
