"""A graph as plain data. It holds no parameter values and no source lines, so neither can cause a rebuild.

Nodes lie in one list. Some are *regions*, and each node's `scope` names the region that runs it:

    entry                  a named entry point. The default one is TOP, which has no node
    repeat                 runs its nodes `count` times; an `iterated` node in it is its i-th input in pass i
    while                  runs its nodes again and again, and leaves at its `test` node when that is false
    if (predicate)         runs its nodes if the predicate equals `when`

Values leave a region only through a `variable` or a `state`. `assign (variable, value)` takes effect when its
region's nodes have all run, and `read (variable)` gives the value that it has by then.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from ipuflow.target.dtypes import stored_size

Shape: TypeAlias = tuple[int, ...]

DEFAULT_ENTRY = "run"
TOP, EVERYWHERE = -1, -2  # the scopes of the default entry, and of parameters and states
REGIONS = ("entry", "repeat", "while", "if")


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[int, ...]
    shape: Shape = ()
    dtype: str = ""  # empty if it has no value
    options: dict[str, Any] = field(default_factory=dict)
    scope: int = TOP
    operation: str = ""  # the user's call that made it, such as "softmax_2". One call may make many nodes
    has_effect: bool = False  # whether it must run even if nothing reads it

    @property
    def from_host(self) -> bool:
        return self.op in ("input", "parameter")

    @property
    def name(self) -> str:
        """Of an input, a parameter, a state, an output or an entry."""
        return str(self.options["name"])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * stored_size(self.dtype) if self.dtype else 0

    def __str__(self) -> str:
        return f'{self.op} "{self.name}"' if "name" in self.options else self.operation.rpartition("_")[0] or self.op


@dataclass(frozen=True)
class Computation:
    nodes: tuple[Node, ...]  # producers come before consumers

    def named(self, op: str) -> dict[str, Node]:
        """All the inputs, parameters, states or outputs."""
        return {node.name: node for node in self.nodes if node.op == op}

    def named_in(self, entry: str, op: str) -> dict[str, Node]:
        """The inputs or the outputs of one entry."""
        return {name: node for name, node in self.named(op).items() if node.scope == self.entries.get(entry)}

    @cached_property
    def entries(self) -> dict[str, int]:
        """The scope of each entry point."""
        named = {node.name: index for index, node in enumerate(self.nodes) if node.op == "entry"}
        return named if named and not self.children[TOP] else {DEFAULT_ENTRY: TOP} | named

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """By scope."""
        children: dict[int, list[int]] = {scope: [] for scope in range(EVERYWHERE, len(self.nodes))}
        for index, node in enumerate(self.nodes):
            children[node.scope].append(index)
        return children

    @cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for each in dict.fromkeys(node.inputs):
                consumers[each].append(index)
        return consumers


def drop_unused(nodes: list[Node]) -> tuple[Computation, list[int]]:
    """Keep what the effects need, and all that the host supplies. Also returns the old number of each node."""
    implied = defaultdict(list)
    for index, node in enumerate(nodes):
        if node.op in ("assign", "test"):
            implied[node.inputs[0] if node.op == "assign" else node.scope].append(index)
    needed: set[int] = set()
    waiting = [index for index, node in enumerate(nodes) if node.has_effect or node.from_host]
    while waiting:
        if (index := waiting.pop()) >= 0 and index not in needed:
            needed.add(index)
            waiting += [*nodes[index].inputs, nodes[index].scope, *implied[index]]

    kept = sorted(needed)
    number = {TOP: TOP, EVERYWHERE: EVERYWHERE} | {old: new for new, old in enumerate(kept)}
    operations = _numbered([nodes[old].operation for old in kept])
    renumbered = tuple(
        replace(
            node,
            inputs=tuple(number[each] for each in node.inputs),
            scope=number[node.scope],
            operation=operations[node.operation],
        )
        for node in (nodes[old] for old in kept)
    )
    return Computation(renumbered), kept


def _numbered(operations: list[str]) -> dict[str, str]:
    """Count each operator's calls from 0, so that a name survives edits to other parts of a graph."""
    counts: Counter[str] = Counter()
    names = {}
    for operation in dict.fromkeys(operations):
        name = operation.rpartition("_")[0]
        names[operation] = f"{name}_{counts[name]}"
        counts[name] += 1
    return names
