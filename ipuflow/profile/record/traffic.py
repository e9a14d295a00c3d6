"""From a plan's transfers to what each tile got from each other."""

import numpy as np

from ipuflow.compiler.backend.step_table import StepTable
from ipuflow.compiler.plan import Plan, flat_steps
from ipuflow.compiler.plan.steps import ExchangeStep, HostCopyStep, Move
from ipuflow.profile.graph.names import BufferNames
from ipuflow.profile.record.details import Deliveries
from ipuflow.profile.record.tables import UNKNOWN, concatenate, make
from ipuflow.profile.record.times import numbered, sum_by


def deliveries_of(plan: Plan, table: StepTable, names: BufferNames) -> Deliveries:
    parts: list[Deliveries] = []
    for phase, step in enumerate(flat_steps(plan)):
        if isinstance(step, ExchangeStep):
            buffers = (plan.buffers[move.source] for move in step.moves)
            parts += (
                _between_tiles(phase, names.of(buffer.role, buffer.node), move)
                for move, buffer in zip(step.moves, buffers, strict=True)
            )
        elif isinstance(step, HostCopyStep):
            tiles = np.flatnonzero(table.active[:, phase])
            sender, receiver = (UNKNOWN, tiles) if step.to_tiles else (tiles, UNKNOWN)
            route = {"sender": sender, "receiver": receiver, "bytes": table.host_bytes[phase], "fanout": 1}
            parts.append(make(Deliveries, len(tiles), phase=phase, tensor=step.tensor.name, **route))
    return concatenate(Deliveries, parts)


def _between_tiles(phase: int, tensor: str, move: Move) -> Deliveries:
    transfers = move.transfers
    owner = move.transfers.owner
    route = {"sender": transfers.source[owner], "receiver": transfers.receiver, "fanout": transfers.fanout[owner]}
    row, firsts = numbered(*route.values())
    size = sum_by(row, 4 * transfers.words[owner], len(firsts))
    return make(
        Deliveries, len(firsts), phase=phase, tensor=tensor, bytes=size, **{name: route[name][firsts] for name in route}
    )
