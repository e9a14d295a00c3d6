"""A graph as plain data. It holds no parameter values and no source lines, so neither can cause a rebuild."""

import math
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]

# The output through which a program returns its cycle stamps.
STAMPS = "profile.cycles"


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[int, ...]
    shape: Shape
    dtype: str
    options: dict[str, str | float | bool] = field(default_factory=dict)

    @property
    def from_host(self) -> bool:
        return self.op in ("input", "parameter")

    @property
    def name(self) -> str:
        """Of an input or a parameter."""
        return str(self.options["name"])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f'{self.op} "{self.name}"' if self.from_host else self.op


@dataclass(frozen=True)
class Computation:
    nodes: tuple[Node, ...]  # producers come before consumers
    outputs: dict[str, int]

    def named(self, op: str) -> dict[str, Node]:
        """The inputs, or the parameters."""
        return {node.name: node for node in self.nodes if node.op == op}


def drop_unused(computation: Computation) -> tuple[Computation, list[int]]:
    """Keep what the outputs need, and all that the host supplies. Also returns the old number of each node."""
    needed = set(computation.outputs.values())
    for index, node in reversed(list(enumerate(computation.nodes))):
        if index in needed or node.from_host:
            needed |= {index, *node.inputs}
    kept = sorted(needed)
    number = {old: new for new, old in enumerate(kept)}
    nodes = (computation.nodes[old] for old in kept)
    renumbered = tuple(replace(node, inputs=tuple(number[each] for each in node.inputs)) for node in nodes)
    return Computation(renumbered, {name: number[old] for name, old in computation.outputs.items()}), kept
