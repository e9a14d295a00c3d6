"""Adding exchanges to a plan. What is sent may advance with the loops around it; where it is received may not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.compiler.plan.steps import Move, in_phases
from ipuflow.exchange.estimate import BASE_CYCLES, PHASE_CYCLES, phase_events
from ipuflow.exchange.transfers import Transfers

_COPIED_BYTES_A_CYCLE = 4


class Shipment(NamedTuple):
    source: Sharded
    target: Sharded
    transfers: Transfers  # with offsets in the two shards for addresses


def exchange(builder: PlanBuilder, shipments: Sequence[Shipment]) -> None:
    """Make transfers that do not depend on each other, in one phase if that is the quickest way.

    A tile has one base address for all that it sends in a phase. If its sources advance by different strides, either
    they take a phase each, or they are first copied to fixed addresses.
    """
    moves = list(map(_move, shipments))
    phases = in_phases([[move] for move in moves])
    if any(move.advance for move in moves):
        copies = [shipment.source for shipment in shipments if shipment.source.advance]
        copying = sum(CALL_CYCLES + source.shard_bytes // _COPIED_BYTES_A_CYCLE for source in copies)
        if copying + _cycles(moves) < sum(BASE_CYCLES + _cycles(phase) for phase in phases):
            fixed = [shipment._replace(source=builder.at_fixed_address(shipment.source)) for shipment in shipments]
            moves = list(map(_move, fixed))
            phases = [moves]
    for move, (_, _, transfers) in zip(moves, shipments, strict=True):
        if (transfers.receiver == np.repeat(transfers.source, transfers.fanout)).any():
            builder.apart.append((move.source, move.target))  # a tile may only send to itself in another element
    for phase in phases:
        builder.phase(phase)


def with_loopbacks(builder: PlanBuilder, shipment: Shipment) -> Shipment | None:
    """A shipment in which tiles also send what stays with them, or None if they should copy that.

    A copy within a tile is a step of its own, for which all the other tiles wait. But a tile cannot send to itself
    alone. So where no other tile needs the words, one that has no part of the target receives them too.
    """
    _, target, transfers = shipment
    firsts = transfers.firsts
    lone = np.flatnonzero((transfers.fanout == 1) & (transfers.receiver[firsts] == transfers.source))
    if not len(lone):
        return shipment
    idle = np.setdiff1d(np.arange(builder.tiles), target.layout.tiles)
    longest = int(transfers.words[lone].max())
    if 2 * len(idle) >= builder.tiles or len(lone) > len(idle) * (target.shard_bytes // WORD // longest):
        return None
    turn, listener = np.divmod(np.arange(len(lone)), len(idle))
    heard = replace(
        transfers,
        fanout=transfers.fanout + np.isin(np.arange(len(transfers)), lone),
        receiver=np.insert(transfers.receiver, firsts[lone], idle[listener]),
        destination=np.insert(transfers.destination, firsts[lone], WORD * longest * turn),
    )
    return shipment._replace(transfers=heard)


def _move(shipment: Shipment) -> Move:
    source, target, transfers = shipment
    assert not target.advance, "only the outgoing base is proven to work with any row"
    in_buffers = replace(
        transfers, address=transfers.address + source.offset, destination=transfers.destination + target.offset
    )
    return Move(source.buffer, target.buffer, PackedTransfers.of(in_buffers), source.advance)


def _cycles(moves: Sequence[Move]) -> int:
    transfers = Transfers.concatenate([move.transfers for move in moves])
    most_sent = np.bincount(transfers.source, transfers.words).max(initial=0)
    return PHASE_CYCLES + int(phase_events(most_sent, transfers.most_received))
