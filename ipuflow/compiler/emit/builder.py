"""Collecting the buffers and steps of a plan."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import AnyArray, Ints, ints, round_up
from ipuflow.compiler.emit.nests import Loop, copy_calls
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.out_of_memory import Consumer, OutOfMemory, OutOfMemoryError
from ipuflow.compiler.memory.reuse import Reuse
from ipuflow.compiler.plan.buffers import UNIT, WORD, Buffer, Contents, HostTensor, Sharded, in_units
from ipuflow.compiler.plan.steps import (
    ComputeStep,
    ExchangeStep,
    HostCopyKind,
    HostCopyStep,
    Index,
    Move,
    RepeatStep,
    Step,
)
from ipuflow.kernels.source import KernelSource, python_source
from ipuflow.target import memory
from ipuflow.target.layout import Layout

CALL_CYCLES = 200
_COPY_UNIT_CYCLES = 8

Operand: TypeAlias = tuple[Sharded, ArrayLike]  # a tensor, and for each call an offset in its shard, in bytes


class Builder:
    """Rules add to it without knowing which node they are for. Whoever calls a rule says that, with `labelled`."""

    def __init__(self, tiles: int, is_roomy: bool = False, checks_overflow: bool = True) -> None:
        self.tiles = tiles
        self.is_roomy = is_roomy  # whether memory may be wasted to save cycles
        self.checks_overflow = checks_overflow  # or else float16 saturates
        self.buffers: list[Buffer] = []
        self.apart: list[tuple[int, int]] = []
        self.kernels: dict[str, KernelSource] = {}  # the generated ones
        self.reuses: list[Reuse] = []
        # By kernel, whether it writes each of its arrays. Those that are not here may write any.
        self.writes: dict[str, Sequence[bool]] = {"copy": (True, False), "copy_nest": (True, False), "fill": (True,)}
        self._steps: list[Step] = []  # of the innermost open block
        self._loops = 0  # that are open
        self._node = 0
        self._cause = ""
        self._code_bytes = np.zeros(tiles, dtype=np.int64)  # at least this much, on each tile
        self._sizes: list[int] = []  # of the buffers, without what kernels read past their ends
        self._tables: dict[bytes, int] = {}

    @contextmanager
    def labelled(self, node: int, cause: str = "") -> Iterator[None]:
        """The buffers and steps added in here are this node's, in errors and profiles."""
        self._node = node
        with self.because(cause):
            yield

    @contextmanager
    def because(self, cause: str) -> Iterator[None]:
        """Why the steps added in here exist, if they are not the node's own work. The outermost cause is shown."""
        outer = self._cause
        self._cause = outer or cause
        yield
        self._cause = outer

    @contextmanager
    def block(self, is_loop: bool) -> Iterator[list[Step]]:
        """The steps added in here go into the list that it gives."""
        outer_steps = self._steps
        outer_loops = self._loops
        self._steps = []
        if is_loop:
            self._loops += 1
        yield self._steps
        self._steps = outer_steps
        self._loops = outer_loops

    @contextmanager
    def repeat(self, count: int) -> Iterator[int]:
        """The steps added in here form a loop. It gives the loop's depth."""
        depth = self._loops
        with self.block(is_loop=True) as body:
            yield depth
        self.add(RepeatStep(self._node, count, tuple(body)))

    # Buffers.

    def allocate(self, role: str, layout: Layout, dtype: str, count: int = 1) -> Sharded:
        """The first of `count` tensors that lie end to end."""
        value = Sharded(0, layout, dtype)
        return replace(value, buffer=self._reserve(role, count * value.shard_bytes))

    def _reserve(self, role: str, size: int) -> int:
        if size > len(runtime.DATA):
            consumer = Consumer(size, role, self._node)
            raise OutOfMemoryError(OutOfMemory("on the fullest tile", size, len(runtime.DATA), (consumer,)))
        self.buffers.append(Buffer(role, self._node, size))
        self._sizes.append(size)
        return len(self.buffers) - 1

    def constrain(self, value: Sharded, lines_read_past: int = 0, **needs: bool) -> None:
        """`needs` are fields of its `Buffer`."""
        buffer = self.buffers[value.buffer]
        size = max(buffer.size, self._sizes[value.buffer] + lines_read_past * value.line_bytes)
        self.buffers[value.buffer] = replace(buffer, size=size, **needs)  # type: ignore[arg-type]

    def table(self, tiles: Ints, rows: AnyArray) -> Sharded:
        """Constant words, with a row for each of `tiles`. Equal tables are stored once."""
        words = np.zeros((len(tiles), round_up(rows.shape[1], UNIT // WORD)), "<u4")
        words[:, : rows.shape[1]] = rows
        key = hashlib.sha256(ints(tiles).tobytes() + words.tobytes()).digest()
        if key not in self._tables:
            self._tables[key] = self._reserve("table", words[0].nbytes)
            self.buffers[-1] = replace(self.buffers[-1], contents=Contents(ints(tiles), words.view(np.uint8)))
        return Sharded(self._tables[key], Layout.over(ints(tiles), (1, words.shape[1]), -1, [None, None]), "int32")

    # Steps.

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def phase(self, moves: Sequence[Move]) -> None:
        self.add(ExchangeStep(self._node, tuple(moves), self._cause))

    def host_copy(self, kind: HostCopyKind, tensor: HostTensor, index: Index) -> None:
        self.add(HostCopyStep(self._node, kind, tensor, index))

    def generated(self, name: str, text: str) -> str:
        """The symbol for Python source in which the kernel is called `kernel`."""
        symbol = f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        if symbol not in self.kernels:
            source = python_source(text.replace("def kernel(", f"def {symbol}("), symbol)
            self.kernels[symbol] = source
            self.writes[symbol] = [parameter.is_written for parameter in source.parameters if parameter.is_array]
        return symbol

    def call(
        self,
        kernel: str,
        tiles: Ints,
        operands: Sequence[Operand],
        *scalars: ArrayLike,
        cycles: int = 0,
        flops: int = 0,
        peak: int = 0,
        advances: Sequence[tuple[int, int, int]] = (),
        positions: tuple[int, ...] = (),
    ) -> None:
        """Call a kernel once for each entry of `tiles`. The keywords are fields of `ComputeStep`.

        Unless `cycles` says otherwise, it is taken to be as quick as a copy.
        """
        if not len(tiles):
            return
        columns = np.broadcast_arrays(tiles, *(np.add(offset, value.offset) for value, offset in operands), *scalars)
        copying = _COPY_UNIT_CYCLES * min(value.shard_bytes for value, _ in operands) // UNIT
        moving = [(column, *advance) for column, (value, _) in enumerate(operands) for advance in value.advance]
        self._require_code(tiles, WORD * len(columns))
        self.add(
            ComputeStep(
                self._node,
                kernel,
                ints(tiles),
                ints(np.stack(columns[1:], axis=1)),
                tuple(value.buffer for value, _ in operands),
                cycles or copying + CALL_CYCLES * int(np.bincount(tiles).max()),
                flops,
                self._cause,
                (*moving, *advances),
                peak,
                positions,
            )
        )

    def _require_code(self, tiles: Ints, call_bytes: int) -> None:
        """Stop a graph that is far too long here, rather than after generating its code for every tile."""
        self._code_bytes += call_bytes * np.bincount(tiles, minlength=self.tiles)
        needed = int(self._code_bytes.max())
        available = sum(map(len, runtime.code_regions(memory.INTERLEAVED)))
        if needed > available:
            consumer = Consumer(needed, "calls of kernels, up to those", self._node)
            raise OutOfMemoryError(
                OutOfMemory("or more of code memory on the fullest tile", needed, available, (consumer,))
            )

    def call_on_shards(self, kernel: str, operands: list[Sharded], *scalars: ArrayLike) -> None:
        """Call a kernel on every shard of the first operand, with the start of each operand's."""
        self.call(kernel, operands[0].layout.holders.tiles.ravel(), [(value, 0) for value in operands], *scalars)

    def may_overwrite(self, target: Sharded, sources: Sequence[Sharded], is_copy: bool = False) -> None:
        """The last step would be just as right if its target were in the memory of one of these operands."""
        alike = tuple(
            source.buffer
            for source in sources
            if source.line_bytes == target.line_bytes and not (source.offset or source.advance or target.offset)
        )
        self.reuses.append(Reuse(self._steps[-1], target.buffer, alike, is_copy))

    # Copies within each tile.

    def copy_lines(self, tiles: Ints, target: Operand, source: Operand, loops: Sequence[Loop]) -> None:
        """Copy a line at each point of a nest of loops. The outermost comes first, and strides count lines."""
        if not len(tiles):
            return
        units = in_units(source[0].line_bytes)
        by_units = [Loop(loop.counts, units * loop.target_stride, units * loop.source_stride) for loop in loops]
        calls = copy_calls(len(tiles), [*by_units, Loop(units, 1, 1)])
        operands = [
            (value, np.broadcast_to(start, len(tiles))[calls.places] + offsets)
            for (value, start), offsets in ((target, calls.target_offsets), (source, calls.source_offsets))
        ]
        cycles = CALL_CYCLES + _COPY_UNIT_CYCLES * int(np.max(calls.scalars[0])) if calls.kernel == "copy" else 0
        self.call(calls.kernel, tiles[calls.places], operands, *calls.scalars, cycles=cycles)

    def copy(self, target: Sharded, source: Sharded) -> None:
        """Between tensors of one layout."""
        self.copy_lines(
            target.layout.holders.tiles.ravel(), (target, 0), (source, 0), [Loop(target.layout.lines, 1, 1)]
        )
        if self._sizes[target.buffer] == target.shard_bytes:
            self.may_overwrite(target, [source], is_copy=True)

    def copied(self, role: str, source: Sharded) -> Sharded:
        """A tensor that the caller may change. The copy is dropped later if nothing else needs the original."""
        target = replace(self.allocate(role, source.layout, source.dtype), zero_padded=source.zero_padded)
        self.copy(target, source)
        return target

    def at_fixed_address(self, value: Sharded) -> Sharded:
        """The value itself, or a copy of it if it advances with a loop."""
        if not value.advance:
            return value
        with self.because("copy this pass's value to a fixed address"):
            return self.copied("this pass's value", value)
