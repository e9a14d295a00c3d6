"""Instructions whose registers may not have been chosen yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ipuflow.kernels.ir import MemoryRange
from ipuflow.target.isa.forms import forms_by_mnemonic

# An instruction on its own is never bundled, and nothing moves past it.
Lane: TypeAlias = Literal["main", "aux", "alone"]
Role: TypeAlias = Literal["", "copy", "branch", "count_down", "repeat", "barrier"]


@dataclass(eq=False, slots=True)
class VirtualRegister:
    file: str  # "m", "a", or "s" for scratch memory
    width: int = 1
    number: int | None = None  # of its first register or word
    is_pinned: bool = False  # it cannot be spilled
    is_stand_in: bool = False  # for a spilled variable
    remake: "Callable[[Slot], list[MachineOp]] | None" = None  # for a value that is cheaper to make again than to save

    @property
    def whole(self) -> "Slot":
        return Slot(self, 0, self.width)


class Slot(NamedTuple):
    """Some of the words of a variable."""

    variable: VirtualRegister
    first: int
    width: int

    def part(self, first: int, width: int = 1) -> "Slot":
        return Slot(self.variable, self.first + first, width)

    @property
    def number(self) -> int:
        assert self.variable.number is not None
        return self.variable.number + self.first


@dataclass(eq=False, slots=True)
class MachineOp:
    text: str  # {0} and so on stand for what it writes, and then for what it reads
    writes: Sequence[Slot] = ()
    reads: Sequence[Slot] = ()
    lane: Lane = "main"
    slots: int = 1
    role: Role = ""
    place: MemoryRange | None = None
    stores: bool = False
    is_ordered: bool = False  # it has effects that the compiler does not follow
    can_repeat: bool = True


@dataclass(eq=False)
class HardwareLoop:
    """A loop of one block that rpt runs. Its last instruction stands for the rpt, and keeps any count alive."""

    count: int | None
    is_overlapped: bool  # one pass is peeled, and split around the others; the count is one less
    is_independent: bool
    is_long: bool = False  # the count may be too large for one rpt
    temporaries: set[VirtualRegister] = field(default_factory=set)  # which live within one pass
    free_registers: dict[str, set[int]] = field(default_factory=dict)  # for those, by file


@dataclass(eq=False)
class Code:
    depth: int
    ops: list[MachineOp] = field(default_factory=list)
    successors: list["Code"] = field(default_factory=list)  # with two, the last instruction branches to the first
    repeat: HardwareLoop | None = None


@cache
def slots_of(mnemonic: str) -> int:
    return forms_by_mnemonic()[mnemonic][0].slots


def copy(target: Slot, source: Slot) -> MachineOp:
    files = target.variable.file + source.variable.file
    if "s" in files:
        kind = "ld" if files[1] == "s" else "st"
        text = f"{kind}{32 * target.width} " + ("{0}, {1}" if kind == "ld" else "{1}, {0}")
        return MachineOp(text, [target], [source])
    return MachineOp("mov {0}, {1}", [target], [source], "aux" if files == "aa" else "main", role="copy")
