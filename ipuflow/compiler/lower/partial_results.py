"""The rule that combines a reduction's partial results, where each is one word and not a line."""

import math
from collections.abc import Sequence

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.compiler.decide.work import CombinePartials
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.combiners import COMBINERS, finished
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, vector_type
from ipuflow.compiler.move.exchange import Shipment, exchange
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.exchange.transfers import Transfers
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Layout

_FAN_IN = 96  # parts that a tile combines at once. Beyond this, a level more is quicker
_RESULT_CYCLES = 200
_TERM_CYCLES = 12


def emit_combine_partials(builder: PlanBuilder, work: CombinePartials, operands: Sequence[Sharded]) -> Sharded:
    """Every tile of the result receives all the parts of its box, so the result need not be sent out again."""
    (partials,) = operands
    results = work.result.lines
    senders = partials.layout.tiles[:, :, 0, 0]  # by box and part
    if senders.shape[1] > _FAN_IN:
        partials, senders = _combine_groups(builder, work.op, partials, senders, results)

    boxes, parts = senders.shape
    receivers = work.result.tiles.reshape(boxes, 1, -1)
    places = np.arange(parts) * results
    inbox = _send(
        builder, partials, senders, np.broadcast_to(receivers, (boxes, parts, work.result.copies)), places, results
    )
    result = builder.allocate("result", work.result, partials.dtype)
    kernel = KernelWriter(builder, work.result)
    _combine(kernel, work.op, result, inbox, np.array(parts), results, LINE, work.epilogue)
    return result


def _combine_groups(
    builder: PlanBuilder, op: str, partials: Sharded, senders: Ints, results: int
) -> tuple[Sharded, Ints]:
    """One tile combines each group of parts. It gives the groups' partial results, and their tiles."""
    parts = senders.shape[1]
    size = math.isqrt(parts - 1) + 1
    group, member = np.divmod(np.arange(parts), size)
    leaders = np.roll(senders[:, ::size], 1, axis=1)  # from another group, as a tile cannot send to itself alone
    inbox = _send(builder, partials, senders, leaders[:, group, None], member * results, results)
    combined = builder.allocate("partial results", _words_on(leaders, results), partials.dtype)
    counts = np.resize(np.bincount(group), leaders.size)
    _combine(KernelWriter(builder, leaders.ravel()), op, combined, inbox, counts, results, 1, None)
    return combined, leaders


def _words_on(tiles: Ints, words: int) -> Layout:
    return Layout.over(np.unique(tiles), (1, words), -1, [None, None])


def _send(builder: PlanBuilder, partials: Sharded, senders: Ints, receivers: Ints, places: Ints, words: int) -> Sharded:
    """`receivers` is by box, part and copy. `places` says at which word of their inboxes each part arrives."""
    inbox = builder.allocate("partial results", _words_on(receivers, int(places.max()) + words), partials.dtype)
    transfers = Transfers(
        source=senders.ravel(),
        address=np.zeros(senders.size, np.int64),
        words=np.full(senders.size, words),
        fanout=np.full(senders.size, receivers.shape[-1]),
        receiver=ints(receivers.ravel()),
        destination=ints(np.broadcast_to(WORD * places[:, None], receivers.shape).ravel()),
    )
    with builder.because("gather partial results"):
        exchange(builder, [Shipment(partials, inbox, transfers)])
    return inbox


def _combine(
    kernel: KernelWriter,
    op: str,
    out: Sharded,
    inbox: Sharded,
    parts: Ints,
    results: int,
    spacing: int,
    epilogue: Fragment | None,
) -> None:
    """The inbox has `results` words for each of a tile's `parts`. What they come to is stored `spacing` words apart."""
    dtype = inbox.dtype
    combiner = COMBINERS[op]
    kernel.array("out", out, dtype, "Out")
    kernel.array("x", inbox, dtype)
    count = kernel.scalar(parts)
    with kernel.suite(f"for result in parallel({results})"):
        if results == 1:  # its parts are neighbours, and can be taken two at a time
            pair = vector_type(dtype, 2)
            kernel.write(f"totals = {pair}({combiner.identity(dtype)})")
            with kernel.suite(f"for part in range({count} >> 1)"):
                kernel.write(f"totals = {combiner.of_two.format('totals', f'x.view({pair})[part]')}")
            kernel.write(f"total = {combiner.of_two.format('totals[0]', 'totals[1]')}")
            with kernel.suite(f"if {count} & 1"):
                kernel.write(f"total = {combiner.of_two.format('total', f'x[{count} - 1]')}")
        else:
            kernel.write(f"total = {combiner.identity(dtype)}")
            with kernel.suite(f"for part in range({count})"):
                kernel.write(f"total = {combiner.of_two.format('total', f'x[part * {results} + result]')}")
        kernel.write(f"out[result * {spacing}] = {finished(kernel, epilogue, 'total')}")
    kernel.call(f"{op}_of_parts", ceil_div(results, chip.WORKERS) * (_RESULT_CYCLES + _TERM_CYCLES * int(parts.max())))
