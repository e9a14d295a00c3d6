"""A graph as plain data. It holds no parameter values and no source lines, so neither can cause a rebuild."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ipuflow.ir.primitive import NoOptions, Primitive, Trait
from ipuflow.ir.primitives import PRIMITIVES
from ipuflow.ir.primitives.control import ENTRY
from ipuflow.ir.printing import node_text
from ipuflow.ir.types import NOTHING, Shape, TensorType, Type

DEFAULT_ENTRY = "run"
JOINER = "+"  # between the names of operations, or of parameters, that a pass has made into one
# The phases of a training step. An operation's name begins with its phase, as "backward.matmul_2" does, unless that is
# the first. So every pass keeps it.
PHASES = FORWARD, RECOMPUTE, BACKWARD, UPDATING = ("forward", "recompute", "backward", "update")
ROOT = -1  # the region of parameters, states and entry points


@dataclass(frozen=True)
class Node:
    op: str  # the name of its primitive
    inputs: tuple[int, ...] = ()
    type: Type = NOTHING
    options: Any = field(default_factory=NoOptions)  # an instance of its primitive's class of options
    region: int = ROOT  # the node that runs it
    operation: str = ""  # the user's call that made it, such as "softmax_2". One call may make many nodes

    @property
    def primitive(self) -> Primitive:
        return PRIMITIVES[self.op]

    def has(self, traits: Trait) -> bool:
        """Whether its primitive has any of these traits."""
        return bool(PRIMITIVES[self.op].traits._value_ & traits._value_)  # ten times as fast as the flags' own &

    @property
    def shape(self) -> Shape:
        return self.type.shape if isinstance(self.type, TensorType) else ()

    @property
    def dtype(self) -> str:
        """Empty unless it gives one tensor."""
        return self.type.dtype if isinstance(self.type, TensorType) else ""

    @property
    def nbytes(self) -> int:
        return self.type.nbytes if isinstance(self.type, TensorType) else 0

    @property
    def name(self) -> str:
        """What the user has called it, if it is an input, an output, a stream or the like. Otherwise empty."""
        return getattr(self.options, "name", "")

    @property
    def phase(self) -> str:
        return phase_of(self.operation)

    @property
    def least_tiles(self) -> int:
        """How many tiles a build needs for what the user has pinned this node to."""
        return getattr(self.options, "least_tiles", 0)

    def __str__(self) -> str:
        if self.name:
            return f'{self.op} "{self.name}"'
        return operator_of(self.operation) or self.op


def operator_of(operation: str) -> str:
    """The name of an operation without its number: "layer_norm" for "layer_norm_2"."""
    return operation.partition(JOINER)[0].rpartition("_")[0]


def phase_of(operation: str) -> str:
    """One of `PHASES`: "backward" for "backward.matmul_2", and "forward" for "matmul_2"."""
    prefix, dot, _ = operation.partition(".")
    return prefix if dot and prefix in PHASES else FORWARD


def in_phase(phase: str, name: str) -> str:
    """The name of an operation or an operator, as another phase has it."""
    bare = name.removeprefix(f"{phase_of(name)}.")
    return bare if phase == FORWARD else f"{phase}.{bare}"


@dataclass(frozen=True, repr=False)
class Computation:
    """Producers come before consumers, and the nodes of a region come straight after it."""

    nodes: tuple[Node, ...]

    def text(self, brief: bool = False) -> str:
        """With `brief`, long arrays are shown only by their shapes, and so the text may not parse."""
        depths = {ROOT: -1}
        lines = []
        for index, node in enumerate(self.nodes):
            depths[index] = depths[node.region] + 1
            line = node_text(node.op, node.inputs, node.options, node.type, brief)
            if node.type != NOTHING or self.consumers[index]:
                line = f"%{index} = {line}"
            if node.operation:
                line += f"  @{node.operation}"
            lines.append("  " * depths[index] + line)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text(brief=True)

    def named(self, primitive: Primitive) -> dict[str, Node]:
        """All the inputs, parameters, states or outputs."""
        return {node.name: node for node in self.nodes if node.primitive is primitive}

    def named_in(self, entry: str, primitive: Primitive) -> dict[str, Node]:
        """The inputs or the outputs of one entry point."""
        region = self.entries.get(entry)
        return {name: node for name, node in self.named(primitive).items() if node.region == region}

    @cached_property
    def trains(self) -> bool:
        """Whether it has gradients or an optimiser."""
        return any(node.phase != FORWARD for node in self.nodes)

    @cached_property
    def entries(self) -> dict[str, int]:
        """The region of each entry point."""
        return {self.nodes[index].name: index for index in self.children[ROOT] if self.nodes[index].primitive is ENTRY}

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The nodes of each region, without those of the regions inside it."""
        children: dict[int, list[int]] = {region: [] for region in range(ROOT, len(self.nodes))}
        for index, node in enumerate(self.nodes):
            children[node.region].append(index)
        return children

    @cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for source in dict.fromkeys(node.inputs):
                consumers[source].append(index)
        return consumers
