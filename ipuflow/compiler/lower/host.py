"""The rule for what crosses to or from the host during a call."""

from collections.abc import Sequence

from ipuflow.compiler.decide.work import HostTransfer
from ipuflow.compiler.emit.builder import PlanBuilder
from ipuflow.compiler.plan.buffers import HostTensor, Sharded, Word
from ipuflow.compiler.plan.steps import Index


def emit_host_transfer(builder: PlanBuilder, work: HostTransfer, operands: Sequence[Sharded]) -> list[Sharded]:
    value, *start = operands
    index = Index(work.first)
    if start:
        row = builder.at_fixed_address(start[0])
        index = Index(work.first, word=Word(row.buffer, row.offset), tile=int(row.layout.holders.tiles[0, 0]))
    builder.host_copy(work.kind, HostTensor(work.name, work.shape, value), index)
    return []
