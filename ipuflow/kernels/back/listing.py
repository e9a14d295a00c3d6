"""The assembly text of a kernel, with or without the table by which the simulator watches it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ipuflow.formats import watch_tables
from ipuflow.formats.watch_tables import AccessKind
from ipuflow.kernels.back.launching import workers_label
from ipuflow.kernels.back.machine import Watched
from ipuflow.kernels.ir import LoopNote, SsaBuilder, SsaNode
from ipuflow.kernels.notes import placed


def watched_access(b: SsaBuilder, node: SsaNode) -> tuple[Watched, ...]:
    """The table's entry for a load or a store. Only what the source asks of its arrays has one."""
    arrays = node.data.arrays
    if node.line and arrays in b.local_arrays:
        return (Watched(AccessKind.LOCAL, node.line, b.local_arrays[arrays], node.op == "store"),)
    if not node.line or arrays >> len(b.array_arguments):
        return ()
    subject = sum(1 << position for bit, position in enumerate(b.array_arguments) if arrays >> bit & 1)
    kind = AccessKind.APART
    if arrays & b.racing_arrays:
        kind = AccessKind.AGREED if node.op == "store" and node.line in b.agreed_lines else AccessKind.SHARED
    return (Watched(kind, node.line, subject, node.op == "store"),)


class ListedLine(NamedTuple):
    text: str
    watched: tuple[Watched, ...] = ()  # its accesses, in the order in which it makes them


@dataclass
class Listing:
    name: str
    supervisor: list[str]
    workers: list[ListedLine]
    cycles: float = 0  # an estimate, which serves only to compare two ways of compiling one kernel
    notes: list[LoopNote] = field(default_factory=list)
    pieces: list[watch_tables.PrintedPiece] = field(default_factory=list)
    is_crowded: bool = False  # it has blocks that the planner of registers may improve

    def text(self, place_of: Callable[[int], str]) -> str:
        """For people to read. `place_of` names a line of the source."""
        comments = [f"// {placed(note.line, note.text, place_of)}\n" for note in self.notes]
        return "".join(comments) + self._routine(self.supervisor, [line.text for line in self.workers])

    def watched_text(self, arguments: Sequence[tuple[str, int]]) -> str:
        """`arguments` are their names, and the bytes of an element of each."""
        start = workers_label(self.name)
        workers = []
        entries = []
        for number, line in enumerate(self.workers):
            label = f"{start}_access_{number}"
            workers += [f"{label}:", line.text] if line.watched else [line.text]
            for access in line.watched:
                word = watch_tables.access_word(access.kind, access.line)
                entries.append(f".long ({label} - {start}) / 4 + {word}, {access.subject}")
        legend = json.dumps({"arguments": arguments, "pieces": self.pieces}, separators=(",", ":")).encode()
        table = [
            f"{start}_table:",
            f".long {watch_tables.KERNEL_TABLE}, {start}, {len(entries)}, {len(legend)}",
            *entries,
            f".byte {', '.join(map(str, legend + bytes(-len(legend) % 4)))}",
        ]
        # The hint goes where the supervisor would be waiting for its stack pointer anyway.
        first, *rest = self.supervisor
        hint = f"setzi $m{watch_tables.HINT_REGISTER}, {start}_table"
        return self._routine([first, hint, *rest], workers) + "".join(_laid_out(table))

    def _routine(self, supervisor: Sequence[str], workers: Sequence[str]) -> str:
        name = self.name
        head = [f".section .text.{name}", ".allow_optimizations", ".supervisor", ".align 8", f".globl {name}"]
        lines = [*head, f".type {name}, @function", f"{name}:", *supervisor, ".worker", *workers]
        return "".join(_laid_out([*lines, f".size {name}, . - {name}"]))


def _laid_out(lines: Sequence[str]) -> Iterator[str]:
    return (f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)
