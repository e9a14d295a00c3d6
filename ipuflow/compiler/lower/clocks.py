"""The rules for clocks."""

from collections.abc import Sequence

from ipuflow.base.arrays import ints
from ipuflow.compiler.decide.work import StartClock, StopClock
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter
from ipuflow.compiler.move.exchange import Shipment, exchange
from ipuflow.compiler.plan.buffers import WORD, Sharded
from ipuflow.exchange.transfers import Transfers


def emit_start_clock(builder: PlanBuilder, work: StartClock, operands: Sequence[Sharded]) -> Sharded:
    start = builder.allocate("clock", work.layout, "int32")
    builder.call_on_shards("stamp", [start])  # so that the barrier has a word to send
    if others := list(range(1, builder.tiles)):
        one_word = Transfers(
            source=ints([0]),
            address=ints([0]),
            words=ints([1]),
            fanout=ints([len(others)]),
            receiver=ints(others),
            destination=ints([WORD] * len(others)),
        )
        with builder.because("start all clocks together"):
            exchange(builder, [Shipment(start, start, one_word)])
        builder.call_on_shards("stamp", [start])
    return start


def emit_stop_clock(builder: PlanBuilder, work: StopClock, operands: Sequence[Sharded]) -> Sharded:
    (start,) = operands
    cycles = builder.allocate("cycles", start.layout, "int32")
    builder.call_on_shards("stamp", [cycles])
    kernel = KernelWriter(builder, cycles.layout)
    kernel.array("clock", cycles, "int32", "InOut")
    kernel.array("start", start, "int32")
    kernel.write("clock[0] -= start[0]")
    kernel.call("elapsed", cycles=0)
    return cycles
