"""A fragment of elementwise nodes as an expression of the kernel language, at one point of a walk over a shard."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.kernelgen import fusion
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.kernelgen.kernel_writer import KernelWriter, Level, scalar_type, vector_type
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.creation import CONSTANT, IOTA
from ipuflow.ir.primitives.elementwise import BROADCAST_TO, CAST
from ipuflow.target.layout import LINE, Layout


def literal(value: Any, dtype: str) -> str:
    if dtype == "bool":
        return f"(int32({int(value)}) != 0)"
    if math.isfinite(value):
        return f"{dtype}({value!r})"
    return f"{dtype}(bitcast(uint32({np.float32(value).view(np.uint32):#x}), float32))"


class Walk:
    """The loops that visit every vector of a shard: one for each axis, and one along a line."""

    def __init__(self, kernel: KernelWriter, layout: Layout, lanes: int) -> None:
        self.kernel, self.layout, self.lanes = kernel, layout, lanes
        self._strides: dict[str, list[int]] = {}

    def array(self, name: str, value: Sharded, access: str = "In") -> None:
        """A tensor is repeated along its axes of size 1. Along the minor one, that means loading scalars."""
        layout = value.layout
        is_scalar = access == "In" and layout.shape[layout.minor] < self.layout.shape[layout.minor]
        per_line = LINE if is_scalar else LINE // self.lanes
        element = scalar_type(value.dtype) if is_scalar else vector_type(value.dtype, self.lanes)
        self.kernel.array(name, value, element, access)
        strides = [
            int(stride) * per_line * (block > 1) for stride, block in zip(layout.strides, layout.block, strict=True)
        ]
        self._strides[name] = [*strides, int(not is_scalar)]

    def coordinate(self, axis: int, at: Mapping[str, str]) -> str:
        """Of each lane, along an axis that has been counted."""
        lanes = f" + {vector_type('int32', self.lanes)}{tuple(range(self.lanes))}" * (axis == self.layout.order[0])
        return f"({self.kernel.scalar(self.layout.spans(axis)[0])} + {at[f'axis{axis}']}{lanes})"

    def count(self, axis: int) -> None:
        strides = [0] * (len(self.layout.shape) + 1)
        strides[axis], strides[-1] = (LINE, self.lanes) if axis == self.layout.order[0] else (1, 0)
        self._strides[f"axis{axis}"] = strides

    def level(self, axis: int) -> Level:
        return Level(self.layout.block[axis], {name: each[axis] for name, each in self._strides.items()})

    def along_a_line(self) -> Level:
        vectors = ceil_div(min(LINE, self.layout.shape[self.layout.minor]), self.lanes)
        return Level(vectors, {name: each[-1] for name, each in self._strides.items()})

    def levels(self) -> list[Level]:
        return [*map(self.level, self.layout.order), self.along_a_line()]


class Expression:
    """`operands` holds the fragment's operands, each as the walk's layout needs it."""

    def __init__(self, walk: Walk, fragment: Fragment, operands: Sequence[Sharded]) -> None:
        self._walk = walk
        self._leaves = [f"x{number}" for number in range(len(operands))]
        self.members = fragment.members
        for name, value in zip(self._leaves, operands, strict=True):
            walk.array(name, value)
        rank = len(walk.layout.shape)
        self._axes = sorted({rank + node.options.axis for node in self.members if _counts(node)})
        for axis in self._axes:
            walk.count(axis)

        names = [  # by the fragment's numbers
            f"({name} != 0)" if value.dtype == "bool" else name
            for name, value in zip(self._leaves, operands, strict=True)
        ]
        lines = [f"def element({', '.join([*self._leaves, *(f'axis{axis}' for axis in self._axes)])}):"]
        for node in self.members:
            names.append(f"v{len(lines)}")
            lines.append(f"    {names[-1]} = {self._value(node, fragment, [names[number] for number in node.inputs])}")
        walk.kernel.helpers.append("\n".join([*lines, f"    return {names[-1]}"]))

    def _value(self, node: Node, fragment: Fragment, arguments: list[str]) -> str:
        if node.primitive is CONSTANT:
            return literal(node.options.value, node.dtype)
        if node.primitive is IOTA:
            return f"axis{len(self._walk.layout.shape) + node.options.axis}" if _counts(node) else "int32(0)"
        if node.has(Trait.RANDOM):
            return f"{node.op}({vector_type(node.dtype, self._walk.lanes)})"
        dtype = fragment.dtype(node.inputs[-1])
        assert node.primitive.formula is not None
        heading = f"def {node.op}_{dtype}({', '.join('abc'[: len(arguments)])}):"
        self._walk.kernel.helpers.append("\n    ".join([heading, *node.primitive.formula.body(dtype)]))
        call = f"{node.op}_{dtype}({', '.join(arguments)})"
        return f"{node.dtype}({call})" if node.dtype != "bool" else f"{call} != 0" if node.primitive is CAST else call

    def at(self, indices: Mapping[str, str]) -> str:
        loads = (f"{name}[{indices[name]}]" for name in self._leaves)
        return f"element({', '.join([*loads, *(self._walk.coordinate(axis, indices) for axis in self._axes)])})"

    @property
    def name(self) -> str:
        """For the kernel, as profiles show it."""
        working = [node.op for node in self.members if node.primitive not in (CONSTANT, CAST, BROADCAST_TO)]
        return "_".join(list(dict.fromkeys(working or [node.op for node in self.members[-1:]]))[-3:])

    @property
    def cycles(self) -> int:
        """For a whole shard. Loads and stores run beside the arithmetic."""
        work = max(len(self._leaves) + 1, sum(map(fusion.cycles, self.members)))
        return work * self._walk.layout.lines * self._walk.along_a_line().passes

    @property
    def flops(self) -> int:
        operations = sum(
            node.has(Trait.ELEMENTWISE) and node.primitive not in (CAST, BROADCAST_TO) for node in self.members
        )
        return operations * math.prod(self._walk.layout.shape)


def _counts(node: Node) -> bool:
    return node.primitive is IOTA and node.options.size > 1
