"""What has been decided for a graph: its work in groups, and the layout of every tensor between them.

It is plain data, with no buffers, kernels or transfers. Lowering needs nothing else, not even the graph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ipuflow.compiler.plan.buffers import Advance, HostArray, line_bytes
from ipuflow.ir.types import Shape
from ipuflow.target.layout import Layout


@dataclass(frozen=True)
class PlacedTensor:
    """A tensor with a layout. Those with the same `storage` are names for the same memory, or for parts of it."""

    storage: int
    layout: Layout
    dtype: str
    offset: int = 0  # in bytes
    advance: Advance = ()

    @property
    def shard_bytes(self) -> int:
        return self.layout.lines * line_bytes(self.dtype)


@dataclass(frozen=True)
class Declaration:
    """Storage that is not the result of a group: the host fills it, or groups write into it."""

    node: int
    role: str
    first: PlacedTensor
    count: int = 1  # of such tensors, end to end
    is_sent: bool = False  # whether only the host writes it, so that its padding is zeros
    persists: bool = False  # whether it keeps what a call has written for the next call


@dataclass(frozen=True)
class Rearrangement:
    """The work of bringing each operand to a layout. What crosses the fabric shares one phase."""

    layouts: tuple[Layout, ...]

    def __str__(self) -> str:
        return "rearrangement"


@dataclass(frozen=True)
class Group:
    """One piece of work. Its steps follow from `work` and its operands' layouts; the other fields only label them."""

    work: object  # a record of decide/work.py, or a product's schedule. It holds no node's number
    operands: tuple[PlacedTensor, ...]
    results: tuple[PlacedTensor, ...]
    node: int
    cause: str = ""  # why it exists, if it is not the node's own work
    note: str = ""  # why it was decided so


@dataclass(frozen=True)
class RepeatRegion:
    node: int
    count: int
    body: tuple["Item", ...]


@dataclass(frozen=True)
class WhileRegion:
    node: int
    condition: tuple["Item", ...]
    predicate: PlacedTensor
    body: tuple["Item", ...]


@dataclass(frozen=True)
class IfRegion:
    node: int
    predicate: PlacedTensor
    when: bool
    body: tuple["Item", ...]


Item: TypeAlias = Group | RepeatRegion | WhileRegion | IfRegion


@dataclass(frozen=True)
class HostValue:
    """An input, a parameter or an output."""

    name: str
    shape: Shape  # on the host
    value: PlacedTensor
    rows: int = 1  # if more, `value` is the first of its rows, and they lie end to end


@dataclass(frozen=True)
class EntryRegion:
    name: str
    inputs: tuple[HostValue, ...]
    body: tuple[Item, ...]
    outputs: tuple[HostValue, ...]
    has_optimizer: bool = False  # which skips a step that overflows, and so needs infinities in place of errors


@dataclass(frozen=True)
class Decisions:
    tiles: int
    is_roomy: bool  # whether memory may be wasted to save cycles
    declarations: tuple[Declaration, ...]
    parameters: tuple[HostValue, ...]
    entries: tuple[EntryRegion, ...]
    host_buffers: tuple[HostArray, ...]
    tile_level: frozenset[int]  # the nodes around which independent exchanges are to share phases

    def __repr__(self) -> str:
        return "\n".join(_decision_lines(self))


def _decision_lines(decisions: Decisions) -> Iterator[str]:
    yield f"decisions for {decisions.tiles} tiles"
    for declared in decisions.declarations:
        count = f"{declared.count} x " if declared.count > 1 else ""
        yield f"  {_name(declared.first)}: {count}{_type(declared.first)}; {declared.role} of node {declared.node}"
    yield from _host_lines("parameter", decisions.parameters)
    for entry in decisions.entries:
        yield f'entry "{entry.name}"'
        yield from _host_lines("input", entry.inputs)
        yield from _item_lines(entry.body, "  ")
        yield from _host_lines("output", entry.outputs)


def _host_lines(kind: str, values: Sequence[HostValue]) -> list[str]:
    return [f'  {kind} "{value.name}" in {_name(value.value)}' for value in values]


def _item_lines(items: Sequence[Item], indent: str) -> Iterator[str]:
    inner = indent + "  "
    for item in items:
        match item:
            case Group():
                cause = f" ({item.cause})" if item.cause else ""
                yield f"{indent}{item.work} [{', '.join(map(_name, item.operands))}], for node {item.node}{cause}"
                yield from (f"{inner}-> {_name(result)}: {_type(result)}" for result in item.results)
            case RepeatRegion():
                yield f"{indent}repeat {item.count:,} times"
                yield from _item_lines(item.body, inner)
            case WhileRegion():
                yield f"{indent}while"
                yield from _item_lines(item.condition, inner)
                yield f"{indent}do, if {_name(item.predicate)}"
                yield from _item_lines(item.body, inner)
            case IfRegion():
                yield f"{indent}{'if' if item.when else 'unless'} {_name(item.predicate)}"
                yield from _item_lines(item.body, inner)


def _name(value: PlacedTensor) -> str:
    offset = f"+{value.offset}" if value.offset else ""
    return f"t{value.storage}{offset}" + "".join(f"{stride:+}*i{depth}" for depth, stride in value.advance)


def _type(value: PlacedTensor) -> str:
    return f"{value.dtype} {value.layout}"
