"""A rule is a function of a site, then a node's inputs in order, then its attributes by name.

An input is a tensor, or None if it is left out or empty. A result is then given the shape and the type that ONNX
infers.
"""

import functools
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx_ir

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import UnsupportedError, require
from ipuflow.ir.types import Shape

MAX_POSITIONS = 1 << 24
EVERY_INPUT = range(2**31)

Either: TypeAlias = Tensor | AnyArray
Numbers: TypeAlias = Sequence[int] | AnyArray  # an attribute in some opsets, and a constant input in others
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    """What a rule knows of its node, beside the inputs and attributes."""

    graph: Graph
    operator: str
    opset: int
    shapes: list[Shape]  # of the results
    dtype: str  # that the first result is computed in
    own_dtype: np.dtype[Any]  # of the first result, in the model
    may_round: bool  # whether the user has asked for float32 products in float16
    constants: list[AnyArray | None]  # the value of each input that is a constant
    make_constant: Callable[[str, AnyArray, str], Tensor]
    # It adds the nodes of a subgraph, for these inputs, and gives its outputs. None stands for an empty value.
    call: Callable[[onnx_ir.Graph, Sequence[Tensor | None]], list[Tensor | None]]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def tensor(self, label: str, value: Either, dtype: str | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value.astype(dtype or self.dtype)
        return self.make_constant(label, np.asarray(value), dtype or self.dtype)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Tensor | Sequence[Tensor | None]]
    known: Container[int] = ()  # inputs that must be constants, which it gets as arrays
    either: Container[int] = ()  # inputs that it gets as arrays if they are constants
    parameters: Container[int] = ()  # inputs that differ from layer to layer, and so are never written into code
    only_moves: bool = False  # whether it only moves its inputs' elements, and so gets narrow types as they are
    upper_limits: Container[int] = ()  # inputs that only hold the result down, as Min's do
    lower_limits: Container[int] = ()
    overflows: bool = False  # whether an integer result can lie outside its type
    in_float32: bool = False  # whether it takes several steps, so that float16 is widened first and rounded once
    # From a node's attributes and its number of outputs: whether that form is left to the operator's function body.
    leaves_to_body: Callable[[Mapping[str, Any], int], bool] = lambda attributes, outputs: False

    def takes_array(self, position: int) -> bool:
        return position in self.known or position in self.either

    def __call__(
        self, site: Site, inputs: Sequence[Either | None], attributes: Mapping[str, Any]
    ) -> list[Tensor | None]:
        try:
            given = self.signature.bind(site, *inputs, **attributes).arguments
        except TypeError as error:
            raise UnsupportedError(f"this form of it is not supported: {error}") from None
        for name, value in given.items():
            parameter = self.signature.parameters[name]
            if value is None and parameter.default is not None:
                raise UnsupportedError("an empty input is not supported")
        made = self.function(site, *inputs, **attributes)
        return [made] if isinstance(made, Tensor) else list(made)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


class Rules(dict[str, Rule]):
    """Rules by the name of their operator."""

    def define(self, *operators: str, **traits: Any) -> Callable[[_Function], _Function]:
        """Make a function the rule of some operators. The keywords are the fields of `Rule`."""

        def add(function: _Function) -> _Function:
            self.update(dict.fromkeys(operators, Rule(function, **traits)))
            return function

        return add


def require_axis(shape: Sequence[int], axis: int) -> None:
    require(-len(shape) <= axis < len(shape), f"a tensor of shape {shape} has no axis {axis}")


def require_indexable(count: int) -> None:
    """Before making a table of positions."""
    require(count <= MAX_POSITIONS, f"it would read {count:,} positions along one axis, and {MAX_POSITIONS:,} may be")


def integers(values: Numbers | None) -> list[int]:
    return [] if values is None else [int(value) for value in np.ravel(values)]


def sliced(x: Tensor, axis: int, kept: slice) -> Tensor:
    require_axis(x.shape, axis)
    return x[(*[slice(None)] * (axis % x.ndim), kept)]


def along(axis: int, rank: int) -> Shape:
    """The shape in which a vector broadcasts along an axis."""
    return (-1, *[1] * (rank - 1 - axis % rank))
