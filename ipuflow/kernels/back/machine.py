"""Instructions whose registers may not have been chosen yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ipuflow.formats.watch_tables import AccessKind
from ipuflow.kernels.ir import BasicBlock, MemoryRange, SsaNode, signed
from ipuflow.target.isa.forms import forms_by_mnemonic

# An instruction on its own is never bundled, and nothing moves past it.
Lane: TypeAlias = Literal["main", "aux", "alone"]
Role: TypeAlias = Literal["", "copy", "branch", "count_down", "repeat", "barrier", "advance"]

A_REGISTERS = 8
M_REGISTERS = 12
OPPOSITE_BRANCHES = {"brnz": "brz", "brz": "brnz", "brneg": "brpos", "brpos": "brneg"}
_PASSES_GUESSED = 8


@dataclass(eq=False, slots=True)
class VirtualRegister:
    file: str  # "m", "a", "s" for scratch memory, or "e" for the accumulators with their scale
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


@dataclass(frozen=True, slots=True)
class Addressing:
    """How a load or a store finds its place. It reads any value to store, a base, a delta, and maybe an index."""

    mnemonic: str
    size: int
    offset: int  # in bytes
    cursor: SsaNode | None = None  # the delta, if that is a loop's cursor


class Watched(NamedTuple):
    """What the simulator is told about a load or a store. ipuflow/formats/watch_tables.py explains the subject."""

    kind: AccessKind
    line: int
    subject: int
    stores: bool


class RepeatedBundles(NamedTuple):
    """Bundles that are final, and how often they run."""

    body: "Sequence[list[MachineOp | None]]"
    times: int | None  # or else that is in a register
    passes: float  # as expected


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
    access: Addressing | None = None
    watched: tuple[Watched, ...] = ()
    rank: int = 0  # its place in the order of the source
    repeat: RepeatedBundles | None = None  # what it stands for, in place of a text

    def with_slots(self, writes: Sequence[Slot], reads: Sequence[Slot]) -> "MachineOp":
        """As `dataclasses.replace`, which is too slow for the planner's search."""
        kind = self.lane, self.slots, self.role, self.place, self.stores, self.is_ordered, self.can_repeat
        return MachineOp(self.text, writes, reads, *kind, self.access, self.watched, self.rank)


@dataclass(eq=False)
class HardwareLoop:
    """A loop of one block that rpt runs. Its last instruction stands for the rpt, and keeps any count alive."""

    count: int | None
    is_overlapped: bool  # one pass is peeled, and split around the others; the count is one less
    is_independent: bool
    passes: float  # that it is expected to make
    is_long: bool = False  # the count may be too large for one rpt
    has_lagging_store: bool = False
    temporaries: set[VirtualRegister] = field(default_factory=set)  # which live within one pass
    free_registers: dict[str, set[int]] = field(default_factory=dict)  # for those, by file


@dataclass(eq=False)
class Code:
    depth: int
    ops: list[MachineOp] = field(default_factory=list)
    successors: list["Code"] = field(default_factory=list)  # with two, the last instruction branches to the first
    repeat: HardwareLoop | None = None
    runs: float = 1  # how often it is expected to, in one call
    weight: float = 1  # of its instructions, when it is decided what to spill
    is_rare: bool = False

    @staticmethod
    def of(block: BasicBlock, is_users: bool) -> "Code":
        weight = block.runs if is_users else _PASSES_GUESSED ** len(block.loops)
        return Code(len(block.loops), runs=block.runs, weight=weight, is_rare=block.is_rare)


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


def access_op(op: MachineOp, access: Addressing, step: int = 0, stride: Slot | None = None) -> MachineOp:
    """A load or a store with its text. One that moves its delta by `step` bytes may need that in a register too."""
    writes = [*op.writes, *([op.reads[op.stores + 1]] if step else [])]
    reads = [*op.reads, *([stride] if stride else [])]
    names = [f"{{{len(writes) + at}}}" for at in range(len(reads))]
    data = names[0] if op.stores else "{0}"
    base, delta, *index = names[op.stores :]
    last = index[0] if index else (step or access.offset) // access.size
    text = f"{access.mnemonic}step {data}, {base}, {delta}+=" if step else f"{access.mnemonic} {data}, {base}, {delta}"
    written = op.with_slots(writes, reads)
    written.text = f"{text}, {last}"
    written.access = access
    return written


def integer_constant(bits: int, slot: Slot) -> list[MachineOp]:
    if bits >> 20 and -0x8000 <= signed(bits) < 0:
        return [MachineOp(f"add {{0}}, $mzero, {signed(bits)}", [slot])]
    if bits >> 20 and not bits & 0xFFFFF:
        return [MachineOp(f"or {{0}}, $mzero, {bits:#x}", [slot])]
    high = [MachineOp(f"or {{0}}, {{1}}, {bits & 0xFFF00000:#x}", [slot], [slot])] if bits >> 20 else []
    return [MachineOp(f"setzi {{0}}, {bits & 0xFFFFF}", [slot]), *high]
