"""Bringing runs of words to their places in a new tensor, with at most one phase of exchange.

Long runs travel straight to their places. If there are very many short ones, a tile packs those for another into
one message, which that tile unpacks. If most words would stay where they are, the target starts as a copy of their
source, which is dropped later if nothing else needs that source.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, bounds, ints
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.move.exchange import Shipment, exchange, with_loopbacks
from ipuflow.compiler.move.local_copies import BYTE_PRICE, copy_runs, copying_cost, fill_runs, fill_span
from ipuflow.compiler.move.runs import NO_SOURCE, Runs
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.exchange.estimate import PHASE_CYCLES, phase_events
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import chip
from ipuflow.target.layout import Layout

_SHORT = 8  # words. A longer run is worth a message of its own
_FEW_MESSAGES = 256  # on the busiest tile. Sending each run is quicker than packing, but each takes some code
_MESSAGE_BYTES = 10  # of code, at each end
_OFFSET_BITS = 18  # of any word in a tile's memory


class Delivery(NamedTuple):
    """The runs of a target, by how they get there. It is both priced and emitted."""

    base: int | None  # the source that the target starts as a copy of
    filled: Runs
    local: Runs
    sent: Runs  # each in a message of its own
    packed: Runs

    @property
    def only_copies_base(self) -> bool:
        return all(runs.is_empty for runs in (self.filled, self.local, self.sent, self.packed))

    @property
    def cost(self) -> float:
        """Cycles, and the price of tables and code, on the busiest tile."""
        local = self.local
        cost = sum(copying_cost(local.only(local.source == number)) for number in np.unique(local.source))
        if not self.filled.is_empty:
            cost += CALL_CYCLES + _most(self.filled.receiver, self.filled.length)
        if self.sent.is_empty and self.packed.is_empty:
            return cost
        pairs = np.unique(self.packed.sender * chip.TILES + self.packed.receiver)
        senders = np.concatenate([self.sent.sender, pairs // chip.TILES])
        receivers = np.concatenate([self.sent.receiver, pairs % chip.TILES])
        messages = max(_most(senders), _most(receivers))
        sent = _most(self.sent.sender, self.sent.length) + _most(self.packed.sender, self.packed.length)
        received = _most(self.sent.receiver, self.sent.length) + _most(self.packed.receiver, self.packed.length)
        cost += PHASE_CYCLES + phase_events(sent, received, messages) + 2 * BYTE_PRICE * _MESSAGE_BYTES * messages
        return float(cost + copying_cost(self.packed._replace(receiver=self.packed.sender)) + copying_cost(self.packed))


def _most(tiles: Ints, amounts: Ints | None = None) -> int:
    """The largest total of any tile. With no amounts, each entry counts as 1."""
    return int(np.bincount(tiles, amounts).max(initial=0))


def plan_delivery(runs: Runs, sources: Sequence[Sharded], shard_bytes: int) -> Delivery:
    """`shard_bytes` is that of the target."""
    base = None
    stays = (runs.source != NO_SOURCE) & (runs.sender == runs.receiver) & (runs.read == runs.written)
    for number in np.unique(runs.source[stays]).tolist():
        kept = stays & (runs.source == number)
        if sources[number].shard_bytes == shard_bytes and _can_start_from(runs, kept, number):
            base = number
            runs = runs.only(~kept)
            break
    is_filled = runs.source == NO_SOURCE
    is_remote = runs.sender != runs.receiver
    remote = runs.only(is_remote)
    is_packed = _worth_packing(remote)
    local = runs.only(~is_remote & ~is_filled)
    return Delivery(base, runs.only(is_filled), local, remote.only(~is_packed), remote.only(is_packed))


def _can_start_from(runs: Runs, kept: NDArray[np.bool_], source: int) -> bool:
    """Whether the kept runs have most of the words, and all those that other runs read from the same source."""
    if 2 * runs.length[kept].sum() <= runs.length.sum():
        return False
    staying = runs.only(kept)
    moving = runs.only(~kept & (runs.source == source))
    staying = staying.only(np.argsort(_origins(staying)))
    starts = _origins(staying)
    wanted = _origins(moving)
    around = np.searchsorted(starts, wanted, "right") - 1
    return bool(((around >= 0) & (wanted + moving.length <= (starts + staying.length)[around])).all())


def _origins(runs: Runs) -> Ints:
    """One number for the tile and the offset at which each run starts."""
    return runs.sender << _OFFSET_BITS | runs.read


def _worth_packing(remote: Runs) -> NDArray[np.bool_]:
    is_packed = remote.length < _SHORT
    if is_packed.any():
        _, pair = np.unique(remote.sender * chip.TILES + remote.receiver, return_inverse=True)
        is_packed &= np.bincount(pair, is_packed)[pair] > 1
    messages = max(_most(remote.sender[is_packed]), _most(remote.receiver[is_packed]))
    return is_packed & (messages > _FEW_MESSAGES)


def deliver(builder: PlanBuilder, delivery: Delivery, target: Sharded, sources: Sequence[Sharded], fill: int) -> None:
    """`fill` is the word that the filled runs hold."""
    sources = list(sources)
    if delivery.base is not None:
        builder.copy(target, sources[delivery.base])
        sources[delivery.base] = target  # so that the copy is the last step to read it
    if not delivery.filled.is_empty:
        write_fill = fill_span if delivery.base is None else fill_runs
        write_fill(builder, target, fill, delivery.filled)
    shipments = []
    for number in np.union1d(delivery.sent.source, delivery.local.source):
        source = sources[number]
        sent, local = (runs.only(runs.source == number) for runs in (delivery.sent, delivery.local))
        may_loop_back = builder.is_roomy and delivery.base is None and not sent.is_empty and not local.is_empty
        both = Runs(*map(np.concatenate, zip(sent, local, strict=True)))
        if may_loop_back and (shipment := with_loopbacks(builder, _shipment(source, target, both))):
            shipments.append(shipment)
            continue
        copy_runs(builder, target, source, local)
        if not sent.is_empty:
            shipments.append(_shipment(source, target, sent))
    if delivery.packed.is_empty:
        exchange(builder, shipments)
    else:
        _send_packed(builder, target, sources, delivery.packed, shipments)


def _copy_from_each(builder: PlanBuilder, target: Sharded, sources: Sequence[Sharded], runs: Runs) -> None:
    for number in np.unique(runs.source):
        copy_runs(builder, target, sources[number], runs.only(runs.source == number))


def _send_packed(
    builder: PlanBuilder, target: Sharded, sources: Sequence[Sharded], runs: Runs, shipments: list[Shipment]
) -> None:
    """Send short runs in one message for each pair of tiles, in the same phase as `shipments`.

    They are packed a word at a time, or two at a time if they allow it. Here a word stands for either.
    """
    size = 1 if ((runs.read | runs.written | runs.length) & 1).any() else 2
    words = runs.in_pieces(size)
    words = words._replace(read=words.read // size, written=words.written // size, length=words.length // size)
    words = words.only(ints(np.lexsort((words.written, words.receiver, words.sender))))
    _, first, pair, counts = np.unique(
        words.sender * chip.TILES + words.receiver, return_index=True, return_inverse=True, return_counts=True
    )
    # A message that is not unpacked must be in its final order. Any other holds each word only once.
    is_direct = words.written[first + counts - 1] - words.written[first] == counts - 1
    position = np.where(is_direct[pair], words.written, words.source << _OFFSET_BITS | words.read)
    _, chosen, slot = np.unique(pair << 40 | position, return_index=True, return_inverse=True)
    lengths = np.bincount(pair[chosen])
    within = np.arange(len(chosen)) - bounds(lengths)[pair[chosen]]

    messages = words.only(first)
    outbox, sent_at = _mailbox(builder, "words to send", messages.sender, lengths, size)
    packing = words.only(chosen)._replace(receiver=words.sender[chosen], written=sent_at[pair[chosen]] + within)
    _copy_from_each(builder, outbox, sources, packing.scaled(size))
    messages = messages._replace(read=sent_at, length=lengths)
    if is_direct.any():
        shipments = [*shipments, _shipment(outbox, target, messages.only(is_direct).scaled(size))]
    if is_direct.all():
        exchange(builder, shipments)
        return
    inbox, received_at = _mailbox(builder, "words received", messages.receiver, np.where(is_direct, 0, lengths), size)
    indirect = messages._replace(written=received_at).only(~is_direct)
    exchange(builder, [*shipments, _shipment(outbox, inbox, indirect.scaled(size))])
    unpacking = words._replace(read=received_at[pair] + within[slot]).only(~is_direct[pair])
    copy_runs(builder, target, inbox, unpacking.scaled(size))


def _mailbox(builder: PlanBuilder, role: str, tiles: Ints, lengths: Ints, size: int) -> tuple[Sharded, Ints]:
    """A buffer with room for each tile's messages, and where each one starts. Both count in `size` words."""
    order = np.argsort(tiles, kind="stable")
    before = bounds(lengths[order])
    starts = np.empty_like(lengths)
    starts[order] = before[:-1] - before[np.searchsorted(tiles[order], tiles[order])]
    layout = Layout.over(np.unique(tiles), (1, size * int((starts + lengths).max())), -1, [None, None])
    return builder.allocate(role, layout, "int32"), starts


def _shipment(source: Sharded, target: Sharded, runs: Runs) -> Shipment:
    """A run that several tiles want is sent once."""
    span = _origins(runs) << _OFFSET_BITS | runs.length
    order = np.lexsort((runs.written, runs.receiver, span))
    keys = span[order] * chip.TILES + runs.receiver[order]
    again = np.arange(len(keys)) - np.searchsorted(keys, keys)  # a multicast reaches each tile only once
    turn = np.lexsort((again, span[order]))
    runs = runs.only(order[turn])
    starts = ints(np.flatnonzero(np.diff([span[order][turn], again[turn]], prepend=-1).any(axis=0)))
    transfers = Transfers(
        source=runs.sender[starts],
        address=WORD * runs.read[starts],
        words=runs.length[starts],
        fanout=np.diff(starts, append=len(turn)),
        receiver=runs.receiver,
        destination=WORD * runs.written,
    )
    return Shipment(source, target, transfers)
