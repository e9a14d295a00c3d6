"""A plan: buffers, and the steps that all tiles take together. It has no addresses yet."""

from dataclasses import dataclass

from ipuflow.base import markup
from ipuflow.compiler.plan.as_html import buffer_table, entry_tables, reasons
from ipuflow.compiler.plan.as_text import buffer_lines, entry_lines, host_lines
from ipuflow.compiler.plan.buffers import Buffer, HostArray, HostTensor
from ipuflow.compiler.plan.steps import EntryPlan, Step, flattened
from ipuflow.kernels.source import KernelSource


@dataclass(frozen=True)
class Plan:
    """The parameters are sent once. Then the entry points are called, in any order."""

    tiles: int
    buffers: tuple[Buffer, ...]
    apart: tuple[tuple[int, int], ...]  # buffers that may not share a memory element
    parameters: tuple[HostTensor, ...]
    entries: tuple[EntryPlan, ...]
    kernels: tuple[KernelSource, ...] = ()  # the generated ones. A user's are not here, so that an edit lowers nothing
    host_buffers: tuple[HostArray, ...] = ()
    notes: tuple[tuple[int, str], ...] = ()  # a node, and why it was lowered as it was

    def __repr__(self) -> str:
        lines = [f"plan for {self.tiles} tiles", *buffer_lines(self.buffers), "once"]
        lines += host_lines("receive", self.parameters)
        lines += entry_lines(self.entries, dict(self.notes))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return markup.panel(
            f"Plan of {len(flat_steps(self)):,} steps for {self.tiles:,} tiles",
            *entry_tables(self.entries),
            buffer_table(self.buffers),
            reasons(self.notes),
        )


def flat_steps(plan: Plan) -> list[Step]:
    """The steps of one entry point after another. A step's number, in all later stages, is its place here."""
    return [step for entry in plan.entries for step in flattened(entry.steps)]
