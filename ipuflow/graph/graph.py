"""`Graph`: what a user's file builds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray
from ipuflow.formats.cards.wiring import MOST_CARDS
from ipuflow.graph import control, host
from ipuflow.graph.display import graph_html
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer, check_name
from ipuflow.ir.errors import graph_error
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT
from ipuflow.ir.primitives.control import ENTRY, STATE, UPDATE, Named, State
from ipuflow.ir.primitives.host import INPUT, OUTPUT, PARAMETER, Input, Parameter
from ipuflow.ir.traced import LazyArray, TracedGraph
from ipuflow.ops.arguments import checked_dtype, checked_shape
from ipuflow.ops.operator import Unsized
from ipuflow.target.dtypes import numpy_dtype, refuse_mask


class Graph:
    """A computation on tensors of fixed shapes."""

    def __init__(self) -> None:
        self.builder = Tracer()

    @classmethod
    def from_traced(cls, traced: TracedGraph) -> "Graph":
        """A graph that can be built on further, from what `traced` or a pass has given."""
        return cls.around(Tracer(traced))

    @classmethod
    def around(cls, tracer: Tracer) -> "Graph":
        """The graph that a tracer builds, for code that has been given only its tensors."""
        graph = cls()
        graph.builder = tracer
        return graph

    def traced(self, replicas: int = 1) -> TracedGraph:
        """The graph as it stands, for a number of replicas, without the nodes that nothing needs."""
        return self.builder.with_replicas(replicas).traced()

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike, *, accepts: DTypeLike | None = None) -> Tensor:
        """A tensor that the host sends on every call. It `accepts` arrays of that other dtype too, if they fit."""
        what = f'input "{name}"'
        other = None if accepts is None else numpy_dtype(accepts).name
        options = Input(name, checked_shape(what, shape), checked_dtype(what, dtype), other)
        self.builder.claim(name)
        return self.builder.emit(INPUT, (), options, self.builder.entry)

    def parameter(self, name: str, value: AnyArray | LazyArray, *, trainable: bool = True) -> Tensor:
        """A tensor that the host sends once. Its value is no part of the compiled program.

        An artifact is computed now, unless it is cached, since the graph needs its shape. Optimisers leave a
        parameter alone unless it is `trainable`.
        """
        check_name(name)
        what = f'parameter "{name}"'
        array_type: Any = None
        if isinstance(value, np.ndarray | np.generic):
            refuse_mask(what, value)
            array_type = value.shape, value.dtype
        elif isinstance(value, LazyArray):
            value = value._as_array()
            array_type = value._array_type()
        if array_type is None:
            raise graph_error(
                f'the value of "{name}" must be a NumPy array, or an artifact that gives one, not {value!r:.40}; '
                "make one with np.asarray(..., np.float32)"
            )
        shape, dtype = array_type
        options = Parameter(name, checked_shape(what, shape), checked_dtype(what, dtype))
        self.builder.claim(name)
        is_array = isinstance(value, np.ndarray | np.generic)
        self.builder.parameters[name] = np.array(value, dtype=options.dtype) if is_array else value
        notes = self.builder.notes
        if not trainable:
            notes = replace(notes, frozen=notes.frozen | {name})
        if notes.state_dict is not None:  # it is added to an imported module, and is listed beside that one's own
            notes = replace(notes, state_dict={**notes.state_dict, name: name})
        self.builder.notes = notes
        return self.builder.emit(PARAMETER, (), options, ROOT)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """By name. The first values of states are not among them."""
        nodes = self.builder.nodes
        first_values = {source for node in nodes if node.primitive is STATE for source in node.inputs}
        return {
            node.name: self.builder.value(index)
            for index, node in enumerate(nodes)
            if node.primitive is PARAMETER and index not in first_values
        }

    def state(
        self, name: str, shape: Sequence[int], dtype: DTypeLike, initial: AnyArray | LazyArray | None = None
    ) -> Tensor:
        """A tensor that stays on the chip between calls. It starts as zeros, or as the parameter `initial`."""
        what = f'state "{name}"'
        options = State(name, checked_shape(what, shape), checked_dtype(what, dtype))
        if initial is None:
            self.builder.claim(name)
            return self.builder.emit(STATE, (), options, ROOT)
        first = self.parameter(name, initial)
        if (first.shape, first.dtype.name) != (options.shape, options.dtype):
            raise graph_error(f"{what} is not {first.dtype} of shape {first.shape}, as its initial value is")
        return self.builder.emit(STATE, [first], options, ROOT)

    def update(self, state: Tensor, value: Tensor) -> None:
        """Give a state a new value when the call ends. Until then it keeps the one that the call began with."""
        builder = self.builder
        if isinstance(value, Unsized):
            self._defer(Graph.update, state, value)
            return
        if not isinstance(state, Tensor) or state.node.primitive is not STATE:
            raise graph_error(f"update needs a tensor made by g.state, not {state!r:.60}")
        self._require_outermost("a state can be updated")
        control.checked_tensors(builder, "update", [state, value])
        control.require_alike(str(state.node), state, "its new value", value)
        updated = (
            node.inputs[0] for node in builder.nodes if node.primitive is UPDATE and node.region == builder.entry
        )
        if state.index in updated:
            raise graph_error(f"{state.node} is updated twice in one entry; combine the two values")
        builder.emit(UPDATE, [state, value])

    def output(self, name: str, tensor: Tensor) -> None:
        """Have the host fetch `tensor` at the end of every call."""
        check_name(name)
        if isinstance(tensor, Unsized):
            self._defer(Graph.output, name, tensor)
            return
        self._require_outermost("an output can be named")
        control.checked_tensors(self.builder, f'output "{name}"', [tensor])
        self.builder.claim(name)
        self.builder.emit(OUTPUT, [tensor], Named(name))

    def tensor(self, name: str) -> Tensor:
        """An input, a parameter, a state or an output, by its name. It lets you build on an imported model."""
        check_name(name)
        if name in (parameters := self.parameters):  # one that is trained also has a state of that name
            return parameters[name]
        nodes = self.builder.nodes
        for index, node in reversed(list(enumerate(nodes))):
            if node.name == name and node.primitive in (INPUT, PARAMETER, STATE, OUTPUT):
                return self.builder.value(node.inputs[0] if node.primitive is OUTPUT else index)
        known = ", ".join(f'"{node.name}"' for node in nodes if node.primitive in (INPUT, OUTPUT))
        raise graph_error(f"the graph has no tensor named {name!r}; its inputs and outputs are {known or 'none'}")

    @contextmanager
    def entry(self, name: str) -> Iterator[None]:
        """What is built in this block is a further entry point. Entries share parameters and states."""
        builder = self.builder
        if builder.is_nested or builder.entry != builder.default_entry:
            raise graph_error(f'entry "{name}" is inside another entry or a loop; begin it at the top level')
        check_name(name)
        if name == DEFAULT_ENTRY:
            yield
            return
        if name == "initialize" or any(node.primitive is ENTRY and node.name == name for node in builder.nodes):
            raise graph_error(f'there is already an entry "{name}"; choose another name')
        builder.open_regions = [ROOT, builder.emit(ENTRY, (), Named(name), ROOT).index]
        try:
            yield
        finally:
            builder.open_regions = [ROOT, builder.default_entry]

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Name what is built in this block, for profiles. Scopes nest, and their names are joined by dots."""
        self.builder.scopes.append(host.checked_text("a scope's name", name))
        try:
            yield
        finally:
            self.builder.scopes.pop()

    @contextmanager
    def card(self, number: int) -> Iterator[None]:
        """Pin what is built in this block to one card of `Pipeline(g, cards=N)`. The cards are numbered from 0."""
        outer = self.builder.card
        self.builder.card = whole_number("a card's number", number, range(MOST_CARDS), error=graph_error)
        try:
            yield
        finally:
            self.builder.card = outer

    @contextmanager
    def source(self, place: str) -> Iterator[None]:
        """Errors and profiles name `place` for what is built in this block, where they would name a line."""
        outer = self.builder.source
        self.builder.source = str(place)
        try:
            yield
        finally:
            self.builder.source = outer

    def call(self, function: Callable[..., Sequence[Tensor]], *arguments: Any) -> list[Tensor]:
        """`function(*arguments)` as one node, in a scope of the function's name."""
        name = getattr(function, "__name__", "").strip("<>") or "call"
        with self.scope(name):
            return control.call(self.builder, name, function, arguments)

    def repeat(
        self,
        count: int,
        body: Callable[..., Sequence[Tensor]],
        carried: Sequence[Tensor],
        invariant: Sequence[Tensor] = (),
        iterated: Sequence[Sequence[Tensor]] = (),
    ) -> list[Tensor]:
        """A loop on the tiles: `carried = body(*carried, *invariant, *one_of_each_iterated)`, `count` times."""
        return control.repeat(self.builder, count, body, carried, invariant, iterated)

    def scan(
        self,
        body: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]],
        carried: Sequence[Tensor],
        xs: Sequence[Tensor],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """A loop on the tiles over the first axis of each of `xs`: `carried, results = body(*carried, *rows)`.

        It gives the last carried values, and the results of all passes, stacked.
        """
        return control.scan(self.builder, body, carried, xs)

    def while_loop(
        self, condition: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], carried: Sequence[Tensor]
    ) -> list[Tensor]:
        """A loop on the tiles: `carried = body(*carried)`, for as long as `condition(*carried)` is true."""
        return control.while_loop(self.builder, condition, body, carried)

    def cond(
        self,
        predicate: Tensor,
        then: Callable[..., Sequence[Tensor]],
        otherwise: Callable[..., Sequence[Tensor]],
        operands: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """`then(*operands)` if the predicate is true, else `otherwise(*operands)`. The tiles run only one."""
        return control.cond(self.builder, predicate, then, otherwise, operands)

    def timed(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Tensor]:
        """`function(*arguments)`, and an int32 scalar with the cycles that the slowest tile spends on it."""
        return control.timed(self.builder, function, arguments)

    def receive(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> Tensor:
        """The next item of a stream that the host feeds while the call runs."""
        what = f'stream "{name}"'
        return host.receive(self.builder, name, checked_shape(what, shape), checked_dtype(what, dtype))

    def send(self, name: str, tensor: Tensor) -> None:
        """Add an item to a stream that the host drains while the call runs."""
        host.send(self.builder, name, tensor)

    def host_buffer(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> host.HostBuffer:
        """An array that stays in the host's memory, and so may be larger than the chip's."""
        what = f'host buffer "{name}"'
        return host.HostBuffer(self.builder, name, checked_shape(what, shape), checked_dtype(what, dtype))

    def print(self, label: str, tensor: Tensor) -> None:
        """Have the host print a tensor whenever the tiles get here."""
        host.print_tensor(self.builder, host.checked_text("print's label", label), tensor)

    def assert_true(self, condition: Tensor, message: str = "an element is false") -> None:
        """End the call with an error unless every element is true."""
        host.assert_true(self.builder, condition, host.checked_text("assert_true's message", message))

    def __str__(self) -> str:
        return str(self.builder.everything())

    def _repr_html_(self) -> str:
        return graph_html(self.builder.everything())

    def _defer(self, method: Callable[..., None], *arguments: object) -> None:
        """Call a method once the number of replicas is known, on the copy of the graph that is made for that."""

        def call(builder: Tracer, *sized: object) -> None:
            method(Graph.around(builder), *sized)

        self.builder.defer(call, (self.builder, *arguments), {})

    def _require_outermost(self, what: str) -> None:
        if self.builder.is_nested:
            raise graph_error(f"{what} only outside loops and branches; return the value from the body, and use that")
