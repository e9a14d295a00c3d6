"""A gather that moves only the words that are wanted, for halos and neighbour lists.

Long runs travel straight to their places. If there are very many short ones, a tile packs those for another into
one message, which that tile unpacks. If most words would stay where they are, the others are written over the source.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import AnyArray, Ints, bounds, ceil_div, expand, ints
from ipuflow.compiler.builder import Builder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, KernelWriter
from ipuflow.compiler.move.gather import FILL, FIRST_ADDRESS, PADDING, Gather, gather, in_runs, table_rows
from ipuflow.compiler.plan.plan import Exchange, Move, Sharded
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Layout

_FILLED = -1  # in place of a source's number
_SHORT = 8  # words. A longer run is worth a message of its own
_FEW_MESSAGES = 256  # on the busiest tile. Sending each run is quicker than packing, but each takes some code
_PIECE = 32  # words that one worker copies at a time
_WORD_CYCLES, _RUN_CYCLES, _RUN_WORD_CYCLES = 4, 14, 2
_OFFSET_BITS = 18  # of any word in a tile's memory


class _Runs(NamedTuple):
    """Words that are neighbours both where they lie and where they are wanted. Offsets count words in a shard."""

    source: Ints
    sender: Ints
    read: Ints
    receiver: Ints
    written: Ints
    length: Ints

    def only(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return type(self)(*(column[rows] for column in self))

    def in_pieces(self, longest: int) -> Self:
        parent, number = expand(ints(ceil_div(self.length, longest)))
        runs, skipped = self.only(parent), number * longest
        length = np.minimum(runs.length - skipped, longest)
        return runs._replace(read=runs.read + skipped, written=runs.written + skipped, length=length)


def gather_words(builder: Builder, plan: Gather) -> Sharded:
    """The layout must have one copy."""
    addresses = plan.layout.pack(plan.addresses)
    if plan.dtype == "float16" and not in_runs(addresses, 2):  # the chip cannot send or store half a word
        return gather(builder, [plan])[0]
    runs, sources = _runs(plan, addresses), list(plan.sources)
    target = builder.allocate("view", plan.layout, plan.dtype)

    stays = (runs.source != _FILLED) & (runs.sender == runs.receiver) & (runs.read == runs.written)
    for number, source in enumerate(sources):
        kept = stays & (runs.source == number)
        if source.shard_bytes == target.shard_bytes and _can_patch(runs, kept, number):
            if kept.all() and np.prod(source.layout.shape) == np.prod(plan.layout.shape):
                return replace(source, layout=plan.layout, zero_padded=False)
            builder.copy(target, source)
            runs, sources[number] = runs.only(~kept), target
            break

    is_remote = runs.sender != runs.receiver
    local, remote = runs.only(~is_remote), runs.only(is_remote)
    if (is_filled := local.source == _FILLED).any():
        _fill(builder, target, plan.fill or b"", local.only(is_filled))
    for number, source in enumerate(sources):
        _copy(builder, target, source, local.only(local.source == number))
    if len(remote.length):
        _exchange(builder, target, sources, remote)
    return target


def _runs(plan: Gather, addresses: AnyArray) -> _Runs:
    """`addresses` has a row for each shard of the target."""
    per_word = 2 if plan.dtype == "float16" else 1
    sizes = [np.full(len(each.layout.holders.tiles), each.layout.lines * LINE) for each in plan.sources]
    shard_starts = FIRST_ADDRESS + bounds(ints(np.concatenate([[], *sizes])))
    opens_shard = np.zeros(shard_starts[-1] + 1, bool)
    opens_shard[shard_starts] = True

    width, words = addresses.shape[1] // per_word, addresses[:, ::per_word].ravel()
    is_break = opens_shard[words]
    is_break[1:] |= np.diff(words) != per_word * (words[:-1] >= FIRST_ADDRESS)
    is_break[::width] = True
    starts = np.flatnonzero(is_break)
    length, is_wanted = np.diff(starts, append=len(words)), words[starts] != PADDING
    box, written = np.divmod(starts[is_wanted], width)
    address, receiver = ints(words[starts[is_wanted]]), plan.layout.holders.tiles[box, 0]

    shard, first_shards = np.searchsorted(shard_starts, address, "right") - 1, bounds(ints(list(map(len, sizes))))
    source, sender = (
        np.where(address == FILL, _FILLED, np.searchsorted(first_shards, shard, "right") - 1),
        receiver.copy(),
    )
    for number, each in enumerate(plan.sources):
        holders, rows = each.layout.holders.tiles, np.flatnonzero(source == number)
        box_on = np.full(chip.TILES, -1)
        box_on[holders] = np.arange(len(holders))[:, None]
        theirs = shard[rows] - first_shards[number]
        sender[rows] = np.where(box_on[receiver[rows]] == theirs, receiver[rows], holders[theirs, 0])
    return _Runs(source, sender, (address - shard_starts[shard]) // per_word, receiver, written, length[is_wanted])


def _can_patch(runs: _Runs, kept: NDArray[np.bool_], source: int) -> bool:
    """Whether most words are among the kept runs, as are all others that are read from their source."""
    if 2 * runs.length[kept].sum() <= runs.length.sum():
        return False
    staying, moving = runs.only(kept), runs.only(~kept & (runs.source == source))
    starts, wanted = (each.sender << _OFFSET_BITS | each.read for each in (staying, moving))
    order = np.argsort(starts)
    starts, stops = starts[order], (starts + staying.length)[order]
    around = np.searchsorted(starts, wanted, "right") - 1
    return bool(((around >= 0) & (wanted + moving.length <= stops[around])).all())


def _exchange(builder: Builder, target: Sharded, sources: Sequence[Sharded], runs: _Runs) -> None:
    _, pair = np.unique(runs.sender * chip.TILES + runs.receiver, return_inverse=True)
    is_packed = runs.length < _SHORT
    is_packed &= np.bincount(pair, is_packed)[pair] > 1
    if max(np.bincount(tiles, is_packed).max() for tiles in (runs.sender, runs.receiver)) <= _FEW_MESSAGES:
        is_packed[:] = False
    moves = [
        _move(source, target, runs.only(rows))
        for number, source in enumerate(sources)
        if (rows := ~is_packed & (runs.source == number)).any()
    ]
    if is_packed.any():
        _post(builder, target, sources, runs.only(is_packed).in_pieces(1), moves)
    else:
        builder.steps.append(Exchange(builder.node, tuple(moves), builder.cause))


def _post(builder: Builder, target: Sharded, sources: Sequence[Sharded], words: _Runs, moves: list[Move]) -> None:
    """Send single words in one message for each pair of tiles, in the same phase as `moves`."""
    words = words.only(ints(np.lexsort((words.written, words.receiver, words.sender))))
    _, first, pair, counts = np.unique(
        words.sender * chip.TILES + words.receiver, return_index=True, return_inverse=True, return_counts=True
    )
    # A message that is not unpacked must be in its final order. Any other holds each word only once.
    is_direct = words.written[first + counts - 1] - words.written[first] == counts - 1
    position = np.where(is_direct[pair], words.written, words.source << _OFFSET_BITS | words.read)
    _, chosen, slot = np.unique(pair << 40 | position, return_index=True, return_inverse=True)
    lengths, messages = np.bincount(pair[chosen]), words.only(first)
    within = np.arange(len(chosen)) - bounds(lengths)[pair[chosen]]

    outbox, sent_at = _mailbox(builder, "words to send", messages.sender, lengths)
    packed = words.only(chosen)._replace(receiver=words.sender[chosen], written=sent_at[pair[chosen]] + within)
    for number, source in enumerate(sources):
        _copy(builder, outbox, source, packed.only(packed.source == number))
    messages = messages._replace(read=sent_at, length=lengths)
    if is_direct.any():
        moves.append(_move(outbox, target, messages.only(is_direct)))
    if is_direct.all():
        builder.steps.append(Exchange(builder.node, tuple(moves), builder.cause))
        return
    inbox, received_at = _mailbox(builder, "words received", messages.receiver, lengths * ~is_direct)
    moves.append(_move(outbox, inbox, messages._replace(written=received_at).only(~is_direct)))
    builder.steps.append(Exchange(builder.node, tuple(moves), builder.cause))
    _copy(builder, target, inbox, words._replace(read=received_at[pair] + within[slot]).only(~is_direct[pair]))


def _mailbox(builder: Builder, role: str, tiles: Ints, lengths: Ints) -> tuple[Sharded, Ints]:
    """A buffer with room for each tile's messages, and where each one starts."""
    order = np.argsort(tiles, kind="stable")
    before, starts = bounds(lengths[order]), np.empty_like(lengths)
    starts[order] = before[:-1] - before[np.searchsorted(tiles[order], tiles[order])]
    layout = Layout.over(np.unique(tiles), (1, int((starts + lengths).max())), -1, [None, None])
    return builder.allocate(role, layout, "int32"), starts


def _move(source: Sharded, target: Sharded, runs: _Runs) -> Move:
    """A run that several tiles want is sent once."""
    span = (runs.sender << _OFFSET_BITS | runs.read) << _OFFSET_BITS | runs.length
    order = np.lexsort((runs.written, runs.receiver, span))
    keys = span[order] * chip.TILES + runs.receiver[order]
    again = np.arange(len(keys)) - np.searchsorted(keys, keys)  # a multicast reaches each tile only once
    turn = np.lexsort((again, span[order]))
    runs = runs.only(order[turn])
    starts = ints(np.flatnonzero(np.diff([span[order][turn], again[turn]], prepend=-1).any(axis=0)))
    transfers = Transfers(
        source=runs.sender[starts],
        address=source.offset + 4 * runs.read[starts],
        words=runs.length[starts],
        fanout=np.diff(starts, append=len(turn)),
        receiver=runs.receiver,
        destination=4 * runs.written,
    )
    return Move(source.buffer, target.buffer, transfers)


def _table_kernel(builder: Builder, tile: Ints, *columns: Ints) -> tuple[KernelWriter, str]:
    """A kernel whose `table` has the columns' entries for its tile, and the heading of its loop over them."""
    tiles, owner, counts = np.unique(tile, return_inverse=True, return_counts=True)
    kernel = KernelWriter(builder, tiles)
    kernel.array("table", builder.table(tiles, table_rows(owner, np.stack(columns, axis=1), len(tiles))), "int32")
    return kernel, f"for entry in parallel({kernel.scalar(counts)})"


def _copy(builder: Builder, target: Sharded, source: Sharded, runs: _Runs) -> None:
    """Within each receiver. The source may be the target, if no word is both read and written."""
    if not len(runs.length):
        return
    pieces, unit = runs.in_pieces(_PIECE), 1 if ((runs.read | runs.written | runs.length) & 1).any() else 2
    by_words = np.bincount(runs.receiver, _WORD_CYCLES * runs.length).max()
    by_runs = np.bincount(pieces.receiver, _RUN_CYCLES + _RUN_WORD_CYCLES * pieces.length // unit).max()
    if by_words <= by_runs:
        words, element = runs.in_pieces(1), "float32"
        kernel, loop = _table_kernel(builder, words.receiver, words.written, words.read)
        body = ["out[table[2 * entry]] = x[table[2 * entry + 1]]"]
    else:
        columns, element = (pieces.written, pieces.read, pieces.length), WORDS if unit == 2 else "float32"
        kernel, loop = _table_kernel(builder, pieces.receiver, *(each // unit for each in columns))
        body = ["to, start = out + table[3 * entry], x + table[3 * entry + 1]"]
        body += ["for i in range(table[3 * entry + 2]):", "    to[i] = start[i]"]
    kernel.array("out", target, element, "Out")
    kernel.array("x", source, element)
    with kernel.suite(loop):
        for line in body:
            kernel.write(line)
    kernel.call("copy_words", int(min(by_words, by_runs)))


def _fill(builder: Builder, target: Sharded, element: bytes, runs: _Runs) -> None:
    words, word = runs.in_pieces(1), int.from_bytes((element * 2)[:4], "little", signed=True)
    if runs.length.mean() < _SHORT:
        kernel, loop = _table_kernel(builder, words.receiver, words.written)
        body = [f"out[table[entry]] = {word}"]
    else:
        pieces = runs.in_pieces(_PIECE)
        kernel, loop = _table_kernel(builder, pieces.receiver, pieces.written, pieces.length)
        body = ["to = out + table[2 * entry]", "for i in range(table[2 * entry + 1]):", f"    to[i] = {word}"]
    kernel.array("out", target, "int32", "Out")
    with kernel.suite(loop):
        for line in body:
            kernel.write(line)
    kernel.call("fill_words", _WORD_CYCLES * int(np.bincount(words.receiver).max()))
