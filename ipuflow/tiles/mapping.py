"""Running a user's kernel once for each row of some tensors."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import ints
from ipuflow.graph.control import checked_tensors
from ipuflow.graph.graph import Graph
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.control import RESULT, ResultOf
from ipuflow.ir.primitives.tiles import MAP, KernelArgument, Map
from ipuflow.kernels.kernel import Kernel
from ipuflow.kernels.source import KernelParameter, KernelSource
from ipuflow.ops.arguments import MAX_AXES, checked_shape, whole
from ipuflow.ops.movement import reshaped
from ipuflow.ops.operands import checked_tensor
from ipuflow.ops.operator import operation
from ipuflow.target.dtypes import FLOAT8S, numpy_dtype, spelled, stored
from ipuflow.tiles.grids import checked_grid

_ALIGNMENT = 32  # of every tensor's block
_MOST_CALLS = 1 << 22  # more than the tiles have room for in their code


def map(
    kernel: Kernel | Sequence[Kernel],
    *arguments: Any,
    graph: Graph | None = None,
    tiles: ArrayLike | None = None,
    reference: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    apart: bool = False,
    cycles: int | None = None,
    flops: int = 0,
) -> Any:
    """Call a kernel for each index along its arrays' first axis. Returns what it writes: a tensor, or a list of them.

    Give a tensor for an `In` or `InOut` array, a shape for an `Out`, and for a scalar a number or one for each call.
    An `In` whose first axis has size 1 goes to every call. A list of kernels has one for each call.

    `gradient(dy, y, *read)` lets `ipu.grad` pass through. It is given the gradient of what `map` returned, that itself,
    and the tensors that the kernel reads. It returns the gradient of each of those, or None for one that has none.
    """
    sources, choice = _sources(kernel)
    name, parameters = sources[0].name, sources[0].parameters
    if len(arguments) != len(parameters):
        wanted = ", ".join(f"{p.name} (a shape)" if p.access == "Out" else p.name for p in parameters)
        raise graph_error(f"{name} takes {len(parameters)} arguments, not {len(arguments)}; give it {wanted}")
    described = tuple(_described(name, *pair) for pair in zip(parameters, arguments, strict=True))
    rows = _rows(name, parameters, described, None if isinstance(kernel, Kernel) else len(choice))
    operands = [value for parameter, value in zip(parameters, arguments, strict=True) if parameter.is_read]
    tracer = operands[0].builder if operands and graph is None else getattr(graph, "builder", None)
    if not isinstance(tracer, Tracer):
        raise graph_error(f"{name} reads no tensor, so map cannot tell which graph it is for; give it graph=g")
    if reference is not None:
        _check_function(f"the reference of {name}", reference, [p.name for p in parameters if p.access != "Out"])
    checked_tensors(tracer, name, operands)

    options = Map(
        number=1 + max((node.options.number for node in tracer.nodes if node.primitive is MAP), default=-1),
        kernels=tuple(_symbol(tracer, source) for source in sources),
        choice=ints(np.broadcast_to(choice, rows)),
        arguments=described,
        grid=None if tiles is None else checked_grid("map", tiles, MAX_AXES).ravel(),
        apart=bool(apart),
        cycles=None if cycles is None else whole("map", "cycles", cycles, least=1),
        flops=whole("map", "flops", flops, least=0),
    )
    if reference:
        tracer.references[options.number] = reference
    if gradient is not None:
        _check_function(f"the gradient of {name}", gradient, ["dy", "y", *(p.name for p in parameters if p.is_read)])
        gradients = {**tracer.notes.kernel_gradients, options.number: gradient}
        tracer.notes = replace(tracer.notes, kernel_gradients=gradients)
    with operation(name):
        read = (argument for argument in described if argument.is_read)
        matrices = [reshaped(operand, argument.matrix) for operand, argument in zip(operands, read, strict=True)]
        call = tracer.emit(MAP, matrices, options)
        written = (argument for argument in described if argument.is_written)
        results = [
            reshaped(tracer.emit(RESULT, [call], ResultOf(position)), argument.shape)
            for position, argument in enumerate(written)
        ]
    return results[0] if len(results) == 1 else results


def _sources(kernel: object) -> tuple[list[KernelSource], list[int]]:
    """The different kernels, and which of them each entry of the list is."""
    kernels: list[Any] = list(kernel) if isinstance(kernel, list | tuple) and kernel else [kernel]
    for kernel in kernels:
        if not isinstance(kernel, Kernel):
            raise graph_error(f"map needs a kernel, or a list of them, not {kernel!r:.40}; make one with @ipu.kernel")
        kernel._check()
    numbers: dict[KernelSource, int] = {}
    choice = [numbers.setdefault(kernel._source, len(numbers)) for kernel in kernels]
    first, *others = numbers
    for other in others:
        if [(p.access, p.dtype) for p in other.parameters] != [(p.access, p.dtype) for p in first.parameters]:
            raise graph_error(
                f"{first.name} and {other.name} take different arguments; give them one signature, or a map each"
            )
    for source in numbers:
        for parameter in source.parameters:
            if parameter.is_array and parameter.alignment > _ALIGNMENT:
                raise graph_error(
                    f'{source.name} wants "{parameter.name}" aligned to {parameter.alignment} bytes; '
                    f"ask for {_ALIGNMENT} at most"
                )
    if not any(parameter.is_written for parameter in first.parameters):
        raise graph_error(f"{first.name} writes no array, so it would do nothing; declare one as Out or InOut")
    return list(numbers), choice


def _check_function(what: str, function: Callable[..., Any], names: Sequence[str]) -> None:
    try:
        with contextlib.suppress(ValueError):  # some built-in functions do not say what they take
            inspect.signature(function).bind(*names)
    except TypeError:
        raise graph_error(f"{what} must be a function of ({', '.join(names)})") from None


def _symbol(tracer: Tracer, source: KernelSource) -> str:
    """A name that neither the runtime nor another of the user's kernels has."""
    named = replace(source, symbol=f"user.{source.name}")
    numbers = itertools.count(2)
    while tracer.kernels.setdefault(named.symbol, named) != named:
        named = replace(source, symbol=f"user.{source.name}.{next(numbers)}")
    return named.symbol


def _described(kernel: str, parameter: KernelParameter, value: Any) -> KernelArgument:
    what, dtype = f'argument "{parameter.name}" of {kernel}', parameter.dtype.replace("uint32", "int32")
    if parameter.access is None:
        return _scalar(what, parameter.dtype, value)
    if parameter.access == "Out":
        if isinstance(value, Tensor):
            raise graph_error(
                f"{what} is an Out, which map makes; give its shape, such as {value.shape}, or declare it InOut"
            )
        return KernelArgument("Out", dtype, checked_shape(what, value))
    value = checked_tensor(what, value)
    if stored(value.dtype.name).name != dtype or (value.dtype == bool and parameter.is_written):
        raise graph_error(
            f"{what} is an array of {parameter.type}, but its tensor is {value.dtype}; use .astype({spelled(dtype)})"
        )
    return KernelArgument(parameter.access, value.dtype.name, value.shape)


def _scalar(what: str, dtype: str, value: Any) -> KernelArgument:
    if isinstance(value, Tensor):
        raise graph_error(
            f"{what} is a scalar, which is fixed when the program is built; for a tensor, declare it In[{dtype}]"
        )
    try:
        values = np.asarray(value)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.name in FLOAT8S:
        values = values.astype(np.float32)
    is_float = "float" in dtype
    if values.dtype.kind not in ("iubf" if is_float else "iub") or values.ndim > 1:
        raise graph_error(f"{what} is {dtype}; give it one such number, or one for each call, not {value!r:.40}")
    with np.errstate(over="ignore"):
        converted = values.astype(numpy_dtype(dtype))
    is_changed = converted != values
    if is_float:  # rounding is no change, unless it is to infinity or to 0
        is_changed &= ~np.isnan(values)
        is_changed &= ~np.isfinite(converted) | (converted == 0)
    changed = np.ravel(values)[np.ravel(is_changed)]
    if changed.size:
        raise graph_error(f"{what} is {dtype}, which cannot hold {changed[0]}; change its type")
    return KernelArgument("", dtype, values.shape, converted)


def _rows(
    kernel: str, parameters: Sequence[KernelParameter], arguments: Sequence[KernelArgument], kernels: int | None
) -> int:
    leader, rows = next((p.name, a.matrix[0]) for p, a in zip(parameters, arguments, strict=True) if a.is_written)
    if rows > _MOST_CALLS:
        raise graph_error(
            f'{kernel} would be called {rows:,} times, once for each row of "{leader}"; make fewer, longer rows'
        )
    for parameter, argument in zip(parameters, arguments, strict=True):
        is_shared = argument.matrix[0] == 1 if argument.access == "In" else not (argument.access or argument.shape)
        if argument.matrix[0] != rows and not is_shared:
            fix = (
                "give it a first axis of size 1, with x[None], to share it"
                if argument.access == "In"
                else "make them agree"
            )
            raise graph_error(
                f'{kernel} is called once for each of the {rows:,} rows of "{leader}", '
                f'but "{parameter.name}" has shape {argument.shape}; {fix}'
            )
    if kernels not in (None, rows):
        raise graph_error(
            f'map is given {kernels:,} kernels for the {rows:,} rows of "{leader}"; give one for each row'
        )
    return rows
