"""Tracing the functions that users give for loops, branches, calls and timing."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence, ValuesView
from dataclasses import replace
from typing import Any

from ipuflow.base.arguments import whole_number
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.errors import described, graph_error
from ipuflow.ir.loops import conditional_loop, counted_loop, read_all, variables_for
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import (
    ASSIGN,
    CALL,
    IF,
    ITERATED,
    REPEAT,
    RESULT,
    RETURN,
    START_CLOCK,
    STOP_CLOCK,
    VARIABLE,
    Call,
    CountedLoop,
    If,
    ResultOf,
    Variable,
)
from ipuflow.ir.types import Shape, TensorType
from ipuflow.ops.arguments import checked_shape
from ipuflow.ops.operands import not_a_tensor

_PASSES = range(1, 2**31)
_LONGEST_LIST = 100_000  # since an iterator may never end


def repeat(tracer: Tracer, count: Any, body: Any, carried: Any, invariant: Any, iterated: Any) -> list[Tensor]:
    if isinstance(count, Tensor):
        raise graph_error("repeat needs a whole count, not a tensor; for a count that is a tensor, use g.while_loop")
    count = whole_number("repeat's count", count, _PASSES, error=graph_error)
    variables = variables_for(tracer, checked_tensors(tracer, "repeat's carried", carried))
    invariant = checked_tensors(tracer, "repeat's invariant", invariant)
    given = [iterated] if isinstance(iterated, Tensor) else _listed("repeat's iterated", "lists of tensors", iterated)
    sequences = [_checked_sequence(tracer, number, sequence, count) for number, sequence in enumerate(given)]
    with tracer.nested(tracer.emit(REPEAT, (), CountedLoop(count))):
        current = [tracer.emit(ITERATED, sequence[:count]) for sequence in sequences]
        results = _trace("the body of repeat", body, [*read_all(tracer, variables), *invariant, *current])
        _assign(tracer, "the body of repeat", variables, results)
    return read_all(tracer, variables)


def _checked_sequence(tracer: Tracer, number: int, given: object, count: int) -> list[Tensor]:
    what = f"iterated[{number}]"
    if isinstance(given, Tensor):
        raise graph_error(
            "repeat's iterated must hold lists, each with a tensor for every pass, as in iterated=[[w0, w1]]; "
            "to loop over the rows of one tensor, use g.scan"
        )
    sequence = checked_tensors(tracer, f"repeat's {what}", given)
    if len(sequence) < count:
        raise graph_error(f"repeat makes {count} passes, but {what} has {len(sequence)} tensors; add more")
    for position, tensor in enumerate(sequence):
        require_alike(f"{what}[0]", sequence[0], f"{what}[{position}]", tensor)
    return sequence


def scan(tracer: Tracer, body: Any, carried: Any, xs: Any) -> tuple[list[Tensor], list[Tensor]]:
    xs = checked_tensors(tracer, "scan's xs", xs)
    if len({x.shape[:1] for x in xs}) != 1 or not xs[0].shape:
        shapes = [x.shape for x in xs]
        raise graph_error(f"scan needs one or more xs whose first axes have one size, not shapes {shapes}")
    count = whole_number("the size of the first axis of scan's xs", len(xs[0]), _PASSES, error=graph_error)
    carried = checked_tensors(tracer, "scan's carried", carried)

    def checked_body(*arguments: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        returned = _trace("the body of scan", body, arguments)
        if not isinstance(returned, list | tuple) or len(returned) != 2:
            raise graph_error("the body of scan must return two lists: the carried values, and its results")
        new_carried, results = returned
        results = checked_tensors(tracer, "the results of the body of scan", results)
        for result in results:
            checked_shape("a stacked result of scan", (count, *result.shape))
        return _checked_results(tracer, "the body of scan", carried, new_carried), results

    return counted_loop(tracer, count, checked_body, carried, xs)


def while_loop(tracer: Tracer, condition: Any, body: Any, carried: Any) -> list[Tensor]:
    carried = checked_tensors(tracer, "while_loop's carried", carried)

    def checked_condition(*current: Tensor) -> Tensor:
        what = "the condition of while_loop"
        return _checked_predicate(tracer, what, _trace(what, condition, current))

    def checked_body(*current: Tensor) -> list[Tensor]:
        what = "the body of while_loop"
        return _checked_results(tracer, what, carried, _trace(what, body, current))

    return conditional_loop(tracer, checked_condition, checked_body, carried)


def cond(tracer: Tracer, predicate: Any, then: Any, otherwise: Any, operands: Any) -> list[Tensor]:
    predicate = _checked_predicate(tracer, "the predicate of cond", predicate)
    operands = checked_tensors(tracer, "cond's operands", operands)
    outside = tracer.open_regions[-1]
    with tracer.nested(tracer.emit(IF, [predicate], If(when=True))):
        what = "cond's first branch"
        results = checked_tensors(tracer, f"the result of {what}", _trace(what, then, operands))
        variables = [_empty_variable(tracer, result.shape, result.dtype.name, outside) for result in results]
        _assign(tracer, what, variables, results)
    with tracer.nested(tracer.emit(IF, [predicate], If(when=False))):
        what = "cond's second branch"
        _assign(tracer, what, variables, _trace(what, otherwise, operands))
    return read_all(tracer, variables)


def call(tracer: Tracer, name: str, function: Any, arguments: Sequence[Any]) -> list[Tensor]:
    region = tracer.emit(CALL, (), Call(name, results=()))
    with tracer.nested(region):
        results = checked_tensors(tracer, f"the result of {name}", _trace("what is called", function, arguments))
        tracer.emit(RETURN, results)
    # Only now are the types of its results known.
    types = tuple(TensorType(result.shape, result.dtype.name) for result in results)
    tracer.nodes[region.index] = replace(region.node, type=types, options=Call(name, types))
    return [tracer.emit(RESULT, [region], ResultOf(position)) for position in range(len(results))]


def timed(tracer: Tracer, function: Any, arguments: Sequence[Any]) -> tuple[Any, Tensor]:
    if not callable(function):
        raise graph_error(f"timed needs a function that builds what is to be timed, not {function!r:.40}")
    start = tracer.emit(START_CLOCK)
    returned = _trace("what is timed", function, arguments)
    several = returned if isinstance(returned, list | tuple | None) else [returned]
    results = checked_tensors(tracer, "the result of a timed function", several)

    # Only now is it known what the work reads, which must be ready before the clock starts.
    read = {source for node in tracer.nodes[start.index :] for source in node.inputs}
    read |= {result.index for result in results}
    needed = (index for index in sorted(read) if index < start.index and not tracer.nodes[index].has(Trait.FROM_HOST))
    tracer.nodes[start.index] = replace(start.node, inputs=tuple(needed))
    return returned, tracer.emit(STOP_CLOCK, [start, *results])


def require_alike(what: str, tensor: Tensor, other_what: str, other: Tensor) -> None:
    if tensor.node.type != other.node.type:
        raise graph_error(
            f"{what} is {tensor.dtype} of shape {tensor.shape}, but {other_what} is {other.dtype} of shape "
            f"{other.shape}; make them agree, with .reshape or .astype"
        )


def checked_tensors(tracer: Tracer, what: str, given: object) -> list[Tensor]:
    """A list of tensors that may be read where the graph is now being built."""
    tensors = _listed(what, "tensors", given)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise not_a_tensor(what, tensor)
        tracer.require_readable(what, tensor)
    return tensors


def _listed(what: str, items: str, given: object) -> list[Any]:
    """None is empty, as from a body that only has effects."""
    if not isinstance(given, list | tuple | Iterator | ValuesView | None):
        raise graph_error(f"{what} must be a list of {items}, not {described(given)}; put it in brackets")
    return list(itertools.islice(given, _LONGEST_LIST) if isinstance(given, Iterator) else given or ())


def _checked_predicate(tracer: Tracer, what: str, given: object) -> Tensor:
    (tensor,) = checked_tensors(tracer, what, [given])
    if tensor.size != 1 or tensor.dtype != bool:
        raise graph_error(
            f"{what} must be one bool, not {tensor.dtype} of shape {tensor.shape}; "
            "reduce it first, as in ipu.ops.max(error) > 1e-3"
        )
    return tensor


def _trace(what: str, function: Callable[..., Any], arguments: Sequence[object]) -> Any:
    try:
        with contextlib.suppress(ValueError):  # some built-in functions do not say what they take
            inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise graph_error(f"{what} must be a function of {len(arguments)} arguments, but: {error}") from None
    return function(*arguments)


def _empty_variable(tracer: Tracer, shape: Shape, dtype: str, region: int) -> Tensor:
    return tracer.emit(VARIABLE, (), Variable(shape, dtype), region)


def _checked_results(tracer: Tracer, what: str, carried: Sequence[Tensor], returned: Any) -> list[Tensor]:
    results = checked_tensors(tracer, f"the result of {what}", returned)
    if len(results) != len(carried):
        raise graph_error(f"{what} returns {len(results)} tensors, and must return {len(carried)}")
    for number, (value, result) in enumerate(zip(carried, results, strict=True)):
        require_alike(f"value {number}", value, f"what {what} returns for it", result)
    return results


def _assign(tracer: Tracer, what: str, variables: Sequence[Tensor], returned: Any) -> None:
    for variable, result in zip(variables, _checked_results(tracer, what, variables, returned), strict=True):
        tracer.emit(ASSIGN, [variable, result])
