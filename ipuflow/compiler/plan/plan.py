"""A plan: buffers, and the steps that all tiles take together. It has no addresses yet.

A buffer is live from the first step that names it to the last, and exists only on the tiles that those steps use.
One that is named inside a loop and also outside it, or that advances with it, is live for the whole loop. Any other
keeps nothing from one pass to the next, and only one that `persists` keeps anything from one call to the next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ipuflow.base.arrays import Bytes, Ints
from ipuflow.exchange.transfers import Transfers
from ipuflow.ir.types import Shape
from ipuflow.kernels.source import KernelSource
from ipuflow.target.dtypes import DTYPES
from ipuflow.target.layout import LINE, Layout

UNIT = 32  # bytes. Kernels count in these, and every buffer is aligned to one
WORD = 4  # bytes. The least that a tile can store or send
MAX_ARGUMENTS = 8
MAX_LOOP_DEPTH = 16

# Pairs of a loop's depth and what each of its passes adds. Depth 0 is the outermost `Repeat` or `While` around a step.
Advance: TypeAlias = tuple[tuple[int, int], ...]
HostCopyKind: TypeAlias = Literal["receive", "send", "read", "write", "print", "assert"]


def element_bits(dtype: str) -> int:
    return DTYPES[dtype].bits


def line_bytes(dtype: str) -> int:
    return DTYPES[dtype].bytes_for(LINE)


def in_units(size: int) -> int:
    """Bytes, as the count that the kernels which copy and fill take."""
    if size % UNIT:
        raise ValueError(f"{size} bytes are not whole units of {UNIT}, which is all that device/move.S can move")
    return size // UNIT


@dataclass(frozen=True)
class Contents:
    """What a buffer holds at start-up. It is part of the tiles' images, so it is for tables, and never for weights."""

    tiles: Ints  # each only once
    data: Bytes  # a row for each of them


@dataclass(frozen=True)
class Buffer:
    """Memory at one address on every tile that uses it."""

    role: str
    node: int | None
    size: int
    must_interleave: bool = False
    is_weights: bool = False  # which load faster from interleaved memory
    persists: bool = False  # state. It starts as zeros, but for what a parameter or `contents` puts there
    contents: Contents | None = None


@dataclass(frozen=True)
class Sharded:
    """A tensor in a buffer."""

    buffer: int
    layout: Layout
    dtype: str
    zero_padded: bool = False  # whether its lines are known to end in zeros
    offset: int = 0  # in bytes
    advance: Advance = ()

    @property
    def line_bytes(self) -> int:
        return line_bytes(self.dtype)

    @property
    def shard_bytes(self) -> int:
        return self.layout.lines * self.line_bytes


@dataclass(frozen=True)
class HostTensor:
    """The host sends a shard to each of its copies, and fetches it from the first."""

    name: str
    shape: Shape
    value: Sharded
    rows: int = 1  # if more, `value` is the first entry along the first axis, and the others' shards follow its own


@dataclass(frozen=True)
class Compute:
    """Calls of one kernel. A tile makes its calls in order."""

    node: int
    kernel: str  # a symbol of device/, of the plan's kernels or of the user's
    tiles: Ints
    arguments: Ints  # a row of 32-bit values for each call. The first are offsets in `buffers`
    buffers: tuple[int, ...]
    cycles: int  # an estimate, for the slowest tile
    flops: int = 0  # of all the calls
    cause: str = ""  # why the step exists, if it is not the operator's own work
    advances: tuple[tuple[int, int, int], ...] = ()  # an argument's column, a loop's depth, and what a pass adds
    peak: int = 0  # FLOP per tile and cycle of the unit that does the work, if it is known
    positions: tuple[int, ...] = ()  # which of the kernel's parameters each column is, if they are in another order


@dataclass(frozen=True)
class Move:
    source: int
    target: int
    transfers: Transfers  # with offsets in the two buffers for addresses
    advance: Advance = ()  # of the source, by multiples of 8 bytes. The target is the same in every pass


@dataclass(frozen=True)
class Exchange:
    """One phase. A tile has one base address in it, so all the moves that it sends must advance alike."""

    node: int
    moves: tuple[Move, ...]
    cause: str = ""

    @property
    def buffers(self) -> tuple[int, ...]:
        return tuple(buffer for move in self.moves for buffer in (move.source, move.target))


def may_share_phase(some: Sequence[Move], others: Sequence[Move]) -> bool:
    """Whether no tile would need two base addresses to send both."""
    return not any(
        one.advance != other.advance and np.isin(one.transfers.source, other.transfers.source).any()
        for one, other in product(some, others)
    )


def in_phases(groups: Sequence[Sequence[Move]]) -> list[list[Move]]:
    """Put each group of moves in the first phase that it may share. The groups must not depend on each other."""
    phases: list[list[Move]] = []
    for group in groups:
        shared = next((phase for phase in phases if may_share_phase(phase, group)), None)
        if shared is None:
            phases.append(list(group))
        else:
            shared.extend(group)
    return phases


class Word(NamedTuple):
    """A 32-bit word in a buffer."""

    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class Index:
    """A row of a host buffer: `first`, plus what the loops have added, plus an int32 that `tile` holds."""

    first: int = 0
    advance: Advance = ()
    word: Word | None = None
    tile: int = 0


@dataclass(frozen=True)
class HostCopy:
    """A tensor crosses between the host and the tiles in the middle of a call. Its name says what for:

    receive, send   the stream whose next item it is
    read, write     the host buffer. It stands for as many rows as it fills, from `index` on
    print           the label to print it under
    assert          the message of the error that ends the call if any element is 0
    """

    node: int
    kind: HostCopyKind
    tensor: HostTensor
    index: Index = Index()

    @property
    def to_tiles(self) -> bool:
        return self.kind in ("receive", "read")

    @property
    def buffers(self) -> tuple[int, ...]:
        return self.tensor.value.buffer, *(self.index.word[:1] if self.index.word else ())


@dataclass(frozen=True)
class Repeat:
    node: int
    count: int
    body: tuple["Step", ...]


@dataclass(frozen=True)
class While:
    """Take the `condition` steps, and leave if the predicate is then 0. It must be alike on all the plan's tiles."""

    node: int
    condition: tuple["Step", ...]
    predicate: Word
    body: tuple["Step", ...]


@dataclass(frozen=True)
class If:
    """The predicate must be alike on all the plan's tiles. Any value but 0 is true."""

    node: int
    predicate: Word
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...] = ()


Step: TypeAlias = Compute | Exchange | HostCopy | Repeat | While | If


@dataclass(frozen=True)
class Entry:
    """A call sends the inputs, takes the steps and fetches the outputs."""

    name: str
    inputs: tuple[HostTensor, ...]
    steps: tuple[Step, ...]
    outputs: tuple[HostTensor, ...]


@dataclass(frozen=True)
class HostBuffer:
    """An array that stays in the host's memory."""

    name: str
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Plan:
    """The parameters are sent once. Then the entry points are called, in any order."""

    tiles: int
    buffers: tuple[Buffer, ...]
    apart: tuple[tuple[int, int], ...]  # buffers that may not share a memory element
    parameters: tuple[HostTensor, ...]
    entries: tuple[Entry, ...]
    kernels: tuple[KernelSource, ...] = ()  # the generated ones. A user's are not here, so that an edit lowers nothing
    host_buffers: tuple[HostBuffer, ...] = ()
    notes: tuple[tuple[int, str], ...] = ()  # a node, and why it was lowered as it was

    def __repr__(self) -> str:
        from ipuflow.compiler.plan.printing import plan_text

        return plan_text(self)

    def _repr_html_(self) -> str:
        from ipuflow.compiler.plan.display import plan_html

        return plan_html(self)


def blocks(step: Step) -> tuple[tuple[Step, ...], ...]:
    """The lists of steps that lie directly inside a step."""
    match step:
        case Repeat():
            return (step.body,)
        case While():
            return step.condition, step.body
        case If():
            return step.then, step.otherwise
    return ()


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, with each loop or branch after all that it holds."""
    for step in steps:
        for block in blocks(step):
            yield from flattened(block)
        yield step


def step_count(steps: Sequence[Step]) -> int:
    return sum(1 for _ in flattened(steps))


def flat_steps(plan: Plan) -> list[Step]:
    """The steps of one entry point after another. A step's number, in all later stages, is its place here."""
    return [step for entry in plan.entries for step in flattened(entry.steps)]
