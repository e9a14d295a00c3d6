"""A kernel as blocks of machine operations, each value assigned once."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from ipuflow.formats.watch_tables import PrintedPiece
from ipuflow.kernels.errors import MistakeError

LOWEST = -(1 << 31)
HIGHEST = (1 << 31) - 1
WORD = (1 << 32) - 1
MOST_REPEATS = 0xFFFF  # of one rpt
_MOST_NODES = 40_000
_USUAL_WHILE_PASSES = 8
_LEAST_CHANCE = 0.001

ACCUMULATING = ("scale", "axpy", "mac")  # middle/accumulators.py explains them
# These do more than give a value, so they are never dropped, merged or hoisted.
EFFECTS = frozenset({"store", "asm", "barrier", "stream", "raise", "print", *ACCUMULATING})


def signed(bits: int) -> int:
    return (bits & WORD ^ 1 << 31) - (1 << 31)


def trailing_zeros(value: int) -> int:
    return min((value & -value).bit_length() - 1, 32) if value else 32


class SsaNode:
    """An instruction, by its mnemonic, or one of these.

    constant    `data` is its bits. It belongs to no block
    worker      the worker's number
    fixed       the register numbered `data`. It belongs to no block
    argument    `data` is its byte offset in the frame and its size
    phi         one argument for each predecessor of its block
    cursor      a loop's running byte offset: its argument, and `data` more in each pass
    lane, pack  word `data` of a pair; a pair of two words
    raise       the worker leaves for the runtime's routine that reports an error
    print       its argument is the value of the piece numbered `data`
    copy, to_a, select, load, store, asm, result, barrier, stream
    """

    __slots__ = (
        "affine", "args", "block", "data", "file", "high", "line", "low", "number", "op", "varies", "width", "zeros"
    )  # fmt: skip

    def __init__(self, number: int, op: str, args: tuple["SsaNode", ...], file: str, width: int, data: Any) -> None:
        self.number = number
        self.op = op
        self.args = args
        self.data = data
        self.file = file  # "m" or "a", or "" with no value
        self.width = width  # in words
        self.block: BasicBlock | None = None
        self.line = 0  # of a load or a store that the source asks for
        self.varies = 0  # the bits of the loops from one pass of which to the next it may change
        # What is known of an integer: its signed range, its low zero bits, and its form as a sum.
        self.low = LOWEST
        self.high = HIGHEST
        self.zeros = 0
        self.affine: Affine | None = None

    def __repr__(self) -> str:
        return f"%{self.number} = {self.op} {' '.join(f'%{argument.number}' for argument in self.args)} {self.data}"


class Affine(NamedTuple):
    """A constant plus multiples of nodes, modulo 2**32."""

    terms: tuple[tuple[SsaNode, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(node: SsaNode) -> "Affine":
        return node.affine or Affine(((node, 1),))

    def plus(self, other: "Affine", times: int = 1) -> "Affine":
        constant = signed(self.constant + other.constant * times)
        if not other.terms:
            return Affine(self.terms, constant)
        factors = dict(self.terms)
        for node, factor in other.terms:
            factors[node] = signed(factors.get(node, 0) + factor * times)
        kept = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].number)
        return Affine(tuple(kept), constant)

    def moved(self, distance: int) -> "Affine":
        return Affine(self.terms, signed(self.constant + distance))

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest value, before any wrapping."""
        low = high = self.constant
        for node, factor in self.terms:
            low += factor * (node.low if factor > 0 else node.high)
            high += factor * (node.high if factor > 0 else node.low)
        return low, high

    @property
    def term_zeros(self) -> int:
        return min((node.zeros + trailing_zeros(factor) for node, factor in self.terms), default=32)

    @property
    def zeros(self) -> int:
        return min(self.term_zeros, trailing_zeros(self.constant))


class MemoryRange(NamedTuple):
    """What a load or a store reaches."""

    arrays: int  # a bit for each array that it may lie in
    address: Affine
    size: int

    def may_overlap(self, other: "MemoryRange") -> bool:
        if not self.arrays & other.arrays:
            return False
        distance = other.address.constant - self.address.constant
        return self.address.terms != other.address.terms or -other.size < distance < self.size


@dataclass(eq=False)
class BasicBlock:
    bit: int
    dominators: int  # with its own bit
    loops: tuple["SsaLoop", ...]  # that hold it, from the outermost
    predecessors: list["BasicBlock"]
    phis: list[SsaNode] = field(default_factory=list)
    nodes: list[SsaNode] = field(default_factory=list)
    # With a test, the first successor is taken if that is not 0. A counted loop's latch has its header and its exit.
    successors: list["BasicBlock"] = field(default_factory=list)
    test: SsaNode | None = None
    tests_sign: bool = False  # then it is taken if the test is negative
    is_dropped: bool = False
    chance: float = 1  # a guess at how likely the branches around it are to lead to it
    is_rare: bool = False  # so it is put out of the way, and nothing is done to make it quick

    @property
    def runs(self) -> float:
        """How often it is expected to, in one call."""
        return max(self.chance, _LEAST_CHANCE) * math.prod(max(loop.expected_passes, 1) for loop in self.loops)


@dataclass(eq=False)
class SsaLoop:
    bit: int
    preheader: BasicBlock
    header: BasicBlock = field(init=False)
    latch: BasicBlock | None = None
    leaves_early: bool = False
    expected_passes: float = _USUAL_WHILE_PASSES  # of one worker
    is_independent: bool = False  # no pass reads what another writes
    has_lagging_store: bool = False  # each pass stores what the one before computed
    # The rest belong to counted loops. The index runs from `first` by `stride`, `count` times, and at least once.
    index: SsaNode | None = None
    first: SsaNode | None = None
    stride: int = 1
    count: SsaNode | None = None
    further: SsaNode | None = None  # count - 1
    cursors: list[SsaNode] = field(default_factory=list)


class LoopNote(NamedTuple):
    """Why a loop is slower than its author may think."""

    line: int
    text: str
    is_of_widening: bool = False


class SsaBuilder:
    def __init__(self) -> None:
        self.blocks: list[BasicBlock] = []
        self.loops: list[SsaLoop] = []
        self.frame_size = 0  # bytes that the workers share, on the supervisor's stack
        self.frame_words: dict[int, int | None] = {}  # what the supervisor puts there: bits, or None for the tile's id
        self.caller_at: int | None = None  # where in the frame the supervisor puts its return address, if anywhere
        self.local_size = 0  # bytes of each worker's own
        self.nodes_made = 0
        self.chance = 1.0  # these two are given to each block that is opened
        self.is_rare = False
        self.notes: list[LoopNote] = []
        self.selections: Counter[SsaNode] = Counter()  # how many `where`s each test has
        # For the simulator's watch.
        self.array_arguments: list[int] = []  # by the bit of an array, its place among the arguments
        self.local_arrays: dict[int, int] = {}  # by its bit, each one's subject in the table
        self.racing_arrays = 0  # those in which workers have not been shown to keep apart
        self.agreed_lines: set[int] = set()  # whose stores all six workers make alike
        self.printed: dict[PrintedPiece, int] = {}
        self._bits = 0
        self._known: dict[Hashable, SsaNode] = {}
        self.block = self.open([], ())

    def new_bit(self) -> int:
        self._bits += 1
        return 1 << self._bits

    def open(self, predecessors: list[BasicBlock], loops: tuple[SsaLoop, ...]) -> BasicBlock:
        """Start a block, and make it the next successor of each predecessor."""
        bit = self.new_bit()
        dominators = -1 if predecessors else 0
        for predecessor in predecessors:
            dominators &= predecessor.dominators
        self.block = BasicBlock(bit, dominators | bit, loops, predecessors, chance=self.chance, is_rare=self.is_rare)
        for predecessor in predecessors:
            predecessor.successors.append(self.block)
        self.blocks.append(self.block)
        return self.block

    @contextmanager
    def at(self, block: BasicBlock) -> Iterator[None]:
        current = self.block
        self.block = block
        try:
            yield
        finally:
            self.block = current

    def reserve(self, size: int) -> int:
        """Room in the frame."""
        offset = self.frame_size + -self.frame_size % min(size, 8)
        self.frame_size = offset + size
        return offset

    def table(self, words: Sequence[int | None]) -> int:
        """The offset of some words that the supervisor puts in the frame."""
        for offset in self.frame_words:
            if all(self.frame_words.get(offset + 4 * at, -1) == word for at, word in enumerate(words)):
                return offset
        offset = self.reserve(4 * len(words))
        self.frame_words |= {offset + 4 * at: word for at, word in enumerate(words)}
        return offset

    def reserve_caller(self) -> int:
        """A word of the frame for the supervisor's return address, by which an error names its operation."""
        if self.caller_at is None:
            self.caller_at = self.reserve(4)
        return self.caller_at

    def make(self, op: str, args: Iterable[SsaNode], file: str, width: int = 1, data: Any = None) -> SsaNode:
        """A node that is in no block yet."""
        self.nodes_made += 1
        if self.nodes_made > _MOST_NODES:
            raise MistakeError(f"the kernel grows past {_MOST_NODES:,} operations; unroll less")
        return SsaNode(self.nodes_made, op, tuple(args), file, width, data)

    def constant(self, bits: int, file: str = "m", width: int = 1) -> SsaNode:
        bits &= (1 << 32 * width) - 1
        key = (bits, file, width)
        if (node := self._known.get(key)) is None:
            node = self._known[key] = self.make("constant", (), file, width, bits)
            if file == "m":
                node.low = node.high = signed(bits)
                node.zeros, node.affine = trailing_zeros(bits), Affine((), node.low)
        return node

    def fixed(self, register: int) -> SsaNode:
        if (node := self._known.get(register)) is None:
            node = self._known[register] = self.make("fixed", (), "m", 1, register)
            node.zeros = 3
        return node

    def forget_expressions(self) -> None:
        self._known = {key: node for key, node in self._known.items() if node.op in ("constant", "fixed")}

    def forget_since(self, nodes_made: int, holds: Callable[[SsaNode], bool]) -> bool:
        """Keep some of the newer expressions from being used again. Gives whether there were any."""
        newer = takewhile(lambda item: item[1].number > nodes_made, reversed(self._known.items()))
        keys = [key for key, node in newer if holds(node)]
        for key in keys:
            del self._known[key]
        return bool(keys)

    def find(self, key: Hashable) -> SsaNode | None:
        """The node that was made under `key`, if every path to here passes through it."""
        node = self._known.get(key)
        return node if node and node.block and node.block.bit & self.block.dominators else None

    def pure(
        self, op: str, args: tuple[SsaNode, ...], file: str, width: int = 1, data: Any = None, key: Hashable = None
    ) -> SsaNode:
        """A value that depends on its arguments alone."""
        key = key or (op, args, file, data)
        if (node := self.find(key)) is None:
            self._known.pop(key, None)  # so that they stay in the order in which they were made
            node = self._known[key] = self.make(op, args, file, width, data)
            node.block = self.block
            for argument in args:
                node.varies |= argument.varies
            self.block.nodes.append(node)
        return node

    def effect(self, op: str, args: Iterable[SsaNode], file: str = "", width: int = 1, data: Any = None) -> SsaNode:
        node = self._place(self.make(op, args, file, width, data), self.block)
        self.block.nodes.append(node)
        return node

    def phi(self, block: BasicBlock, args: Iterable[SsaNode], like: SsaNode) -> SsaNode:
        node = self._place(self.make("phi", args, like.file, like.width), block)
        block.phis.append(node)
        return node

    @staticmethod
    def _place(node: SsaNode, block: BasicBlock) -> SsaNode:
        node.block = block
        node.varies = sum(loop.bit for loop in block.loops)
        return node
