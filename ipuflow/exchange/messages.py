"""Transfers as the fabric carries them: each send and each delivery, with its route's timing."""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, bounds
from ipuflow.exchange.transfers import Flags, Transfers, blocks_of
from ipuflow.jit import I32, I64, Array, Record, compiled, native, pointer_to, record
from ipuflow.jit.records import table
from ipuflow.target import fabric

NONE = -1


@record
class Send(Record):
    start: I64  # the events that pass before the first item leaves
    blocks: I64  # the memory elements that it may read, as `blocks_of` gives them
    tile: I32
    partner: I32  # whose bus it borrows for 64-bit items, or NONE
    address: I32
    size: I32  # in bytes
    items: I32
    sctl: I32
    lead: I32  # the least start that lets every receiver select in time
    first_delivery: I32
    end_delivery: I32


@record
class DeliveryRecord(Record):
    select: I64  # the event at which the first item is taken
    tile: I32
    address: I32
    size: I32
    items: I32
    route: I32  # from a send to its selection
    latency: I32  # from a selection to its store
    format: I32  # 0 for 32-bit items, or else the direction that 64-bit ones travel in
    mux: I32  # the XPIC that selects the sender, or NONE if the other tile of the pair does that
    previous: I32  # on the same tile


class Messages(NamedTuple):
    sends: AnyArray
    deliveries: AnyArray
    tiles: int


def messages_of(transfers: Transfers, paired: Flags, physical: Ints) -> Messages:
    """Tile t is physical tile `physical[t]`. The transfers that are `paired` go as 64-bit items."""
    edges = bounds(transfers.fanout)
    sends = table(
        Send,
        blocks=blocks_of(transfers.address, 4 * transfers.words),
        tile=transfers.source,
        partner=np.where(paired, partners(physical)[transfers.source], NONE),
        address=transfers.address,
        size=4 * transfers.words,
        first_delivery=edges[:-1],
        end_delivery=edges[1:],
    )
    deliveries = table(DeliveryRecord, tile=transfers.receiver, address=transfers.destination)
    compiled(_route)(
        pointer_to(sends, Send), len(sends), pointer_to(deliveries, DeliveryRecord), pointer_to(physical.copy())
    )
    return Messages(sends, deliveries, len(physical))


def partners(physical: Ints) -> Ints:
    """The other tile of each tile's pair, or NONE if the build leaves it out."""
    numbers = np.full(int(physical.max()) + 1 + fabric.PAIR_BIT, NONE)
    numbers[physical] = np.arange(len(physical))
    return numbers.take(physical ^ fabric.PAIR_BIT)


@native
def _route(sends: Array[Send], count: int, deliveries: Array[DeliveryRecord], physical: Array[I64]) -> None:
    for index in range(count):
        send = sends[index]
        source = physical[send.tile]
        is_paired = send.partner != NONE
        send.items = send.size >> 3 if is_paired else send.size >> 2
        for index in range(send.first_delivery, send.end_delivery):
            delivery = deliveries[index]
            delivery.size = send.size
            delivery.items = send.items
            _route_delivery(delivery, source, physical[delivery.tile], is_paired)
            send.lead = max(send.lead, -delivery.route)
        first = physical[deliveries[send.first_delivery].tile]
        own_pair = is_paired and first | fabric.PAIR_BIT == source | fabric.PAIR_BIT
        one_way = send.end_delivery - send.first_delivery == (2 if is_paired else 1) and not own_pair
        send.sctl = (fabric.direction(source, first) if one_way else fabric.BOTH_WAYS) | (
            fabric.WIDE if is_paired else 0
        )


@native
def _route_delivery(delivery: DeliveryRecord, source: int, receiver: int, is_paired: bool) -> None:
    delivery.route = fabric.send_to_select(source, receiver)
    delivery.latency = fabric.select_to_store(receiver)
    delivery.mux = source
    if is_paired:
        early = fabric.early_member(source, receiver)
        delivery.route = fabric.send_to_select(source, early)
        delivery.latency += fabric.PAIRED_LATENCY
        delivery.format = fabric.direction(source, receiver)
        delivery.mux = fabric.PAIR_MUX | source ^ early & fabric.PAIR_BIT if receiver == early else NONE
