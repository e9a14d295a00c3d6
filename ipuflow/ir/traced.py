"""A computation, and beside it all that the compiler must not see: labels, values and the user's own code."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.nodes import FORWARD, JOINER, Computation, in_phase, operator_of, phase_of
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.ir.types import Shape
from ipuflow.kernels.source import KernelSource


class Label(NamedTuple):
    """Where an operation is in the user's program."""

    source: str = ""  # as file:line
    scope: str = ""  # such as "encoder.layer.3.attention"
    card: int | None = None  # that the user has pinned it to


def joined_label(labels: list[Label]) -> Label:
    """With all their sources, and the innermost scope that they share."""
    if len(labels) == 1:
        return labels[0]
    levels = zip(*(label.scope.split(".") for label in labels), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    return Label(", ".join(dict.fromkeys(label.source for label in labels)), ".".join(shared))


@runtime_checkable
class LazyArray(Protocol):
    """An artifact, as far as a graph needs to know one."""

    def _as_array(self) -> "LazyArray": ...

    def _array_type(self) -> tuple[Shape, str] | None: ...

    def compute(self) -> Any: ...


@dataclass(frozen=True)
class TrainingNotes:
    """What only training needs to know of a graph. Parameters are given by name."""

    frozen: frozenset[str] = frozenset()  # the parameters that optimisers leave alone
    unrounded: Mapping[str, AnyArray] = field(default_factory=dict)  # of those that an importer rounded to float16
    # An imported module's `state_dict`: for each key its parameter or state, or else the array that it always has.
    state_dict: Mapping[str, str | AnyArray] | None = None
    kernel_gradients: Mapping[int, Callable[..., Any]] = field(default_factory=dict)  # by the number of their map


@dataclass(frozen=True)
class TracedGraph:
    """Labels are kept by operation, which no pass changes, so they also fit the computation that any pass gives."""

    computation: Computation
    labels: Mapping[str, Label]
    parameters: Mapping[str, AnyArray | LazyArray]  # with the first values of states
    kernels: tuple[KernelSource, ...] = ()
    references: Mapping[int, Callable[..., Any]] = field(default_factory=dict)  # of the kernels, by their map's number
    notes: TrainingNotes = field(default_factory=TrainingNotes)

    @cached_property
    def node_labels(self) -> tuple[Label, ...]:
        """By node. An operation that a pass has added, such as a loop, has the label of the first one after it."""
        labels = {}
        following = Label()
        for node in reversed(self.computation.nodes):
            names = [part if part in self.labels else in_phase(FORWARD, part) for part in node.operation.split(JOINER)]
            parts = [self.labels[name] for name in names if name in self.labels]
            following = joined_label(parts) if parts else following
            labels[node.operation] = following
        return tuple(labels[node.operation] for node in self.computation.nodes)

    def listed_parameters(self) -> dict[str, tuple[str, AnyArray | LazyArray]]:
        """What `session.parameters()` lists: for each of its names, the graph's own name and the first value."""
        values = {**self.parameters, **self.notes.unrounded}
        listed = {name: name for name in values} if self.notes.state_dict is None else self.notes.state_dict
        return {key: (own, values[own]) if isinstance(own, str) else ("", own) for key, own in listed.items()}

    @property
    def sources(self) -> tuple[str, ...]:
        """The source line of each node."""
        return tuple(label.source for label in self.node_labels)

    def tidied(self) -> "TracedGraph":
        """With only the labels and kernels that it uses, and with no gaps in the numbers of its operations.

        So code that was dropped, or that is on another card, changes nothing.
        """
        nodes = self.computation.nodes
        counts: Counter[str] = Counter()
        forward = {node.operation: in_phase(FORWARD, node.operation) for node in nodes}
        numbered = {}  # an operation has one number in all the phases of a training step
        for operation in dict.fromkeys(forward.values()):
            operator = operator_of(operation)
            numbered[operation] = f"{operator}_{counts[operator]}"
            counts[operator] += 1
        names = {old: in_phase(phase_of(old), numbered[bare]) for old, bare in forward.items()}
        kernels = {kernel.symbol: kernel for kernel in self.kernels}
        symbols = dict.fromkeys(symbol for node in nodes if node.primitive is MAP for symbol in node.options.kernels)
        return replace(
            self,
            computation=Computation(tuple(replace(node, operation=names[node.operation]) for node in nodes)),
            labels={new: self.labels[old] for old, new in names.items()},
            kernels=tuple(kernels[symbol] for symbol in symbols),
        )
