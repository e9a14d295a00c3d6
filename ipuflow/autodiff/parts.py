"""Adding up the gradients that a value gets from its readers."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.types import Shape, resized
from ipuflow.ops.operands import constant


class SliceGradient(NamedTuple):
    """A gradient that is zero but for one interval of an axis, as a slice gives.

    A tensor that was split into queries, keys and values gets three. Joining them is far quicker than padding each.
    """

    axis: int
    start: int
    values: Tensor

    @property
    def stop(self) -> int:
        return self.start + self.values.shape[self.axis]


def total(terms: Sequence[Tensor | SliceGradient], shape: Shape) -> Tensor:
    """The sum of one or more terms, for a value of this shape."""
    wholes = [term for term in terms if not isinstance(term, SliceGradient)]
    chains: dict[int, list[list[SliceGradient]]] = defaultdict(list)  # by axis: lists of parts that do not overlap
    for part in sorted((term for term in terms if isinstance(term, SliceGradient)), key=lambda part: part.start):
        chain = next((chain for chain in chains[part.axis] if chain[-1].stop <= part.start), None)
        if chain is None:
            chains[part.axis].append([part])
        else:
            chain.append(part)
    wholes += [_joined(chain, shape) for along_one_axis in chains.values() for chain in along_one_axis]
    return reduce(ops.add, wholes)


def _joined(parts: Sequence[SliceGradient], shape: Shape) -> Tensor:
    axis, _, like = parts[0]

    def gap(start: int, stop: int) -> list[Tensor]:
        return [constant(like.builder, 0, like.dtype.name, resized(shape, axis, stop - start))] if start < stop else []

    pieces = []
    position = 0
    for part in parts:
        pieces += [*gap(position, part.start), part.values]
        position = part.stop
    return ops.concatenate([*pieces, *gap(position, shape[axis])], axis)
