"""Collecting the buffers and steps of a plan."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import AnyArray, Ints, expand, ints, round_up
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.misfit import Consumer, Misfit, RejectedError
from ipuflow.compiler.memory.reuse import Reuse
from ipuflow.compiler.plan.plan import UNIT, Buffer, Compute, Contents, Repeat, Sharded, Step
from ipuflow.kernels.source import KernelSource, python_source
from ipuflow.target import memory
from ipuflow.target.layout import Layout

CALL_CYCLES = 200
_COPY_UNIT_CYCLES = 8
_NEST_DEPTH = 3


class Loop(NamedTuple):
    """One level of a nest. Strides count units of 32 bytes."""

    counts: Ints | int  # for each tile
    target_stride: int
    source_stride: int


class Block(NamedTuple):
    """The steps so far of an entry, a loop or a branch that is still being lowered."""

    scope: int | None  # the graph's region, if it is one
    is_loop: bool
    steps: list[Step]


class Builder:
    def __init__(self, tiles: int, roomy: bool = False) -> None:
        self.tiles = tiles
        self.roomy = roomy  # whether memory may be wasted to save cycles
        self.buffers: list[Buffer] = []
        self.apart: list[tuple[int, int]] = []
        self.blocks = [Block(None, False, [])]  # outermost first
        self.kernels: dict[str, KernelSource] = {}
        self.notes: dict[int, str] = {}
        self.reuses: list[Reuse] = []
        self.node = 0  # the one being lowered
        self.cause = ""  # of the steps being added, unless they are that node's own work
        self._code_bytes = np.zeros(tiles, dtype=np.int64)  # at least this much, on each tile
        self._sizes: list[int] = []  # of the buffers, without what kernels read past their ends
        self._tables: dict[bytes, int] = {}

    @property
    def steps(self) -> list[Step]:
        return self.blocks[-1].steps

    @property
    def depth(self) -> int:
        """Of the innermost open loop."""
        return sum(block.is_loop for block in self.blocks) - 1

    @contextmanager
    def block(self, scope: int | None, is_loop: bool) -> Iterator[list[Step]]:
        self.blocks.append(Block(scope, is_loop, []))
        yield self.steps
        self.blocks.pop()

    @contextmanager
    def repeat(self, count: int, scope: int | None = None) -> Iterator[int]:
        """Steps added in here form a loop. It gives the loop's depth."""
        node = self.node
        with self.block(scope, is_loop=True) as body:
            yield self.depth
        self.steps.append(Repeat(node, count, tuple(body)))

    @contextmanager
    def aside(self, node: int, scope: int) -> Iterator[None]:
        """Work for an earlier node. Its steps go in its own scope, ahead of any loop that has been opened since."""
        before = self.node, self.cause, self.blocks
        scopes = [block.scope for block in self.blocks]
        self.node, self.cause = node, ""
        self.blocks = self.blocks[: scopes.index(scope) + 1 if scope in scopes else None]
        yield
        self.node, self.cause, self.blocks = before

    @contextmanager
    def because(self, cause: str) -> Iterator[None]:
        """The outermost cause is the one that is shown."""
        before, self.cause = self.cause, self.cause or cause
        yield
        self.cause = before

    def note(self, text: str) -> None:
        self.notes[self.node] = text

    def reserve(self, role: str, size: int) -> int:
        if size > len(runtime.DATA):
            consumer = Consumer(size, role, self.node)
            raise RejectedError(Misfit("on the fullest tile", size, len(runtime.DATA), (consumer,)))
        self.buffers.append(Buffer(role, self.node, size))
        self._sizes.append(size)
        return len(self.buffers) - 1

    def allocate(self, role: str, layout: Layout, dtype: str, count: int = 1) -> Sharded:
        """The first of `count` tensors that lie end to end."""
        value = Sharded(0, layout, dtype)
        return replace(value, buffer=self.reserve(role, count * value.shard_bytes))

    def constrain(self, value: Sharded, lines_read_past: int = 0, **needs: bool) -> None:
        buffer = self.buffers[value.buffer]
        size = max(buffer.size, self._sizes[value.buffer] + lines_read_past * value.line_bytes)
        self.buffers[value.buffer] = replace(buffer, size=size, **needs)  # type: ignore[arg-type]

    def table(self, tiles: Ints, rows: AnyArray) -> Sharded:
        """Constant words, with a row for each of `tiles`. Equal tables are stored once."""
        words = np.zeros((len(tiles), round_up(rows.shape[1], UNIT // 4)), "<u4")
        words[:, : rows.shape[1]] = rows
        key = hashlib.sha256(ints(tiles).tobytes() + words.tobytes()).digest()
        if key not in self._tables:
            self._tables[key] = self.reserve("table", words[0].nbytes)
            self.buffers[-1] = replace(self.buffers[-1], contents=Contents(ints(tiles), words.view(np.uint8)))
        return Sharded(self._tables[key], Layout.over(ints(tiles), (1, words.shape[1]), -1, [None, None]), "int32")

    def generated(self, name: str, text: str) -> str:
        """The symbol for Python source in which the kernel is called `kernel`."""
        symbol = f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        if symbol not in self.kernels:
            self.kernels[symbol] = python_source(text.replace("def kernel(", f"def {symbol}("), symbol)
        return symbol

    def call(
        self,
        kernel: str,
        tiles: Ints,
        operands: Sequence[tuple[Sharded, ArrayLike]],
        *scalars: ArrayLike,
        cycles: int = 0,
        flops: int = 0,
        peak: int = 0,
        advances: Sequence[tuple[int, int, int]] = (),
    ) -> None:
        """Call a kernel once for each entry of `tiles`. An operand is a tensor and an offset in its shard, in bytes.

        Unless `cycles` says otherwise, it is taken to be as quick as a copy.
        """
        if not len(tiles):
            return
        columns = np.broadcast_arrays(tiles, *(np.add(offset, value.offset) for value, offset in operands), *scalars)
        copying = _COPY_UNIT_CYCLES * min(value.shard_bytes for value, _ in operands) // UNIT
        moving = [(column, *each) for column, (value, _) in enumerate(operands) for each in value.advance]
        self._require_code(tiles, 4 * len(columns))
        self.steps.append(
            Compute(
                self.node,
                kernel,
                ints(tiles),
                ints(np.stack(columns[1:], axis=1)),
                tuple(value.buffer for value, _ in operands),
                cycles or copying + CALL_CYCLES * int(np.bincount(tiles).max()),
                flops,
                self.cause,
                (*moving, *advances),
                peak,
            )
        )

    def _require_code(self, tiles: Ints, call_bytes: int) -> None:
        """Stop a graph that is far too long here, rather than after generating its code for every tile."""
        self._code_bytes += call_bytes * np.bincount(tiles, minlength=self.tiles)
        needed, available = int(self._code_bytes.max()), sum(map(len, runtime.code_regions(memory.INTERLEAVED)))
        if needed > available:
            consumer = Consumer(needed, "calls of kernels, up to those", self.node)
            raise RejectedError(Misfit("or more of code memory on the fullest tile", needed, available, (consumer,)))

    def may_overwrite(self, target: Sharded, sources: Sequence[Sharded], is_copy: bool = False) -> None:
        """The last step would be just as right if its target were in the memory of one of these operands."""
        alike = tuple(
            each.buffer
            for each in sources
            if each.line_bytes == target.line_bytes and not (each.offset or each.advance or target.offset)
        )
        self.reuses.append(Reuse(self.steps[-1], target.buffer, alike, is_copy))

    def copy(self, target: Sharded, source: Sharded) -> None:
        """Between tensors of one layout."""
        tiles = target.layout.holders.tiles.ravel()
        self.copy_nest(tiles, (target, 0), (source, 0), [Loop(target.shard_bytes // UNIT, 1, 1)])
        if self._sizes[target.buffer] == target.shard_bytes:
            self.may_overwrite(target, [source], is_copy=True)

    def copied(self, role: str, source: Sharded) -> Sharded:
        """A tensor that the caller may change. The copy is dropped later if nothing else needs the original."""
        target = replace(self.allocate(role, source.layout, source.dtype), zero_padded=source.zero_padded)
        self.copy(target, source)
        return target

    def settled(self, value: Sharded) -> Sharded:
        """At an address that no loop changes, as an exchange needs."""
        if not value.advance:
            return value
        target = replace(self.allocate("this pass's value", value.layout, value.dtype), zero_padded=value.zero_padded)
        with self.because("copy this pass's value to a fixed address"):
            self.copy(target, value)
        return target

    def call_on_shards(self, kernel: str, operands: list[Sharded], *scalars: ArrayLike) -> None:
        """Call a kernel on every shard of the first operand, with the start of each operand's."""
        self.call(kernel, operands[0].layout.holders.tiles.ravel(), [(value, 0) for value in operands], *scalars)

    def copy_nest(
        self, tiles: Ints, target: tuple[Sharded, ArrayLike], source: tuple[Sharded, ArrayLike], loops: list[Loop]
    ) -> None:
        """Copy a unit at each point of a nest of loops, given outermost first."""
        if not len(tiles):
            return
        merged: list[Loop] = []
        for loop in reversed(loops):
            counts = ints(np.broadcast_to(loop.counts, len(tiles)))
            if merged and _continues(merged[-1], loop):
                merged[-1] = merged[-1]._replace(counts=merged[-1].counts * counts)
            elif counts.max() > 1:
                merged.append(loop._replace(counts=counts))
        if len(merged) <= 1 and all(loop[1:] == (1, 1) for loop in merged):
            units = merged[0].counts if merged else 1
            cycles = CALL_CYCLES + _COPY_UNIT_CYCLES * int(np.max(units))
            self.call("copy", tiles, [target, source], units, cycles=cycles)
            return
        merged.sort(key=lambda loop: -int(np.max(loop.counts)))
        merged += [Loop(np.ones_like(tiles), 0, 0)] * (_NEST_DEPTH - len(merged))

        rows = np.arange(len(tiles))
        offsets = [np.broadcast_to(offset, len(tiles)) for _, offset in (target, source)]
        for passes, *strides in merged[_NEST_DEPTH:]:  # these become separate calls
            parent, index = expand(ints(passes)[rows])
            rows = rows[parent]
            offsets = [offset[parent] + UNIT * stride * index for offset, stride in zip(offsets, strides, strict=True)]
        scalars = [
            column
            for loop in merged[:_NEST_DEPTH]
            for column in (ints(loop.counts)[rows], loop.target_stride | loop.source_stride << 16)
        ]
        self.call("copy_nest", tiles[rows], [(target[0], offsets[0]), (source[0], offsets[1])], *scalars)


def _continues(inner: Loop, outer: Loop) -> bool:
    """Whether each pass of `outer` starts where `inner` has just ended."""
    return bool(
        np.all(inner.counts * inner.target_stride == outer.target_stride)
        and np.all(inner.counts * inner.source_stride == outer.source_stride)
    )
