"""What a variable holds where paths meet: after a branch, and at the top of a loop."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.values import LaneValue, cast, common_type, type_of
from ipuflow.kernels.ir import BasicBlock, SsaBuilder, SsaLoop, SsaNode
from ipuflow.kernels.types import Type

Names: TypeAlias = dict[str, object]


@dataclass(frozen=True)
class Undefined:
    reason: str
    # A loop that was widened or shared out. It must be compiled plainly if the variable turns out to be needed.
    lost_in: ast.For | None = None


@dataclass(frozen=True)
class _ArrayShape:
    element: Type
    arrays: int
    zeros: int
    is_offset: bool


@dataclass(frozen=True)
class _Same:
    thing: object


# What several things have in common, so that registers can stand for any of them.
Shape: TypeAlias = "Type | _ArrayShape | _Same | tuple[Shape, ...]"


def describe(thing: object) -> str:
    if isinstance(thing, LaneValue | int | float):
        name = repr(type_of(thing))
        return f"{'an' if name[0] == 'i' or name[1] in '13' else 'a'} {name}"
    if isinstance(thing, ArrayValue):
        return f"an array of {thing.element}"
    if isinstance(thing, Type):
        return f"the type {thing}"
    return "None" if thing is None else f"a {type(thing).__name__.lower()}"


def common_shape(things: Sequence[object]) -> "Shape | None":
    first = things[0]
    if len(numbers := [thing for thing in things if isinstance(thing, LaneValue | int | float)]) == len(things):
        try:
            return common_type(*numbers)
        except MistakeError:
            return None
    if isinstance(first, ArrayValue):
        arrays = [thing for thing in things if isinstance(thing, ArrayValue) and thing.element == first.element]
        bits = 0
        for member in arrays:
            bits |= member.arrays
        zeros = min(3, *(array.address.zeros for array in arrays))
        is_offset = any(array.is_offset for array in arrays)
        return _ArrayShape(first.element, bits, zeros, is_offset) if len(arrays) == len(things) else None
    if isinstance(first, tuple):
        tuples = [thing for thing in things if isinstance(thing, tuple) and len(thing) == len(first)]
        shapes = tuple(shape for items in zip(*tuples, strict=True) if (shape := common_shape(items)) is not None)
        return shapes if len(tuples) == len(things) and len(shapes) == len(first) else None
    return _Same(first) if all(thing == first for thing in things) else None


def nodes_as(b: SsaBuilder, thing: object, shape: Shape) -> list[SsaNode]:
    if isinstance(thing, ArrayValue):
        return [thing.address]
    if isinstance(shape, Type) and isinstance(thing, LaneValue | int | float):
        return list(cast(b, thing, shape).parts)
    if isinstance(shape, tuple) and isinstance(thing, tuple):
        return [node for item, part in zip(thing, shape, strict=True) for node in nodes_as(b, item, part)]
    return []


def from_nodes(nodes: Iterator[SsaNode], shape: Shape) -> object:
    if isinstance(shape, tuple):
        return tuple(from_nodes(nodes, part) for part in shape)
    if isinstance(shape, _Same):
        return shape.thing
    first = next(nodes)
    if isinstance(shape, _ArrayShape):
        first.zeros = max(first.zeros, shape.zeros)
        return ArrayValue(shape.element, first, shape.arrays, shape.is_offset)
    return LaneValue(shape, (first, *(next(nodes) for _ in range(1, shape.size // (4 * first.width)))))


class Carried:
    """A variable that a loop assigns. It costs registers only if a pass reads what came before."""

    def __init__(self, b: SsaBuilder, loop: SsaLoop, initial: object, shape: "Shape | None") -> None:
        self.b = b
        self.loop = loop
        self.initial = initial
        self.shape = shape
        self.phis: list[SsaNode] = []
        self.is_read = False
        self._value: object = None

    def value(self) -> object:
        if not self.is_read:
            self._value = initial = resolved(self.initial)
            self.shape = self.shape or common_shape([initial])
            self.is_read = True
            if self.shape is not None and not isinstance(initial, Undefined):
                with self.b.at(self.loop.preheader):
                    starts = nodes_as(self.b, initial, self.shape)
                self.phis = [self.b.phi(self.loop.header, [start], start) for start in starts]
                self._value = from_nodes(iter(self.phis), self.shape)
        return self._value


def resolved(thing: object) -> object:
    return thing.value() if isinstance(thing, Carried) else thing


def not_always_set(name: str) -> Undefined:
    return Undefined(f'"{name}" is not set on every path to here; give it a value first')


def mismatch(name: str, things: Sequence[object]) -> Undefined:
    kinds = " or ".join(dict.fromkeys(map(describe, things)))
    subject = f'"{name}"' if name else "the result"
    return Undefined(f"{subject} may be {kinds} here, and needs one type on every path")


@dataclass
class Join:
    """The paths that lead to one place, each with its variables."""

    edges: list[tuple[BasicBlock, Names]] = field(default_factory=list)

    def live_edges(self) -> list[tuple[BasicBlock, Names]]:
        return [edge for edge in self.edges if not edge[0].is_dropped]

    def arrive(self, b: SsaBuilder, loops: tuple[SsaLoop, ...]) -> Names | None:
        """Go on from that place, with the variables there, or None if nothing reaches it."""
        edges = self.live_edges()
        if not edges:
            return None
        if len(edges) == 1 and edges[0][0] is b.blocks[-1] and edges[0][0].loops == loops:
            b.block = edges[0][0]
            return edges[0][1]
        blocks = [block for block, _ in edges]
        b.open(blocks, loops)
        every = {name: None for _, names in edges for name in names}
        return {name: _merge(b, name, blocks, [names.get(name, _UNSET) for _, names in edges]) for name in every}


_UNSET = object()


def _merge(b: SsaBuilder, name: str, blocks: list[BasicBlock], things: list[object]) -> object:
    if all(thing is things[0] for thing in things):
        return things[0]
    if any(thing is _UNSET for thing in things):
        return not_always_set(name)
    things = [resolved(thing) for thing in things]
    if undefined := [thing for thing in things if isinstance(thing, Undefined)]:
        return undefined[0]
    if isinstance(things[0], int | float) and all(repr(thing) == repr(things[0]) for thing in things):
        return things[0]
    if (shape := common_shape(things)) is None:
        return mismatch(name, things)
    columns = []
    for block, thing in zip(blocks, things, strict=True):
        with b.at(block):
            columns.append(nodes_as(b, thing, shape))
    return from_nodes((_phi(b, row) for row in zip(*columns, strict=True)), shape)


def _phi(b: SsaBuilder, sources: tuple[SsaNode, ...]) -> SsaNode:
    if all(source is sources[0] for source in sources):
        return sources[0]
    low, high = min(source.low for source in sources), max(source.high for source in sources)
    return integers.bounded(b.phi(b.block, sources, sources[0]), low, high, min(source.zeros for source in sources))
