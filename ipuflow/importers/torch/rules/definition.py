"""A rule is a function of a site, and then of an ATen operator's arguments, as its schema has them.

Each result is afterwards given the shape and the dtype that PyTorch gives it, so a rule may ignore `keepdim`.
"""

import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import UnsupportedError
from ipuflow.ir.primitives.elementwise import BROADCAST_TO
from ipuflow.ir.types import Shape

Either: TypeAlias = Tensor | AnyArray
Operand: TypeAlias = Tensor | float
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    """What a rule knows of its node, beside the arguments."""

    graph: Graph
    node: torch.fx.Node
    shapes: list[Shape]  # of the results
    dtype: str  # of the first result, on the chip
    wanted: set[int]  # the results that something reads
    make_constant: Callable[[AnyArray, str], Tensor]
    call: Callable[[torch.fx.GraphModule, Sequence[Any]], list[Tensor]]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def operator(self) -> str:
        """Its name, without the overload."""
        return name_of(self.node.target).partition(".")[0]

    def tensor(self, value: Either, dtype: str | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value.astype(dtype or self.dtype)
        return self.make_constant(value, dtype or self.dtype)

    def example(self, position: int) -> Any:
        """An argument as export describes it: a tensor with its own dtype and strides, and no values."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    either: Container[int] = ()  # arguments that it gets as arrays if they are constants, even empty ones
    overflows: bool = False  # whether an integer result can lie outside its type
    only_moves: bool = False  # whether it only moves its operands' elements, and so gets narrow types as they are
    broadcasts: bool = False  # it gets its operands as they were before `expand`, and its result is broadcast
    needs_axis: bool = False  # PyTorch gives a scalar an axis 0, so it gets scalars as vectors
    takes_numbers: bool = False  # whether a tensor may stand where PyTorch has a number, as after .item()
    reads_only_shape: bool = False  # of its first argument
    finds_shape: bool = False  # whether it can tell the shape of its result where export could not

    def __call__(self, site: Site, *args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(self.function).bind(site, *args, **kwargs)
        except TypeError as error:
            raise UnsupportedError(f"this form of it is not supported: {error}") from None
        return self.function(site, *args, **kwargs)


class Rules(dict[str, Rule]):
    """Rules by name: "max.dim" for one overload of an operator, or "cat" for all."""

    def define(self, names: str, **traits: Any) -> Callable[[_Function], _Function]:
        """Make a function the rule of some operators, with spaces between. The keywords are the fields of `Rule`."""

        def add(function: _Function) -> _Function:
            self.update(dict.fromkeys(names.split(), Rule(function, **traits)))
            return function

        return add

    def direct(self, names: str, function: Callable[..., Any], **traits: Any) -> None:
        """The rule that calls a function of the operator's arguments."""
        self.define(names, **traits)(lambda site, *args, **kwargs: function(*args, **kwargs))


def name_of(target: Any) -> str:
    """Such as "max.dim", "prims::digamma.default", or "python::add" for arithmetic on numbers."""
    if isinstance(target, torch._ops.OpOverload):
        namespace = "" if target.namespace == "aten" else f"{target.namespace}::"
        return f"{namespace}{target.__name__}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return str(target.__name__)
    return f"python::{getattr(target, '__name__', target)}"


def sliced(x: Tensor, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step))]


def unexpanded(x: Tensor) -> Tensor:
    """What x was before it was broadcast."""
    while x.node.primitive is BROADCAST_TO:
        x = x.builder.value(x.node.inputs[0])
    return x


def is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
