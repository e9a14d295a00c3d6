"""The forward values of a loop or a branch, as its backward counterpart reads them.

The backward body computes them again from what the pass began with, so a loop keeps only its carried values for each
pass. It also keeps what cannot be computed again: random numbers, what the host sent, and the results of users' kernels
and of inner loops.
"""

from collections.abc import Sequence

from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.nodes import RECOMPUTE
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import ASSIGN, ASSIGN_ROW, ITERATED, READ, REPEAT, ROW, VARIABLE, Variable
from ipuflow.ops.movement import sliced
from ipuflow.ops.operands import constant


class ForwardValues:
    """Those of the regions that are being built, which can be read as they are."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer

    def __getitem__(self, index: int) -> Tensor:
        return self.tracer.value(index)


class Replay(ForwardValues):
    """Those of a finished region, for the backward region that has just been opened. The unused are dropped later."""

    def __init__(self, outer: ForwardValues, region: int, members: Sequence[int]) -> None:
        super().__init__(outer.tracer)
        self._outer = outer
        self._region = region
        self._node = self.tracer.nodes[region]
        self._outside = self.tracer.open_regions[-2]
        self._inside = self.tracer.open_regions[-1]
        self._values: dict[int, Tensor] = {}
        for index in members:
            node = self.tracer.nodes[index]
            if node.dtype and not node.has(Trait.STORAGE):
                with self.tracer.derived_from(node.operation, RECOMPUTE):
                    self._values[index] = self._again(index)

    def __getitem__(self, index: int) -> Tensor:
        if self.tracer.nodes[index].region != self._region:
            return self._outer[index]
        if index not in self._values:  # an inner loop has added it, to keep its own values
            with self.tracer.inside(self._inside):
                self._values[index] = self._kept(index)
        return self._values[index]

    def row_of(self, rows: Tensor) -> Tensor:
        """The row for the forward pass that this backward pass undoes. `rows` lies outside the backward loop."""
        with self.tracer.inside(self._outside):
            last_first = sliced(rows, 0, range(self._node.options.count)[::-1])
        return self.tracer.emit(ROW, [last_first])

    def _again(self, index: int) -> Tensor:
        node = self.tracer.nodes[index]
        if node.primitive is ROW:
            return self.row_of(self[node.inputs[0]])
        if node.primitive is ITERATED:
            entries = node.inputs[: self._node.options.count]
            return self.tracer.emit(ITERATED, [self[entry] for entry in reversed(entries)])
        if node.primitive.reference is None:
            return self._kept(index)
        return self.tracer.emit(node.primitive, [self[source] for source in node.inputs], node.options)

    def _kept(self, index: int) -> Tensor:
        """Have the forward region store a value, and read it back."""
        tracer = self.tracer
        value = tracer.value(index)
        shape, dtype = value.shape, value.dtype.name
        is_loop = self._node.primitive is REPEAT
        with tracer.reopened(self._region):
            with tracer.inside(self._node.region):
                if is_loop:
                    store = tracer.emit(VARIABLE, (), Variable((self._node.options.count, *shape), dtype))
                else:
                    store = tracer.emit(VARIABLE, [constant(tracer, 0, dtype, shape)], Variable(shape, dtype))
            tracer.emit(ASSIGN_ROW if is_loop else ASSIGN, [store, value])
        with tracer.reopened(self._node.region, after=self._region):
            stored = tracer.emit(READ, [store])
        return self.row_of(self._outer[stored.index]) if is_loop else self._outer[stored.index]
