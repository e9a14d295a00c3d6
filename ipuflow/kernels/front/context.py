"""The state of one attempt to trace a kernel."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.memory import ArrayValue, Memory
from ipuflow.kernels.front.values import LaneValue, Number, constant_value
from ipuflow.kernels.front.variables import Join, Names, describe
from ipuflow.kernels.ir import Affine, BasicBlock, LoopNote, SsaBuilder, SsaNode
from ipuflow.kernels.overflow import may_overflow_finite
from ipuflow.kernels.tactics import Tactics
from ipuflow.target.chip import WORKERS


class Mode(Enum):
    HOPEFUL = auto()  # a plain kernel, whose outer loops are shared out until one proves unfit
    SERIAL = auto()  # a plain kernel, on one worker
    SHARED = auto()  # a kernel written for six workers


@dataclass
class Choices:
    """How to trace, and what earlier attempts have learnt."""

    is_users: bool = False
    checks_overflow: bool = False
    may_use_accumulators: bool = True  # unless the user's own assembly may keep sums there
    tactics: Tactics = field(default_factory=Tactics)
    mode: Mode = Mode.HOPEFUL
    why_serial: str = ""
    plain_loops: set[ast.For] = field(default_factory=set)


class RestartError(Exception):
    """The choices have changed."""


class Region(NamedTuple):
    """A loop that the workers share, between two barriers that are dropped unless they prove necessary."""

    touches: range
    before: SsaNode
    after: SsaNode
    passes: SsaNode


class Fence(NamedTuple):
    """A barrier or a shared loop, which all the workers must reach."""

    position: int  # among the touches
    block: BasicBlock
    guards: tuple[SsaNode, ...]
    line: int
    is_barrier: bool


class PartialValue(NamedTuple):
    """A value to which only one worker's passes of a parallel loop have contributed."""

    what: str
    line: int
    start: tuple[SsaNode, ...] = ()  # what it was before the loop
    operations: frozenset[str] = frozenset()  # those of add, min and max that can combine the workers' values


class Combination(NamedTuple):
    """A call of all_sum, all_max or all_min."""

    op: str
    value: LaneValue
    line: int


class Division(NamedTuple):
    dividend: SsaNode
    divisor: SsaNode
    is_remainder: bool


class Mark(NamedTuple):
    block: BasicBlock
    names: Names
    guards: tuple[SsaNode, ...]
    lengths: tuple[int, ...]
    frame_size: int
    local_size: int


class TraceContext(ABC):
    def __init__(self, choices: Choices) -> None:
        self.b = SsaBuilder()
        self.choices = choices
        self.memory = Memory(self.b)
        self.names: Names = {}
        self.is_reachable = True
        self.in_library = False
        self.is_sharing = False  # inside a loop that the workers share
        self.obstacles = 0  # counts the things that keep the loop around them from being widened
        self.inner_loops = 0  # counts loops likewise
        self.names_workers = False  # the user's code has called worker()
        self.lanes = 1  # of the widened loop around this place
        self.specialised: frozenset[ast.stmt] = frozenset()  # its tests and sums whose lanes are taken apart
        self.tests: dict[SsaNode, ast.stmt] = {}  # the truth values that were given names, and where
        self.needed: LaneValue | None = None  # in an arm that is computed either way: the lanes that take it
        self.taking: LaneValue | None = None  # likewise, for a sum whose lanes are added in order
        self.regions: list[Region] = []
        self.fences: list[Fence] = []
        self.limits: dict[SsaNode, Affine] = {}  # what each loop's index stays below
        self.divisions: dict[SsaNode, Division] = {}  # by their results, which take several instructions
        self.loop_counts: set[SsaNode] = set()
        self.shared_indices: set[SsaNode] = set()
        self.partials: dict[SsaNode, PartialValue] = {}
        self.combinations: list[Combination] = []
        self.finishing_operations: dict[str, frozenset[str]] = {}  # by variable, of the latest parallel loop
        self.combined: set[SsaNode] = set()  # what all_sum and its like give
        self.varying: set[SsaNode] = set()  # differ from worker to worker, although their arguments may not
        self.worker = integers.bounded(self.b.pure("worker", (), "m"), 0, WORKERS - 1)

    @abstractmethod
    def library(self, name: str, *arguments: object) -> object: ...

    def restart_serially(self, reason: str) -> RestartError:
        self.choices.mode = Mode.SERIAL
        self.choices.why_serial = reason
        return RestartError()

    def need_workers(self) -> None:
        if self.choices.mode is not Mode.SHARED:
            self.choices.mode = Mode.SHARED
            raise RestartError

    def note(self, loop: ast.stmt, text: str, is_of_widening: bool = False) -> None:
        if self.choices.is_users and not self.in_library:
            self.b.notes.append(LoopNote(loop.lineno, text, is_of_widening))

    @contextmanager
    def widened(self, lanes: int, specialised: frozenset[ast.stmt]) -> Iterator[None]:
        saved = self.lanes, self.specialised
        self.lanes = lanes
        self.specialised = specialised
        try:
            yield
        finally:
            self.lanes, self.specialised = saved

    def is_harmless_since(self, nodes_made: int) -> bool:
        """Whether what has been traced since then may be computed needlessly. If not, it will not be used again."""
        if not self.choices.checks_overflow or self.in_library:
            return True
        return not self.b.forget_since(nodes_made, may_overflow_finite)

    def note_inner_loop(self) -> None:
        if not self.in_library:
            self.inner_loops += 1

    def note_obstacle(self) -> None:
        """The loop around this place cannot be widened, unless it is in the library, which works on any lanes."""
        if not self.in_library:
            self.obstacles += 1

    def note_effect(self, what: str) -> None:
        """Something happens here that a plain kernel must do only once."""
        if self.choices.mode is Mode.HOPEFUL:
            raise self.restart_serially(what)

    def note_fence(self, is_barrier: bool) -> None:
        memory = self.memory
        self.fences.append(Fence(len(memory.touches), self.b.block, memory.guards, memory.line, is_barrier))

    def barrier(self, is_needed: bool) -> SsaNode:
        self.memory.forget()
        return self.b.effect("barrier", (), data=is_needed)

    def leave(self, join: Join, result: Names | None = None) -> None:
        if self.is_reachable:
            join.edges.append((self.b.block, dict(self.names) if result is None else result))
        self.is_reachable = False

    def arrive(self, join: Join, like: BasicBlock) -> None:
        names = join.arrive(self.b, like.loops)
        self.names = dict(names or {})
        self.is_reachable = names is not None

    def branch(
        self,
        test: SsaNode,
        yes: Callable[[], object],
        no: Callable[[], object],
        is_guard: bool = True,
        chance: float = 0.5,
    ) -> object:
        """Trace both ways. Gives whichever result the path taken gave. `chance` is that of the first way."""
        b = self.b
        join = Join()
        names = self.names
        guards = self.memory.guards
        tests = (test, integers.is_zero(b, test))
        fork = b.block
        survivors = []
        fork.test = test
        for holds, arm, share in zip(tests, (yes, no), (chance, 1 - chance), strict=True):
            b.chance = fork.chance * share
            b.is_rare = fork.is_rare or not share
            b.open([fork], fork.loops)
            self.names = dict(names)
            self.is_reachable = True
            self.memory.guards = (*guards, holds) if is_guard else guards
            result = arm()
            if self.is_reachable:
                survivors.append(self.memory.guards)
            self.leave(join, {**self.names, "": result})
        b.chance = fork.chance
        b.is_rare = fork.is_rare
        self.arrive(join, fork)
        self.memory.guards = survivors[0] if len(survivors) == 1 else guards
        return self.names.pop("", None)

    def _records(self) -> list[list[Any]]:
        b = self.b
        return [b.blocks, b.loops, self.memory.touches, self.regions, self.fences, self.combinations, b.notes]

    def mark(self) -> Mark:
        """A point to go back to. The block must get no more nodes that have an effect."""
        b = self.b
        lengths = tuple(map(len, self._records()))
        return Mark(b.block, dict(self.names), self.memory.guards, lengths, b.frame_size, b.local_size)

    def go_back(self, mark: Mark) -> None:
        b = self.b
        for block in b.blocks[mark.lengths[0] :]:
            block.is_dropped = True
        for items, length in zip(self._records(), mark.lengths, strict=True):
            del items[length:]
        b.block = mark.block
        b.chance = mark.block.chance
        b.is_rare = mark.block.is_rare
        b.frame_size = mark.frame_size
        b.local_size = mark.local_size
        b.block.successors = []
        b.block.test = None
        if b.caller_at is not None and b.caller_at >= b.frame_size:
            b.caller_at = None
        b.frame_words = {offset: word for offset, word in b.frame_words.items() if offset < b.frame_size}
        self.names = dict(mark.names)
        self.is_reachable = True
        self.memory.guards = mark.guards


def number(thing: object) -> Number:
    if isinstance(thing, LaneValue | int | float):
        return thing
    fix = "; take one element at a time, as in x[i]" if isinstance(thing, ArrayValue) else ""
    raise MistakeError(f"a number is needed here, not {describe(thing)}{fix}")


def known(thing: object) -> int | float | None:
    return constant_value(thing) if isinstance(thing, LaneValue) else thing if isinstance(thing, int | float) else None


def whole_constant(thing: object, what: str) -> int:
    if not isinstance(value := known(thing), int):
        raise MistakeError(f"{what} must be a constant integer")
    return value
