"""The steps that all tiles take together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from ipuflow.base.arrays import Ints
from ipuflow.compiler.plan.buffers import (
    Advance,
    HostTensor,
    Word,
)
from ipuflow.compiler.plan.packed import PackedTransfers
from ipuflow.exchange.transfers import Transfers

MAX_ARGUMENTS = 8  # that registers hold, to which generated kernels keep
MAX_LOOP_DEPTH = 16
HostCopyKind: TypeAlias = Literal["receive", "send", "read", "write", "print", "assert"]


@dataclass(frozen=True)
class ComputeStep:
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
    extents: tuple[int, ...] = ()  # of a user's kernel: the bytes of each parameter, for the simulator's watch

    def advance_of(self, column: int) -> Advance:
        return tuple((depth, stride) for advancing, depth, stride in self.advances if advancing == column)


@dataclass(frozen=True)
class Move:
    source: int
    target: int
    packed: PackedTransfers  # with offsets in the two buffers for addresses
    advance: Advance = ()  # of the source, by multiples of 8 bytes. The target is the same in every pass

    @cached_property
    def transfers(self) -> Transfers:
        return self.packed.unpacked()


@dataclass(frozen=True)
class ExchangeStep:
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
        one.advance != other.advance and np.isin(one.packed.senders, other.packed.senders).any()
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


@dataclass(frozen=True)
class Index:
    """A row of a host buffer: `first`, plus what the loops have added, plus an int32 that `tile` holds."""

    first: int = 0
    advance: Advance = ()
    word: Word | None = None
    tile: int = 0


@dataclass(frozen=True)
class HostCopyStep:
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
class RepeatStep:
    node: int
    count: int
    body: tuple["Step", ...]


@dataclass(frozen=True)
class WhileStep:
    """Take the `condition` steps, and leave if the predicate is then 0. It must be alike on all the plan's tiles."""

    node: int
    condition: tuple["Step", ...]
    predicate: Word
    body: tuple["Step", ...]


@dataclass(frozen=True)
class IfStep:
    """The predicate must be alike on all the plan's tiles. Any value but 0 is true."""

    node: int
    predicate: Word
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...] = ()


Step: TypeAlias = ComputeStep | ExchangeStep | HostCopyStep | RepeatStep | WhileStep | IfStep


@dataclass(frozen=True)
class EntryPlan:
    """A call sends the inputs, takes the steps and fetches the outputs."""

    name: str
    inputs: tuple[HostTensor, ...]
    steps: tuple[Step, ...]
    outputs: tuple[HostTensor, ...]


def blocks(step: Step) -> tuple[tuple[Step, ...], ...]:
    """The lists of steps that lie directly inside a step."""
    match step:
        case RepeatStep():
            return (step.body,)
        case WhileStep():
            return step.condition, step.body
        case IfStep():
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
