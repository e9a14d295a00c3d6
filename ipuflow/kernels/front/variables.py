"""What a variable holds where paths meet: after a branch, and at the top of a loop."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.memory import Array
from ipuflow.kernels.front.values import Value, cast, common_type, type_of
from ipuflow.kernels.ir import Block, Builder, Loop, Node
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
    if isinstance(thing, Value | int | float):
        name = repr(type_of(thing))
        return f"{'an' if name[0] == 'i' or name[1] in '13' else 'a'} {name}"
    if isinstance(thing, Array):
        return f"an array of {thing.element}"
    return (
        f"the type {thing}"
        if isinstance(thing, Type)
        else "None"
        if thing is None
        else f"a {type(thing).__name__.lower()}"
    )


def common_shape(things: Sequence[object]) -> "Shape | None":
    first = things[0]
    if len(numbers := [each for each in things if isinstance(each, Value | int | float)]) == len(things):
        try:
            return common_type(*numbers)
        except MistakeError:
            return None
    if isinstance(first, Array):
        arrays = [each for each in things if isinstance(each, Array) and each.element == first.element]
        bits = 0
        for each in arrays:
            bits |= each.arrays
        zeros = min(3, *(each.address.zeros for each in arrays))
        is_offset = any(array.is_offset for array in arrays)
        return _ArrayShape(first.element, bits, zeros, is_offset) if len(arrays) == len(things) else None
    if isinstance(first, tuple):
        tuples = [each for each in things if isinstance(each, tuple) and len(each) == len(first)]
        shapes = tuple(shape for items in zip(*tuples, strict=True) if (shape := common_shape(items)) is not None)
        return shapes if len(tuples) == len(things) and len(shapes) == len(first) else None
    return _Same(first) if all(each == first for each in things) else None


def nodes_as(b: Builder, thing: object, shape: Shape) -> list[Node]:
    if isinstance(thing, Array):
        return [thing.address]
    if isinstance(shape, Type) and isinstance(thing, Value | int | float):
        return list(cast(b, thing, shape).parts)
    if isinstance(shape, tuple) and isinstance(thing, tuple):
        return [node for item, part in zip(thing, shape, strict=True) for node in nodes_as(b, item, part)]
    return []


def from_nodes(nodes: Iterator[Node], shape: Shape) -> object:
    if isinstance(shape, tuple):
        return tuple(from_nodes(nodes, part) for part in shape)
    if isinstance(shape, _Same):
        return shape.thing
    first = next(nodes)
    if isinstance(shape, _ArrayShape):
        first.zeros = max(first.zeros, shape.zeros)
        return Array(shape.element, first, shape.arrays, shape.is_offset)
    return Value(shape, (first, *(next(nodes) for _ in range(1, shape.size // (4 * first.width)))))


class Carried:
    """A variable that a loop assigns. It costs registers only if a pass reads what came before."""

    def __init__(self, b: Builder, loop: Loop, initial: object, shape: "Shape | None") -> None:
        self.b, self.loop, self.initial, self.shape = b, loop, initial, shape
        self.phis: list[Node] = []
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


def mismatch(name: str, things: Sequence[object]) -> Undefined:
    kinds = " or ".join(dict.fromkeys(map(describe, things)))
    subject = f'"{name}"' if name else "the result"
    return Undefined(f"{subject} may be {kinds} here, and needs one type on every path")


@dataclass
class Join:
    """The paths that lead to one place, each with its variables."""

    edges: list[tuple[Block, Names]] = field(default_factory=list)

    def live_edges(self) -> list[tuple[Block, Names]]:
        return [edge for edge in self.edges if not edge[0].is_dropped]

    def arrive(self, b: Builder, loops: tuple[Loop, ...]) -> Names | None:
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


def _merge(b: Builder, name: str, blocks: list[Block], things: list[object]) -> object:
    if all(each is things[0] for each in things):
        return things[0]
    if any(each is _UNSET for each in things):
        return Undefined(f'"{name}" is not set on every path to here; give it a value first')
    things = [resolved(each) for each in things]
    if undefined := [each for each in things if isinstance(each, Undefined)]:
        return undefined[0]
    if isinstance(things[0], int | float) and all(repr(each) == repr(things[0]) for each in things):
        return things[0]
    if (shape := common_shape(things)) is None:
        return mismatch(name, things)
    columns = []
    for block, thing in zip(blocks, things, strict=True):
        with b.at(block):
            columns.append(nodes_as(b, thing, shape))
    return from_nodes((_phi(b, row) for row in zip(*columns, strict=True)), shape)


def _phi(b: Builder, sources: tuple[Node, ...]) -> Node:
    if all(each is sources[0] for each in sources):
        return sources[0]
    low, high = min(each.low for each in sources), max(each.high for each in sources)
    return integers.bounded(b.phi(b.block, sources, sources[0]), low, high, min(each.zeros for each in sources))
