"""A fragment of elementwise nodes as an expression of the kernel language, at one point of a walk over a shard."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, scalar_type, vector_type
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT, IOTA
from ipuflow.ir.primitives.elementwise import BROADCAST_TO, CAST
from ipuflow.target.dtypes import FLOAT8S, widened_dtype
from ipuflow.target.layout import LINE, Layout


def literal(value: Any, dtype: str) -> str:
    if dtype == "bool":
        return f"(int32({int(value)}) != 0)"
    return f"{widened_dtype(dtype)}({value!r})"  # inf and nan are names of the kernel language


class Walk:
    """The loops that visit every vector of a shard: one for each axis, and one along a line.

    Each pass takes as many `vectors` as make one store of the result, which for one-byte elements is several.
    """

    def __init__(self, kernel: KernelWriter, layout: Layout, lanes: int, vectors: int = 1) -> None:
        self.kernel = kernel
        self.layout = layout
        self.lanes = lanes
        self.vectors = vectors
        self._strides: dict[str, list[int]] = {}

    def array(self, name: str, value: Sharded, access: str = "In") -> None:
        """A tensor is repeated along its axes of size 1. Along the minor one, that means loading scalars."""
        layout = value.layout
        is_scalar = access == "In" and layout.shape[layout.minor] < self.layout.shape[layout.minor]
        per_line = LINE if is_scalar else LINE // self.lanes
        element = scalar_type(value.dtype) if is_scalar else vector_type(value.dtype, self.lanes)
        self.kernel.array(name, value, element, access)
        self._strides[name] = [*_strides(layout, per_line), 0 if is_scalar else 1]

    def result(self, value: Sharded) -> None:
        """The array "out", of which each pass stores one element."""
        lanes = self.lanes * self.vectors
        self.kernel.array("out", value, vector_type(value.dtype, lanes), "Out")
        self._strides["out"] = [*_strides(value.layout, LINE // lanes), 1]

    def in_a_pass(self, at: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """The indices of each vector of the pass at `at`."""
        for vector in range(self.vectors):
            steps = {name: vector * strides[-1] for name, strides in self._strides.items()}
            yield {name: f"{at[name]} + {step}" if step else at[name] for name, step in steps.items()}

    def coordinate(self, axis: int, at: Mapping[str, str]) -> str:
        """Of each lane, along an axis that has been counted."""
        starts, _ = self.layout.spans(axis)
        terms = [self.kernel.scalar(starts), at[f"axis{axis}"]]
        if axis == self.layout.order[0]:
            terms.append(f"{vector_type('int32', self.lanes)}{tuple(range(self.lanes))}")
        return f"({' + '.join(terms)})"

    def count(self, axis: int) -> None:
        strides = [0] * (len(self.layout.shape) + 1)
        strides[axis], strides[-1] = (LINE, self.lanes) if axis == self.layout.order[0] else (1, 0)
        self._strides[f"axis{axis}"] = strides

    def count_places(self) -> None:
        """Keep an index "place", which counts elements from the start of the shard, padding included."""
        self._strides["place"] = [*_strides(self.layout, LINE), self.lanes]

    def level(self, axis: int) -> Level:
        """It stops where the tile's box does. Padding may hold anything, and could raise a flag that costs a rerun."""
        layout = self.layout
        sizes = np.repeat(layout.cuts[axis].sizes[layout.holders.cells[axis]], layout.copies)
        strides = {name: strides[axis] for name, strides in self._strides.items()}
        is_full = (sizes == layout.block[axis]).all()
        return Level(layout.block[axis], strides, "" if is_full else self.kernel.scalar(sizes))

    def along_a_line(self) -> Level:
        passes = ceil_div(min(LINE, self.layout.shape[self.layout.minor]), self.lanes * self.vectors)
        steps = {name: strides[-1] * (1 if name == "out" else self.vectors) for name, strides in self._strides.items()}
        return Level(passes, steps)

    @property
    def vectors_in_shard(self) -> int:
        return self.layout.lines * self.along_a_line().passes * self.vectors

    def levels(self) -> list[Level]:
        return [*map(self.level, self.layout.order), self.along_a_line()]


def _strides(layout: Layout, per_line: int) -> list[int]:
    """By axis. One of a single entry has none, so that it can be broadcast."""
    pairs = zip(layout.strides.tolist(), layout.block, strict=True)
    return [stride * per_line if block > 1 else 0 for stride, block in pairs]


class Expression:
    """A helper of the kernel that computes one vector of a fragment, and the call of it.

    `operands` holds the fragment's operands, each as the walk's layout needs it.
    """

    function = "element"
    assumes_no_nan = False

    def __init__(self, walk: Walk, fragment: Fragment, operands: Sequence[Sharded]) -> None:
        self.walk = walk
        self.fragment = fragment
        self._arrays = [f"x{number}" for number in range(len(operands))]
        for name, value in zip(self._arrays, operands, strict=True):
            walk.array(name, value)
        rank = len(walk.layout.shape)
        self._axes = sorted({rank + node.options.axis for node in fragment.members if _counts(node)})
        for axis in self._axes:
            walk.count(axis)
        heading = f"def {self.function}({', '.join(self.parameters())}):"
        walk.kernel.helpers.append("\n    ".join([heading, *self.body()]))

    def held_as(self, dtype: str) -> str:
        """The dtype of the variable that holds a value."""
        return dtype

    def parameters(self) -> list[str]:
        return [*self._arrays, *(f"axis{axis}" for axis in self._axes)]

    def arguments(self, indices: Mapping[str, str]) -> list[str]:
        loads = [f"{name}[{indices[name]}]" for name in self._arrays]
        return loads + [self.walk.coordinate(axis, indices) for axis in self._axes]

    def body(self) -> Iterator[str]:
        statements = list(self.statements())
        yield from statements
        yield f"return v{len(statements) - 1}"

    def statements(self) -> Iterator[str]:
        """One for each of the fragment's values, which names it v0, v1 and so on."""
        for number, operand in enumerate(self.fragment.operands):
            loaded = self._arrays[number]
            yield f"v{number} = {loaded if operand.dtype in FLOAT8S else self._converted(loaded, operand.dtype)}"
        for number, node in enumerate(self.fragment.members, len(self._arrays)):
            yield f"v{number} = {self._value(node)}"

    def _converted(self, value: str, dtype: str) -> str:
        return f"{value} != 0" if dtype == "bool" else f"{self.held_as(dtype)}({value})"

    def _value(self, node: Node) -> str:
        if node.primitive is CONSTANT:
            return literal(node.options.value, self.held_as(node.dtype))
        if node.primitive is IOTA:
            return f"axis{len(self.walk.layout.shape) + node.options.axis}" if _counts(node) else "int32(0)"
        if node.has(Trait.RANDOM):
            return self._converted(f"{node.op}({vector_type(node.dtype, self.walk.lanes)})", node.dtype)
        call = formula_call(self.walk.kernel, node, self.fragment.dtype(node.inputs[-1]), self.assumes_no_nan)
        is_truth_already = node.dtype == "bool" and node.primitive is not CAST
        return call if is_truth_already else self._converted(call, node.dtype)

    def at(self, indices: Mapping[str, str]) -> str:
        return f"{self.function}({', '.join(self.arguments(indices))})"

    @property
    def name(self) -> str:
        """For the kernel, as profiles show it."""
        members = self.fragment.members
        working = [node.op for node in members if node.primitive not in (CONSTANT, CAST, BROADCAST_TO)]
        return "_".join(list(dict.fromkeys(working or [node.op for node in members[-1:]]))[-3:])

    @property
    def cycles(self) -> int:
        """For a whole shard. Loads and stores run beside the arithmetic."""
        work = max(len(self._arrays) + 1, sum(map(fusion.cycles, self.fragment.members)))
        return work * self.walk.vectors_in_shard

    @property
    def flops(self) -> int:
        members = self.fragment.members
        operations = sum(node.has(Trait.ELEMENTWISE) and node.primitive not in (CAST, BROADCAST_TO) for node in members)
        return operations * math.prod(self.walk.layout.shape)


def formula_call(kernel: KernelWriter, node: Node, dtype: str, assumes_no_nan: bool = False) -> str:
    """A call of a helper that computes a node's formula in `dtype`. Value n of its fragment is the variable vn."""
    assert node.primitive.formula is not None
    name = f"quick_{node.op}_{dtype}" if assumes_no_nan and node.primitive.formula.without_nan else f"{node.op}_{dtype}"
    heading = f"def {name}({', '.join('abc'[: len(node.inputs)])}):"
    kernel.helpers.append("\n    ".join([heading, *node.primitive.formula.body(dtype, assumes_no_nan)]))
    return f"{name}({', '.join(f'v{number}' for number in node.inputs)})"


def _counts(node: Node) -> bool:
    return node.primitive is IOTA and node.options.size > 1
