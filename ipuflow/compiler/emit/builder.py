"""Collecting the buffers and steps of one group."""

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
from ipuflow.compiler.plan.buffers import HALF_UNIT, UNIT, WORD, Buffer, Contents, HostTensor, Sharded, unit_bytes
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


_UNLABELLED = 0  # in place of the node of a step or a buffer, until the group is joined into a plan


def require_buffer_fits(buffer: Buffer) -> None:
    if buffer.size > len(runtime.DATA):
        consumer = Consumer(buffer.size, buffer.role, buffer.node)
        raise OutOfMemoryError(OutOfMemory("on the fullest tile", buffer.size, len(runtime.DATA), (consumer,)))


class CodeTally:
    """It stops a graph that is far too long here, rather than after its code has been generated for every tile."""

    def __init__(self, tiles: int) -> None:
        self._bytes = np.zeros(tiles, dtype=np.int64)  # at least this much, on each tile
        self._available = sum(map(len, runtime.code_regions(memory.INTERLEAVED)))

    def add(self, step: ComputeStep) -> None:
        call_bytes = WORD * (1 + step.arguments.shape[1])
        self._bytes += call_bytes * np.bincount(step.tiles, minlength=len(self._bytes))
        needed = int(self._bytes.max())
        if needed > self._available:
            consumer = Consumer(needed, "calls of kernels, up to those", step.node)
            where = "or more of code memory on the fullest tile"
            raise OutOfMemoryError(OutOfMemory(where, needed, self._available, (consumer,)))


class PlanBuilder:
    """The rule for one group adds to it. It starts with a buffer of each of `sizes`, which hold the operands."""

    def __init__(
        self,
        tiles: int,
        is_roomy: bool,
        checks_overflow: bool,
        loops: int,
        sizes: Sequence[int],
        overflow_is_error: bool = True,
    ) -> None:
        self.tiles = tiles
        self.is_roomy = is_roomy  # whether memory may be wasted to save cycles
        self.checks_overflow = checks_overflow  # or else float16 saturates
        self.overflow_is_error = overflow_is_error  # or else a checked overflow gives an infinity, as in NumPy
        self.buffers = [Buffer("operand", _UNLABELLED, size) for size in sizes]
        self.sizes = list(sizes)  # of the buffers, without what kernels read past their ends
        self.steps: list[Step] = []  # of the innermost open loop
        self.apart: list[tuple[int, int]] = []
        self.kernels: dict[str, KernelSource] = {}  # the generated ones
        self.reuses: list[tuple[Step, Reuse]] = []
        # By kernel, whether it writes each of its arrays. Those that are not here may write any.
        self.writes: dict[str, Sequence[bool]] = dict.fromkeys(("copy", "copy_nest", "copy_half_nest"), (True, False))
        self.writes["fill"] = (True,)
        self._loops = loops  # that are open
        self._cause = ""
        self._code = CodeTally(tiles)
        self._tables: dict[bytes, int] = {}

    @contextmanager
    def because(self, cause: str) -> Iterator[None]:
        """Why the steps added in here exist, if they are not the node's own work. The outermost cause is shown."""
        outer = self._cause
        self._cause = outer or cause
        yield
        self._cause = outer

    @contextmanager
    def repeat(self, count: int) -> Iterator[int]:
        """The steps added in here form a loop. It gives the loop's depth."""
        outer_steps = self.steps
        self.steps = []
        self._loops += 1
        yield self._loops - 1
        self._loops -= 1
        outer_steps.append(RepeatStep(_UNLABELLED, count, tuple(self.steps)))
        self.steps = outer_steps

    # Buffers.

    def allocate(self, role: str, layout: Layout, dtype: str, count: int = 1) -> Sharded:
        """The first of `count` tensors that lie end to end."""
        value = Sharded(0, layout, dtype)
        return replace(value, buffer=self._reserve(role, count * value.shard_bytes))

    def _reserve(self, role: str, size: int) -> int:
        self.buffers.append(Buffer(role, _UNLABELLED, size))
        require_buffer_fits(self.buffers[-1])
        self.sizes.append(size)
        return len(self.buffers) - 1

    def constrain(self, value: Sharded, lines_read_past: int = 0, **needs: bool) -> None:
        """`needs` are fields of its `Buffer`."""
        buffer = self.buffers[value.buffer]
        size = max(buffer.size, self.sizes[value.buffer] + lines_read_past * value.line_bytes)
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

    def phase(self, moves: Sequence[Move]) -> None:
        self.steps.append(ExchangeStep(_UNLABELLED, tuple(moves), self._cause))

    def host_copy(self, kind: HostCopyKind, tensor: HostTensor, index: Index) -> None:
        self.steps.append(HostCopyStep(_UNLABELLED, kind, tensor, index))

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
        extents: tuple[int, ...] = (),
    ) -> None:
        """Call a kernel once for each entry of `tiles`. The keywords are fields of `ComputeStep`.

        Unless `cycles` says otherwise, it is taken to be as quick as a copy.
        """
        if not len(tiles):
            return
        columns = np.broadcast_arrays(tiles, *(np.add(offset, value.offset) for value, offset in operands), *scalars)
        copying = _COPY_UNIT_CYCLES * min(value.shard_bytes for value, _ in operands) // UNIT
        moving = [(column, *advance) for column, (value, _) in enumerate(operands) for advance in value.advance]
        step = ComputeStep(
            _UNLABELLED,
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
            extents,
        )
        self._code.add(step)
        self.steps.append(step)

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
        self.reuses.append((self.steps[-1], Reuse(target.buffer, alike, is_copy)))

    # Copies within each tile.

    def copy_lines(self, tiles: Ints, target: Operand, source: Operand, loops: Sequence[Loop]) -> None:
        """Copy a line at each point of a nest of loops. The outermost comes first, and strides count lines."""
        if not len(tiles):
            return
        unit = unit_bytes(source[0].dtype)
        units = source[0].line_bytes // unit
        by_units = [Loop(loop.counts, units * loop.target_stride, units * loop.source_stride) for loop in loops]
        calls = copy_calls(len(tiles), [*by_units, Loop(units, 1, 1)], unit)
        operands = [
            (value, np.broadcast_to(start, len(tiles))[calls.places] + offsets)
            for (value, start), offsets in ((target, calls.target_offsets), (source, calls.source_offsets))
        ]
        cycles = 0
        if calls.kernel == "copy":
            cycles = CALL_CYCLES + _COPY_UNIT_CYCLES * HALF_UNIT * int(np.max(calls.scalars[0])) // UNIT
        self.call(calls.kernel, tiles[calls.places], operands, *calls.scalars, cycles=cycles)

    def copy(self, target: Sharded, source: Sharded) -> None:
        """Between tensors of one layout."""
        self.copy_lines(
            target.layout.holders.tiles.ravel(), (target, 0), (source, 0), [Loop(target.layout.lines, 1, 1)]
        )
        if self.sizes[target.buffer] == target.shard_bytes:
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
