"""A rule is a function of a site, then a node's inputs in order, then its attributes by name.

An input is a tensor, or None if it is left out or empty. Its result is reshaped to the shape that ONNX infers.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.model import Operation, UnsupportedError
from ipuflow.ir.types import Shape

MAX_POSITIONS = 1 << 24

Either: TypeAlias = Tensor | AnyArray
Numbers: TypeAlias = Sequence[int] | AnyArray  # an attribute in some opsets, and a constant input in others
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    graph: Graph
    operation: Operation
    shapes: list[Shape]  # of the results
    dtype: str  # of the first result, on the chip
    make_constant: Callable[[str, AnyArray, str], Tensor]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def tensor(self, label: str, value: Either, dtype: str | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value.astype(dtype or self.dtype)
        return self.make_constant(label, np.asarray(value), dtype or self.dtype)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Tensor | Sequence[Tensor]]
    known: tuple[int, ...]  # inputs that must be constants, which it gets as arrays
    either: tuple[int, ...]  # inputs that it gets as arrays if they are constants
    overflows: bool  # whether a result can lie outside an 8- or 16-bit type, and must wrap
    clamps: bool  # whether a constant beyond int32 can be moved to its edge

    def known_among(self, inputs: Sequence[str]) -> list[str]:
        return [name for position, name in enumerate(inputs) if position in self.known]

    def takes_array(self, position: int) -> bool:
        return position in self.known + self.either

    def __call__(self, site: Site, inputs: Sequence[Either | None]) -> list[Tensor]:
        signature = inspect.signature(self.function)
        try:
            given = signature.bind(site, *inputs, **site.operation.attributes).arguments
        except TypeError as error:
            raise UnsupportedError(f"this form of it is not supported: {error}") from None
        if any(value is None and signature.parameters[name].default is not None for name, value in given.items()):
            raise UnsupportedError("an empty input is not supported")
        made = self.function(site, *inputs, **site.operation.attributes)
        return [made] if isinstance(made, Tensor) else list(made)


RULES: dict[str, Rule] = {}


def rule(
    *kinds: str, known: Sequence[int] = (), either: Sequence[int] = (), overflows: bool = False, clamps: bool = False
) -> Callable[[_Function], _Function]:
    def define(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(kinds, Rule(function, tuple(known), tuple(either), overflows, clamps)))
        return function

    return define


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def require_indexable(count: int) -> None:
    """Before making a table of positions."""
    require(count <= MAX_POSITIONS, f"it would read {count:,} positions along one axis, and {MAX_POSITIONS:,} may be")


def wide(x: Tensor) -> Tensor:
    return x.astype("float32") if x.dtype == np.float16 else x


def integers(values: Numbers | None) -> list[int]:
    return [] if values is None else [int(each) for each in np.ravel(values)]


def along(axis: int, rank: int) -> Shape:
    """The shape in which a vector broadcasts along an axis."""
    return (-1, *[1] * (rank - 1 - axis % rank))
