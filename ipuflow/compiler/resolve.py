"""From a plan for all tiles to a program for each."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ipuflow.compiler.host_io import bursts, host_offset
from ipuflow.compiler.place import Placement
from ipuflow.compiler.plan import Compute, HostTensor
from ipuflow.compiler.program import Call, Forever, HostLoop, Phase, TileProgram, TileStep
from ipuflow.compiler.straight import Straight
from ipuflow.exchange import host
from ipuflow.exchange.rows import Rows
from ipuflow.target import fabric
from ipuflow.target.chip import physical_tiles


def resolve(plan: Straight, placement: Placement, rows: dict[int, Rows], tiles: Sequence[int]) -> list[TileProgram]:
    """The programs of some tiles. One numbered past the plan's only keeps up with the barriers."""
    once: dict[int, list[TileStep]] = {tile: [] for tile in tiles}
    each_call: dict[int, list[TileStep]] = {tile: [] for tile in tiles}
    for tensor in plan.parameters:
        _transfer(once, plan, placement, tensor, reading=True)
    for tensor in plan.inputs:
        _transfer(each_call, plan, placement, tensor, reading=True)

    def stamp(index: int) -> None:
        call = Call("stamp", (int(placement.addresses[plan.stamps.value.buffer]) + 4 * index,))
        for steps in each_call.values():
            steps.append(call)

    for index, step in enumerate(plan.steps):
        stamp(index)
        if isinstance(step, Compute):
            chosen = np.isin(step.tiles, tiles)
            arguments = step.arguments[chosen]
            arguments[:, : len(step.buffers)] += placement.addresses[list(step.buffers)]
            for tile, values in zip(step.tiles[chosen].tolist(), arguments.tolist(), strict=True):
                each_call[tile].append(Call(step.kernel, tuple(values)))
        else:
            for tile, steps in each_call.items():
                steps.append(Phase(rows[index][tile].tobytes() if tile < plan.tiles else b""))
    stamp(len(plan.steps))

    for tensor in plan.outputs:
        _transfer(each_call, plan, placement, tensor, reading=False)
    return [TileProgram((*once[tile], Forever(tuple(each_call[tile])))) for tile in tiles]


def _transfer(
    programs: dict[int, list[TileStep]], plan: Straight, placement: Placement, tensor: HostTensor, reading: bool
) -> None:
    physical, targets = physical_tiles(plan.tiles), tensor.value.layout.holders.tiles.ravel()
    ports, holds = fabric.port_owner(physical[targets]), set(targets.tolist())
    address = int(placement.addresses[tensor.value.buffer])
    for tile, steps in programs.items():
        number = int(physical[tile]) if tile < plan.tiles else -1
        request = (
            host.request_for(physical[targets[ports == number]].tolist()) if number == fabric.port_owner(number) else 0
        )
        for burst in bursts(tensor):
            size = burst.size * (tile in holds)
            row, table = _host_row(number, reading, host_offset(tile), size, request)
            steps.append(HostLoop(reading, address + burst.offset, size, burst.batches, row, table))


@lru_cache(maxsize=4096)
def _host_row(physical: int, reading: bool, offset: int, size: int, request: int) -> tuple[bytes, bytes]:
    copy = host.HostCopy("read" if reading else "write", host.LANDING, offset, size) if size else None
    row, table = (np.array(words, dtype="<u4").tobytes() for words in host.host_row(physical, copy, request))
    return row, table
