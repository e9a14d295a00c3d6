"""What makes a function a public operator."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from ipuflow.ir.errors import graph_error
from ipuflow.target.dtypes import FLOATS

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(eq=False)
class OperatorCall:
    """One call that the user has made. The nodes that it adds are one operation in errors and profiles."""

    name: str


CURRENT_CALL: ContextVar[OperatorCall | None] = ContextVar("operator call", default=None)


class Deferring(Protocol):
    def defer(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Record a call, to be made once the number of replicas is known. It gives an `Unsized` for the result."""


@dataclass(eq=False, repr=False)
class Unsized:
    """A tensor whose shape depends on the number of replicas. An operator that is given one is deferred."""

    builder: Deferring
    number: int  # of the deferred call that gives it


UNSIZED = (
    "the shape of this tensor depends on the number of replicas, which is not known yet; "
    "give that, as in ipu.ops.all_gather(x, replicas=4)"
)


@contextmanager
def operation(name: str) -> Iterator[None]:
    """Nodes made in here belong to one call of `name`, unless that is itself part of another operator."""
    token = CURRENT_CALL.set(CURRENT_CALL.get() or OperatorCall(name))
    try:
        yield
    finally:
        CURRENT_CALL.reset(token)


def operator(dtypes: Collection[str] = FLOATS) -> Callable[[_Function], _Function]:
    """`dtypes` are those that it works in. The manual lists them, and the tests try each."""

    def define(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if unsized := _unsized_among([*arguments, *keywords.values()]):
                return unsized[0].builder.defer(call, arguments, keywords)
            try:
                with operation(function.__name__):
                    return function(*arguments, **keywords)
            except TypeError:
                _check_call(function, arguments, keywords)
                raise

        vars(call)["dtypes"] = tuple(dtypes)
        return cast(_Function, call)

    return define


def _unsized_among(arguments: Sequence[Any]) -> list[Unsized]:
    """In lists too, as `concatenate` takes them."""
    items = (item for argument in arguments for item in (argument if type(argument) in (list, tuple) else [argument]))
    return [item for item in items if isinstance(item, Unsized)]


def _check_call(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        bare = (parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values())
        name = function.__name__
        raise graph_error(f"{name}: {error}; call it as {name}({', '.join(map(str, bare))})") from None
