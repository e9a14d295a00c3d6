"""`Graph`: what a user's file builds."""

import itertools
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.base.arrays import AnyArray
from ipuflow.base.callers import user_line
from ipuflow.formats.stamps import RESERVED_NAMES
from ipuflow.graph import control, host, timing
from ipuflow.graph.listing import listing
from ipuflow.graph.mistakes import described, mistake
from ipuflow.graph.nodes import DEFAULT_ENTRY, EVERYWHERE, TOP, Computation, Node, Shape, drop_unused
from ipuflow.graph.tensor import Tensor
from ipuflow.kernels.source import KernelSource
from ipuflow.target.dtypes import DTYPES

MAX_AXES = 8
MAX_NODES = 100_000
MAX_NESTING = 8

_OPERATION: ContextVar[str] = ContextVar("operation", default="")
_CALLS = itertools.count()


@contextmanager
def operation(name: str) -> Iterator[None]:
    """Nodes made in here belong to one call of `name`, unless that is itself part of another operator."""
    token = _OPERATION.set(_OPERATION.get() or f"{name}_{next(_CALLS)}")
    try:
        yield
    finally:
        _OPERATION.reset(token)


@runtime_checkable
class LazyArray(Protocol):
    """An artifact, as far as a graph needs to know one."""

    def _as_array(self) -> "LazyArray": ...

    def _array_type(self) -> tuple[Shape, str] | None: ...


@dataclass(frozen=True)
class Snapshot:
    """A finished graph: what is compiled, and beside it the data and the source line of each node."""

    computation: Computation
    parameters: dict[str, AnyArray | LazyArray]  # with the first values of states
    sources: tuple[str, ...]
    kernels: tuple[KernelSource, ...] = ()  # the user's own, which are no part of the computation
    references: dict[int, Callable[..., Any]] = field(default_factory=dict)  # theirs, by the number of a `map` node


class Graph:
    """A computation on tensors of fixed shapes."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._sources: list[str] = []
        self._parameters: dict[str, AnyArray | LazyArray] = {}
        self._claimed: dict[str, str] = {}  # where each name was given
        self._other_dtypes: dict[str, str] = {}  # by input, what an imported model declares, which is taken too
        self._open = [TOP]  # an entry, and the regions being traced in it
        self._kernels: dict[str, KernelSource] = {}  # by symbol
        self._references: dict[int, Callable[..., Any]] = {}
        self._streams: dict[str, str] = {}  # how each is used

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        """A tensor that the host sends on every call."""
        return self._declare("input", name, shape, dtype, self._open[0])

    def parameter(self, name: str, value: AnyArray | LazyArray) -> Tensor:
        """A tensor that the host sends once. Its value is no part of the compiled program.

        An artifact is computed now, unless it is cached, since the graph needs its shape.
        """
        if isinstance(value, LazyArray):
            value = value._as_array()
            type_: Any = value._array_type()
        else:
            type_ = isinstance(value, np.ndarray | np.generic) and (value.shape, value.dtype)
        if not type_:
            _check_name(name)
            raise mistake(
                f'the value of "{name}" must be a NumPy array, or an artifact that gives one, not {value!r:.40}; '
                "make one with np.asarray(..., np.float32)"
            )
        tensor = self._declare("parameter", name, type_[0], type_[1], EVERYWHERE)
        self._parameters[name] = value if isinstance(value, LazyArray) else np.array(value, dtype=tensor.dtype)
        return tensor

    def state(
        self, name: str, shape: Sequence[int], dtype: DTypeLike, initial: AnyArray | LazyArray | None = None
    ) -> Tensor:
        """A tensor that stays on the chip between calls. It starts as zeros, or as the parameter `initial`."""
        if initial is None:
            return self._declare("state", name, shape, dtype, EVERYWHERE)
        first = self.parameter(name, initial)
        if (first.shape, first.dtype.name) != (checked_shape(f'state "{name}"', shape), checked_dtype("it", dtype)):
            raise mistake(f'state "{name}" is not {first.dtype} of shape {first.shape}, as its initial value is')
        return self._add(Node("state", (first._index,), first.shape, first.dtype.name, {"name": name}), EVERYWHERE)

    def update(self, state: Tensor, value: Tensor) -> None:
        """Give a state a new value when the call ends. Until then it keeps the one that the call began with."""
        if not isinstance(state, Tensor) or state._node.op != "state":
            raise mistake(f"update needs a tensor made by g.state, not {state!r:.60}")
        self._require_outermost("a state can be updated")
        inputs = self._indices("update", state, value)
        control.require_alike(f'state "{state._node.name}"', state, "its new value", value)
        if any(
            node.op == "assign" and (node.inputs[0], node.scope) == (inputs[0], self._open[0]) for node in self._nodes
        ):
            raise mistake(f'state "{state._node.name}" is updated twice in one entry; combine the two values')
        self._add(Node("assign", inputs, has_effect=True))

    def output(self, name: str, tensor: Tensor) -> None:
        """Have the host fetch `tensor` at the end of every call."""
        _check_name(name)
        self._require_outermost("an output can be named")
        inputs = self._indices(f'output "{name}"', tensor)
        self._claim(name)
        self._add(Node("output", inputs, tensor.shape, tensor.dtype.name, {"name": name}, has_effect=True))

    def tensor(self, name: str) -> Tensor:
        """An input, a parameter, a state or an output, by its name. It lets you build on an imported model."""
        _check_name(name)
        for index in reversed(range(len(self._nodes))):
            if (node := self._nodes[index]).op in ("input", "parameter", "state", "output") and node.name == name:
                return Tensor(self, node.inputs[0] if node.op == "output" else index)
        known = ", ".join(f'"{node.name}"' for node in self._nodes if node.op in ("input", "output"))
        raise mistake(f"the graph has no tensor named {name!r}; its inputs and outputs are {known or 'none'}")

    @contextmanager
    def entry(self, name: str) -> Iterator[None]:
        """What is built in this block is a further entry point. Entries share parameters and states."""
        if self._open != [TOP]:
            raise mistake(f'entry "{name}" is inside another entry or a loop; begin it at the top level')
        _check_name(name)
        if name == DEFAULT_ENTRY:
            yield
            return
        if name == "initialize" or any(node.op == "entry" and node.name == name for node in self._nodes):
            raise mistake(f'there is already an entry "{name}"; choose another name')
        self._open = [self._add(Node("entry", (), options={"name": name}, has_effect=True), EVERYWHERE)._index]
        try:
            yield
        finally:
            self._open = [TOP]

    def repeat(
        self,
        count: int,
        body: Callable[..., Sequence[Tensor]],
        carried: Sequence[Tensor],
        invariant: Sequence[Tensor] = (),
        iterated: Sequence[Sequence[Tensor]] = (),
    ) -> list[Tensor]:
        """A loop on the tiles: `carried = body(*carried, *invariant, *one_of_each_iterated)`, `count` times."""
        return control.repeat(self, count, body, carried, invariant, iterated)

    def while_loop(
        self, condition: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], carried: Sequence[Tensor]
    ) -> list[Tensor]:
        """A loop on the tiles: `carried = body(*carried)`, for as long as `condition(*carried)` is true."""
        return control.while_loop(self, condition, body, carried)

    def cond(
        self,
        predicate: Tensor,
        then: Callable[..., Sequence[Tensor]],
        otherwise: Callable[..., Sequence[Tensor]],
        operands: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """`then(*operands)` if the predicate is true, else `otherwise(*operands)`. The tiles run only one."""
        return control.cond(self, predicate, then, otherwise, operands)

    def receive(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        """The next item of a stream that the host feeds while the call runs."""
        what = f'stream "{name}"'
        return host.receive(self, name, checked_shape(what, shape), checked_dtype(what, dtype))

    def send(self, name: str, tensor: Tensor) -> None:
        """Add an item to a stream that the host drains while the call runs."""
        host.send(self, name, tensor)

    def host_buffer(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> host.HostBuffer:
        """An array that stays in the host's memory, and so may be larger than the chip's."""
        what = f'host buffer "{name}"'
        return host.HostBuffer(self, name, checked_shape(what, shape), checked_dtype(what, dtype))

    def print(self, label: str, tensor: Tensor) -> None:
        """Have the host print a tensor whenever the tiles get here."""
        host.report(self, "print", host.checked_text("print's label", label), tensor)

    def assert_true(self, condition: Tensor, message: str = "an element is false") -> None:
        """End the call with an error unless every element is true."""
        with operation("assert"):
            host.assert_true(self, condition, host.checked_text("assert_true's message", message))

    def timed(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Tensor]:
        """`function(*arguments)`, and an int32 scalar with the cycles that the slowest tile spends on it."""
        return timing.timed(self, function, arguments)

    def __str__(self) -> str:
        return listing(drop_unused([replace(node, has_effect=True) for node in self._nodes])[0])

    def _repr_html_(self) -> str:
        from ipuflow.graph.display import graph_html

        return graph_html(drop_unused([replace(node, has_effect=True) for node in self._nodes])[0])

    def _require_outermost(self, what: str) -> None:
        if len(self._open) > 1:
            raise mistake(f"{what} only outside loops and branches; return the value from the body, and use that")

    def _claim(self, name: str) -> None:
        _check_name(name)
        if name in self._claimed:
            raise mistake(f'the name "{name}" is already used at {self._claimed[name]}; choose another')
        self._claimed[name] = user_line()

    def _declare(self, op: str, name: str, shape: Any, dtype: Any, scope: int) -> Tensor:
        what = f'{op} "{name}"'
        node = Node(op, (), checked_shape(what, shape), checked_dtype(what, dtype), {"name": name})
        self._claim(name)
        return self._add(node, scope)

    def _indices(self, what: str, *tensors: object) -> tuple[int, ...]:
        """The nodes of tensors that may be read here."""
        indices = []
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise _not_a_tensor(what, tensor)
            if tensor._graph is not self:
                raise mistake(f"{what} is given tensors of two different graphs; build both on one")
            if (scope := tensor._node.scope) != EVERYWHERE and scope not in self._open:
                in_entry = scope == TOP or self._nodes[scope].op == "entry"
                fix = "keep it in a g.state, or compute it again here" if in_entry else "return it from that body"
                raise mistake(
                    f"{what} reads a tensor that belongs to {'another entry' if in_entry else 'a loop or branch'}, "
                    f"made at {self._sources[tensor._index]}; {fix}"
                )
            indices.append(tensor._index)
        return tuple(indices)

    def _add(self, node: Node, scope: int | None = None) -> Tensor:
        if len(self._nodes) == MAX_NODES:
            raise mistake(f"a graph may have at most {MAX_NODES:,} nodes; use g.repeat for what repeats")
        operation_ = _OPERATION.get() or f"{node.op}_{next(_CALLS)}"
        self._nodes.append(replace(node, scope=self._open[-1] if scope is None else scope, operation=operation_))
        self._sources.append(user_line())
        return Tensor(self, len(self._nodes) - 1)

    @contextmanager
    def _region(self, node: Node) -> Iterator[None]:
        if len(self._open) > MAX_NESTING:
            raise mistake(f"loops and branches nest at most {MAX_NESTING} deep; flatten some")
        self._open.append(self._add(node)._index)
        try:
            yield
        finally:
            self._open.pop()

    def _snapshot(self) -> Snapshot:
        if not any(node.has_effect and node.op != "entry" for node in self._nodes):
            raise mistake('the graph has no output; add one with g.output("name", tensor)')
        computation, kept = drop_unused(self._nodes)
        symbols = {symbol: None for node in computation.nodes if node.op == "map" for symbol in node.options["kernels"]}
        sources, kernels = tuple(self._sources[index] for index in kept), tuple(self._kernels[each] for each in symbols)
        return Snapshot(computation, dict(self._parameters), sources, kernels, dict(self._references))


def checked_tensor(what: str, value: object) -> Tensor:
    """An operand of any dtype, as it is."""
    if not isinstance(value, Tensor):
        raise _not_a_tensor(what, value)
    value._graph._indices(what, value)
    return value


def _not_a_tensor(what: str, value: object) -> Exception:
    fix = ""
    if isinstance(value, numbers.Real | np.bool_):
        fix = f"; make one with ipu.ops.full(g, (), {value})"
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        fix = "; give one of them, or join them with ipu.ops.stack"
    elif isinstance(value, np.ndarray | list):
        fix = "; give an array to the graph with g.parameter or g.input"
    return mistake(f"{what} needs a tensor here, not {described(value)}{fix}")


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise mistake(f"a name is needed here, not {described(name)}; the first argument is a string")
    if not name or not name.isprintable() or name in RESERVED_NAMES:
        raise mistake(f"{name!r} cannot be a name; use some other printable text")


def checked_shape(what: str, shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, [shape] if isinstance(shape, int | np.integer) else shape))
    except TypeError:
        raise mistake(f"the shape of {what} must be a tuple of integers, not {shape!r}") from None
    if len(sizes) > MAX_AXES or min(sizes, default=1) < 1:
        raise mistake(f"{what} has shape {sizes}; a shape has up to {MAX_AXES} sizes, each at least 1")
    return sizes


def checked_dtype(what: str, dtype: Any) -> str:
    try:
        name: str = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in DTYPES:
        fix = ".astype(np.int32)" if "int" in name else ".astype(np.float32) or .astype(np.float16)"
        raise mistake(f"{what} is {name}, but a tensor is int32, bool, float16 or float32; use {fix}")
    return name
