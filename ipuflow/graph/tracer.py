"""The builder behind a `Graph`. It labels each of the user's calls, and refuses what would make a malformed graph."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ipuflow.base.arrays import AnyArray
from ipuflow.base.callers import user_line
from ipuflow.formats.stamps import RESERVED_NAMES
from ipuflow.graph.masters import reading_masters
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.unsized import UnsizedTensor
from ipuflow.ir.builder import Builder, Value
from ipuflow.ir.errors import GraphError, described, graph_error
from ipuflow.ir.nodes import DEFAULT_ENTRY, ROOT, Computation, in_phase
from ipuflow.ir.ordering import Time, arrange, in_order, live_nodes
from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.primitives.control import ENTRY, Named
from ipuflow.ir.traced import Label, LazyArray, TracedGraph
from ipuflow.kernels.source import KernelSource
from ipuflow.ops.operator import CURRENT_CALL, UNSIZED, OperatorCall, Unsized

MAX_NODES = 100_000
MAX_NESTING = 8


class _DeferredCall(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    label: Label
    entry: int


class Tracer(Builder[Tensor]):
    def __init__(self, start: TracedGraph | None = None) -> None:
        super().__init__(Tensor)
        start = start or TracedGraph(Computation(()), {}, {})
        self.nodes += start.computation.nodes
        self.parameters: dict[str, AnyArray | LazyArray] = dict(start.parameters)
        self.kernels: dict[str, KernelSource] = {kernel.symbol: kernel for kernel in start.kernels}
        self.references: dict[int, Callable[..., Any]] = dict(start.references)
        self.notes = start.notes
        self.labels = {node.operation: label for node, label in zip(self.nodes, start.node_labels, strict=True)}
        self.name_sources = {node.name: self.labels[node.operation].source for node in self.nodes if node.name}
        self.name_sources.pop(DEFAULT_ENTRY, None)
        self.stream_uses: dict[str, str] = {}
        self.scopes: list[str] = []
        self.source: str | None = None  # to be given to new operations in place of the caller's line
        self.card: int | None = None  # that new operations are pinned to
        self.replicas = 1  # as far as deferred calls are concerned
        self._deferred: list[_DeferredCall] = []
        self._operations: dict[OperatorCall, str] = {}
        self._derived_names: dict[tuple[str, str], str] = {}  # by their operator, and the operation that they serve
        self._backdated: dict[int, Time] = {}
        self._calls: Counter[str] = Counter()  # of each operator

        default = start.computation.entries.get(DEFAULT_ENTRY)
        self.default_entry = self.emit(ENTRY, (), Named(DEFAULT_ENTRY)).index if default is None else default
        self.open_regions.append(self.default_entry)

    @property
    def entry(self) -> int:
        """The entry point that is being built."""
        return self.open_regions[1]

    @property
    def is_nested(self) -> bool:
        """Whether a loop, a branch or a call is being built."""
        return len(self.open_regions) > 2

    def operation_for(self, primitive: Primitive) -> str:
        if len(self.nodes) >= MAX_NODES:
            raise graph_error(f"a graph may have at most {MAX_NODES:,} nodes; use g.repeat for what repeats")
        call = CURRENT_CALL.get() or OperatorCall(primitive.name)
        if call not in self._operations:
            self._operations[call] = name = self._unused_name(call.name)
            self.labels[name] = self._label()
        return self._operations[call]

    def _unused_name(self, operator: str) -> str:
        while (name := f"{operator}_{self._calls[operator]}") in self.labels:
            self._calls[operator] += 1
        return name

    def _label(self) -> Label:
        return Label(self.source or user_line(), ".".join(self.scopes), self.card)

    @contextmanager
    def derived_from(self, operation: str, phase: str, operator: str = "") -> Iterator[None]:
        """What is built in here serves an earlier operation in a later phase of a training step, and has its label.

        It is named after that, as "backward.matmul_2" is, unless it has an `operator` of its own.
        """
        if operator and (operator, operation) not in self._derived_names:
            self._derived_names[operator, operation] = self._unused_name(in_phase(phase, operator))
        name = self._derived_names[operator, operation] if operator else in_phase(phase, operation)
        self.labels[name] = self.labels[operation]
        call = OperatorCall(name)
        self._operations[call] = name
        token = CURRENT_CALL.set(call)
        try:
            yield
        finally:
            CURRENT_CALL.reset(token)
            del self._operations[call]

    @contextmanager
    def reopened(self, region: int, after: int | None = None) -> Iterator[None]:
        """Add nodes to a region that was finished: at its end, or else just after one of its inner regions."""
        inside = {region if after is None else after}
        for index in range(min(inside), len(self.nodes)):
            if self.nodes[index].region in inside:
                inside.add(index)
        end = max(self._backdated.get(index, (index,)) for index in inside)
        if after is not None:  # and so also after whatever is added to that region later
            end = (*end, MAX_NODES)
        enclosing = [region]
        while enclosing[0] != ROOT:
            enclosing.insert(0, self.nodes[enclosing[0]].region)
        outer, first = self.open_regions, len(self.nodes)
        self.open_regions = enclosing
        try:
            yield
        finally:
            self.open_regions = outer
            self._backdated |= {index: (*end, index) for index in range(first, len(self.nodes))}

    def in_order(self) -> list[int]:
        """The numbers of all the nodes, in the order in which they would run."""
        return in_order(self.nodes, range(len(self.nodes)), self._backdated)

    def defer(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Record a call, to be made once the number of replicas is known."""
        if self.is_nested:
            raise graph_error(UNSIZED)
        self._deferred.append(_DeferredCall(function, arguments, keywords, self._label(), self.entry))
        return UnsizedTensor(self, len(self._deferred) - 1)

    def with_replicas(self, replicas: int) -> "Tracer":
        """A copy in which the deferred calls have been made."""
        if not self._deferred:
            return self
        sized = copy.copy(self)
        vars(sized).update({name: copy.copy(value) for name, value in vars(self).items()})
        sized.replicas = replicas
        sized._deferred = []
        results: list[Any] = []

        def translated(argument: Any) -> Any:
            if type(argument) in (list, tuple):
                return type(argument)(map(translated, argument))
            if not isinstance(argument, Unsized | Tensor):
                return sized if argument is self else argument
            if argument.builder is not self:
                raise graph_error("this is given tensors of two different graphs; build both on one")
            return results[argument.number] if isinstance(argument, Unsized) else sized.value(argument.index)

        for call in self._deferred:
            sized.open_regions = [ROOT, call.entry]
            sized.source = call.label.source
            sized.scopes = [call.label.scope]
            sized.card = call.label.card
            try:
                keywords = {name: translated(value) for name, value in call.keywords.items()}
                results.append(call.function(*translated(call.arguments), **keywords))
            except GraphError as error:
                raise GraphError(f"{call.label.source}: {str(error).partition(': ')[2]}") from None
        return sized

    def require_readable(self, reader: str, operand: Value) -> None:
        if operand.builder is not self:
            raise graph_error(f"{reader} is given tensors of two different graphs; build both on one")
        node = operand.node
        if node.region in self.open_regions:
            return
        if self.nodes[node.region].primitive is ENTRY:
            owner, fix = "another entry", "keep it in a g.state, or compute it again here"
        else:
            owner, fix = "a loop or branch", "return it from that body"
        source = self.labels[node.operation].source
        raise graph_error(f"{reader} reads a tensor that belongs to {owner}, made at {source}; {fix}")

    @contextmanager
    def nested(self, region: Value) -> Iterator[None]:
        """Build the body of a loop, a branch or a call."""
        if len(self.open_regions) - 2 >= MAX_NESTING:
            raise graph_error(f"loops and branches nest at most {MAX_NESTING} deep; flatten some")
        with self.inside(region.index):
            yield

    def claim(self, name: str) -> None:
        check_name(name)
        if name in self.name_sources:
            raise graph_error(f'the name "{name}" is already used at {self.name_sources[name]}; choose another')
        self.name_sources[name] = user_line()

    def everything(self) -> Computation:
        """With the nodes that nothing needs yet."""
        return self._arranged(set(range(len(self.nodes))))

    def traced(self) -> TracedGraph:
        if not any(node.has(Trait.EFFECT) and node.region != ROOT for node in self.nodes):
            raise graph_error('the graph has no output; add one with g.output("name", tensor)')
        computation = reading_masters(self._arranged(live_nodes(self.nodes)))
        kernels = tuple(self.kernels.values())
        graph = TracedGraph(computation, self.labels, dict(self.parameters), kernels, dict(self.references), self.notes)
        return graph.tidied()

    def _arranged(self, kept: set[int]) -> Computation:
        """A graph whose work is all in named entry points has no default one."""
        regions = {self.nodes[index].region for index in kept}
        if self.default_entry not in regions and regions != {ROOT}:
            kept.remove(self.default_entry)
        return arrange(self.nodes, kept, self._backdated)


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise graph_error(f"a name is needed here, not {described(name)}; the first argument is a string")
    if not name or not name.isprintable() or name in RESERVED_NAMES:
        raise graph_error(f"{name!r} cannot be a name; use some other printable text")
