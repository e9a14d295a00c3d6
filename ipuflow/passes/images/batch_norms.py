"""Folding a batch norm into the filters and the bias of the convolution before it.

The pass only puts new parameters in the graph. The stage `prepare` computes their values, so those compile nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import Computation
from ipuflow.ir.primitives.composites import BATCH_NORM, BatchNorm
from ipuflow.ir.primitives.elementwise import ADD
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.primitives.views import RESHAPE
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.ir.rewrite import Rewriter
from ipuflow.ops.movement import reshaped
from ipuflow.target.dtypes import FLOAT8S


class Folding(NamedTuple):
    """The parameters of a convolution and its batch norm, by name."""

    filters: str
    bias: str | None
    statistics: tuple[str, ...]  # the norm's inputs after x
    options: BatchNorm

    @property
    def replaced(self) -> tuple[str, ...]:
        return self.filters, *filter(None, [self.bias]), *self.statistics

    @property
    def folded_filters(self) -> str:
        return f"{self.filters} (folded)"

    @property
    def folded_bias(self) -> str:
        return f"{self.filters} (folded bias)"


class _Match(NamedTuple):
    """Nodes that nothing else reads."""

    norm: int
    bias_add: int | None
    bias: list[int]  # its parameter, and then any reshape of that
    filters: int


def foldings(computation: Computation) -> list[Folding]:
    return [_folding(computation, match) for match in _matches(computation)]


def fold_batch_norms(computation: Computation) -> Computation:
    nodes = computation.nodes
    matches = {match.norm: match for match in _matches(computation)}
    if not matches:
        return computation
    by_filters = {match.filters: _folding(computation, match) for match in matches.values()}
    bias_adds = {match.bias_add: match for match in matches.values()}
    dropped = {index for match in matches.values() for index in (*match.bias, *nodes[match.norm].inputs[1:])}

    rewriter = Rewriter(computation, Value)
    biases = {}  # by the node of the filters
    for index, node in enumerate(nodes):
        if folding := by_filters.get(index):
            with rewriter.in_place_of(index):
                filters = Parameter(folding.folded_filters, node.shape, node.dtype)
                rewriter.values[index] = rewriter.emit(PARAMETER, (), filters)
                biases[index] = rewriter.emit(PARAMETER, (), Parameter(folding.folded_bias, node.shape[:1], node.dtype))
        elif index in bias_adds:
            rewriter.values[index] = rewriter.values[node.inputs[0]]
        elif index in matches:
            x = rewriter.values[node.inputs[0]]
            with rewriter.in_place_of(index):
                bias = reshaped(biases[matches[index].filters], _along_channels(x.shape))
                rewriter.values[index] = rewriter.emit(ADD, [x, bias])
        elif index not in dropped:
            rewriter.keep(index)
    return rewriter.finish()


def _along_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1], *[1] * (len(shape) - 2)


def _folding(computation: Computation, match: _Match) -> Folding:
    nodes = computation.nodes
    norm = nodes[match.norm]
    statistics = tuple(nodes[index].name for index in norm.inputs[1:])
    return Folding(
        nodes[match.filters].name, nodes[match.bias[0]].name if match.bias else None, statistics, norm.options
    )


def _matches(computation: Computation) -> Iterator[_Match]:
    nodes = computation.nodes

    def is_private(index: int) -> bool:
        return len(computation.consumers[index]) == 1

    def are_parameters(*indices: int) -> bool:
        return all(nodes[index].primitive is PARAMETER and is_private(index) for index in indices)

    def before_reshape(index: int, kept: int) -> int:
        """Its operand, if it is a reshape that keeps the first `kept` axes, as a convolution of one axis has."""
        node = nodes[index]
        if node.primitive is RESHAPE and is_private(index) and nodes[node.inputs[0]].shape[:kept] == node.shape[:kept]:
            return node.inputs[0]
        return index

    for index, norm in enumerate(nodes):
        if norm.primitive is not BATCH_NORM or not are_parameters(*norm.inputs[1:]):
            continue
        x = norm.inputs[0]
        bias_add = None
        bias: list[int] = []
        if nodes[x].primitive is ADD and is_private(x):
            bias_add = x
            x, addend = nodes[bias_add].inputs
            bias = [before_reshape(addend, 1), addend]
            if nodes[addend].shape != _along_channels(norm.shape) or not are_parameters(bias[0]):
                continue
        convolution = before_reshape(x, 2)
        if nodes[convolution].primitive is CONV2D and is_private(convolution) and nodes[x].shape == norm.shape:
            filters = before_reshape(nodes[convolution].inputs[1], 1)
            can_be_scaled = nodes[filters].dtype not in FLOAT8S  # which would round them a second time
            if can_be_scaled and are_parameters(filters) and len({*norm.inputs}) == len(norm.inputs):
                yield _Match(index, bias_add, bias, filters)
