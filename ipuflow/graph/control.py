"""Tracing loops and branches into regions and variables."""

import contextlib
import inspect
import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence, ValuesView
from typing import TYPE_CHECKING, Any

from ipuflow.graph.mistakes import described, mistake
from ipuflow.graph.nodes import Node
from ipuflow.graph.tensor import Tensor

if TYPE_CHECKING:
    from ipuflow.graph.graph import Graph

MAX_COUNT = 2**31 - 1
_LONGEST_LIST = 100_000  # since an iterator may never end


def repeat(graph: "Graph", count: Any, body: Any, carried: Any, invariant: Any, iterated: Any) -> list[Tensor]:
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or not 1 <= int(count) <= MAX_COUNT:
        fix = "; for a count that is a tensor, use g.while_loop" * isinstance(count, Tensor)
        raise mistake(f"repeat needs a whole count from 1 to {MAX_COUNT:,}, not {count!r}{fix}")
    count = int(count)
    variables = _variables(graph, _tensors(graph, "repeat's carried", carried))
    invariant = _tensors(graph, "repeat's invariant", invariant)
    iterated = _listed("repeat's iterated", "lists of tensors", iterated)
    sequences = [_tensors(graph, f"repeat's iterated[{number}]", each) for number, each in enumerate(iterated)]
    for number, sequence in enumerate(sequences):
        if len(sequence) < count:
            raise mistake(f"repeat makes {count} passes, but iterated[{number}] has {len(sequence)} tensors; add more")
        for position, tensor in enumerate(sequence):
            require_alike(f"iterated[{number}][0]", sequence[0], f"iterated[{number}][{position}]", tensor)

    with graph._region(Node("repeat", (), options={"count": count})):
        current = [_like(graph, "iterated", *sequence[:count]) for sequence in sequences]
        results = traced("the body of repeat", body, [*_read(graph, variables), *invariant, *current])
        _assign(graph, "the body of repeat", variables, results)
    return _read(graph, variables)


def while_loop(graph: "Graph", condition: Any, body: Any, carried: Any) -> list[Tensor]:
    variables = _variables(graph, _tensors(graph, "while_loop's carried", carried))
    with graph._region(Node("while", ())):
        current = _read(graph, variables)
        what = "the condition of while_loop"
        graph._add(Node("test", _predicate(graph, what, traced(what, condition, current))))
        _assign(graph, "the body of while_loop", variables, traced("the body of while_loop", body, current))
    return _read(graph, variables)


def cond(graph: "Graph", predicate: Any, then: Any, otherwise: Any, operands: Any) -> list[Tensor]:
    inputs = _predicate(graph, "the predicate of cond", predicate)
    operands = _tensors(graph, "cond's operands", operands)
    outside = graph._open[-1]
    with graph._region(Node("if", inputs, options={"when": True})):
        results = _tensors(graph, "the result of cond's first branch", traced("cond's first branch", then, operands))
        variables = [graph._add(Node("variable", (), each.shape, each.dtype.name), outside) for each in results]
        _assign(graph, "cond's first branch", variables, results)
    with graph._region(Node("if", inputs, options={"when": False})):
        _assign(graph, "cond's second branch", variables, traced("cond's second branch", otherwise, operands))
    return _read(graph, variables)


def require_alike(what: str, tensor: Tensor, other_what: str, other: Tensor) -> None:
    if (tensor.shape, tensor.dtype) != (other.shape, other.dtype):
        raise mistake(
            f"{what} is {tensor.dtype} of shape {tensor.shape}, but {other_what} is {other.dtype} of shape "
            f"{other.shape}; make them agree, with .reshape or .astype"
        )


def _listed(what: str, items: str, given: object) -> list[Any]:
    """None is empty, as from a body that only has effects."""
    if not isinstance(given, list | tuple | Iterator | ValuesView | None):
        raise mistake(f"{what} must be a list of {items}, not {described(given)}; put it in brackets")
    return list(itertools.islice(given, _LONGEST_LIST) if isinstance(given, Iterator) else given or ())


def _tensors(graph: "Graph", what: str, given: object) -> list[Tensor]:
    tensors = _listed(what, "tensors", given)
    graph._indices(what, *tensors)
    return tensors


def _predicate(graph: "Graph", what: str, tensor: Any) -> tuple[int, ...]:
    inputs = graph._indices(what, tensor)
    if tensor.size != 1 or tensor.dtype != bool:
        raise mistake(
            f"{what} must be one bool, not {tensor.dtype} of shape {tensor.shape}; "
            "reduce it first, as in ipu.ops.max(error) > 1e-3"
        )
    return inputs


def traced(what: str, function: Callable[..., Any], arguments: Sequence[object]) -> Any:
    try:
        with contextlib.suppress(ValueError):  # some built-in functions do not say what they take
            inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise mistake(f"{what} must be a function of {len(arguments)} arguments, but: {error}") from None
    return function(*arguments)


def _like(graph: "Graph", op: str, *inputs: Tensor) -> Tensor:
    return graph._add(Node(op, tuple(each._index for each in inputs), inputs[0].shape, inputs[0].dtype.name))


def _variables(graph: "Graph", initial: Sequence[Tensor]) -> list[Tensor]:
    return [_like(graph, "variable", each) for each in initial]


def _read(graph: "Graph", variables: Sequence[Tensor]) -> list[Tensor]:
    return [_like(graph, "read", each) for each in variables]


def _assign(graph: "Graph", what: str, variables: Sequence[Tensor], results: Any) -> None:
    results = _tensors(graph, f"the result of {what}", results)
    if len(results) != len(variables):
        raise mistake(f"{what} returns {len(results)} tensors, and must return {len(variables)}")
    for number, (variable, result) in enumerate(zip(variables, results, strict=True)):
        require_alike(f"value {number}", variable, f"what {what} returns for it", result)
        graph._add(Node("assign", (variable._index, result._index)))
