"""What each operation is, in the terms in which the user wrote it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ipuflow.compiler.kernelgen.fusion import fuse
from ipuflow.elf.objects import ObjectFile
from ipuflow.ir.nodes import JOINER, Computation, Node, operator_of, phase_of
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import REPEAT
from ipuflow.ir.primitives.creation import CONSTANT
from ipuflow.ir.primitives.host import PARAMETER
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.ir.traced import Label, TracedGraph, joined_label
from ipuflow.kernels.notes import notes_in, placed

PART_SEPARATOR = "; "
_MOST_LISTED = 6  # of an operation's operands or results
_ROLLED_NOTE = "Identical layers were rolled into one loop, to share their code. This moves values into and round it."


class Description(NamedTuple):
    operation: str
    kind: str
    scope: str = ""
    source: str = ""
    parts: str = ""
    shapes: str = ""
    dtype: str = ""
    reads: str = ""  # the names of its parameters and inputs; or its own, if it is one
    notes: str = ""


def bare_description(operation: str, scope: str = "", source: str = "") -> Description:
    """Of an operation whose graph is not at hand."""
    kind = operator_of(operation) if operation.rpartition("_")[2].isdigit() else operation
    return Description(operation, kind.removeprefix(f"{phase_of(operation)}."), scope, source)


def layers_of(node: Node) -> tuple[tuple[str, ...], ...]:
    """If a node is a loop that was rolled up from layers: each operation of its body, with its name in each layer."""
    return node.options.layers if node.primitive is REPEAT else ()


def describe(
    written: TracedGraph, optimized: Computation, kernels: Sequence[ObjectFile] = ()
) -> dict[str, Description]:
    """By name: each operation of the optimized graph, and those that they stand for in rolled layers.

    `kernels` are the objects of the build, which end with the user's own. The operations that call those get their
    notes.
    """
    describer = _Describer(written)
    node_labels = replace(written, computation=optimized).node_labels
    labels = {node.operation: label for node, label in zip(optimized.nodes, node_labels, strict=True)}
    descriptions = {
        operation: describer.describe(operation, parts, labels.get(operation, Label()))
        for operation, parts in _parts(optimized).items()
    }
    for node in optimized.nodes:
        about = descriptions[node.operation]
        if layers := layers_of(node):
            inside = describer.label([name for names in layers for name in names], Label())
            descriptions[node.operation] = about._replace(scope=inside.scope, source="", notes=_ROLLED_NOTE)
        elif node.primitive is PARAMETER and about.kind == PARAMETER.name:  # a pass may have joined it with others
            descriptions[node.operation] = about._replace(reads=node.name)
    if kernels:
        objects = zip(written.kernels, kernels[len(kernels) - len(written.kernels) :], strict=True)
        notes = {
            source.symbol: [placed(line, text, source.place_of) for line, text in notes_in(obj)]
            for source, obj in objects
        }
        for node in (node for node in optimized.nodes if node.primitive is MAP):
            own = "\n".join(note for symbol in node.options.kernels for note in notes[symbol])
            descriptions[node.operation] = descriptions[node.operation]._replace(notes=own)
    return descriptions


def _parts(optimized: Computation) -> dict[str, list[str]]:
    """By operation, those that its kernels compute, itself included."""
    nodes = optimized.nodes
    fusions = fuse(optimized)
    parts: dict[str, dict[str, None]] = defaultdict(dict)
    for index, node in enumerate(nodes):
        members = fusions[index].members if index in fusions else []
        fused = [nodes[member].operation for member in members if nodes[member].primitive is not CONSTANT]
        for names in _in_each_layer([*fused, node.operation], nodes[node.region] if node.region >= 0 else node):
            parts[names[-1]] |= dict.fromkeys(part for name in names for part in name.split(JOINER))
    return {operation: list(own) for operation, own in parts.items()}


def _in_each_layer(operations: list[str], region: Node) -> Iterator[list[str]]:
    yield operations
    if layers := layers_of(region):
        renamed = {names[0]: names for names in layers if names[0] in operations}
        for layer in range(1, region.options.count):
            yield [renamed[name][layer] if name in renamed else name for name in operations]


class _Describer:
    def __init__(self, written: TracedGraph) -> None:
        self._labels = written.labels
        self._nodes = written.computation.nodes
        self._consumers = written.computation.consumers
        self._nodes_of: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self._nodes):
            self._nodes_of[node.operation].append(index)

    def label(self, operations: Iterable[str], default: Label) -> Label:
        parts = [part for operation in operations for part in operation.split(JOINER) if part in self._labels]
        return joined_label([self._labels[part] for part in parts]) if parts else default

    def describe(self, operation: str, parts: list[str], default: Label) -> Description:
        own = {index: self._nodes[index] for part in operation.split(JOINER) for index in self._nodes_of[part]}
        operands = list(dict.fromkeys(source for node in own.values() for source in node.inputs if source not in own))
        tensors = [index for index, node in own.items() if node.dtype]
        results = [index for index in tensors if not own.keys() >= set(self._consumers[index])] or tensors[-1:]
        multiplied = [node.inputs[0] for node in own.values() if node.has(Trait.PRODUCT)]
        typed = [*multiplied, *results, *operands]
        names = (self._nodes[self._origin(index)].name for index in (*own, *operands))
        label = self.label([operation], default)
        return bare_description(operation, label.scope, label.source)._replace(
            parts=PART_SEPARATOR.join(map(self._located, parts)),
            shapes=" -> ".join(filter(None, (self._shapes(operands), self._shapes(results)))),
            dtype=self._nodes[typed[0]].dtype if typed else "",
            reads=_listed(list(dict.fromkeys(filter(None, names)))),
        )

    def _located(self, operation: str) -> str:
        label = self._labels.get(operation, Label())
        place = ", ".join(filter(None, (label.scope, label.source)))
        return f"{operation} ({place})" if place else operation

    def _origin(self, index: int) -> int:
        """The node of which this one is a view."""
        while self._nodes[index].has(Trait.VIEW) and len(self._nodes[index].inputs) == 1:
            (index,) = self._nodes[index].inputs
        return index

    def _shapes(self, indices: Sequence[int]) -> str:
        return _listed([str(list(self._nodes[index].shape)) for index in indices if self._nodes[index].dtype])


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
