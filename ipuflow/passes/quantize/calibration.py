"""Running a graph on its calibration inputs, to see what its layers are given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.evaluate import Evaluation, FirstCall, ReferenceValue
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.creation import NORMAL
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.passes.quantize.layers import VALUES, FloatLayer, channel_axis
from ipuflow.target.dtypes import FLOATS

_ROWS_AT_ONCE = 32
_MOST_ROWS = 256
_MOST_HEADS = 8


@dataclass
class Activations:
    """What one layer has been given in one pass of its loops."""

    peak: float = 0.0  # the largest magnitude, or NaN
    result_peak: float = 0.0  # the same of what the layer has given
    rows: list[AnyArray] = field(default_factory=list)  # a sample. A convolution's are (channels, height, width)
    heads: list[tuple[AnyArray, AnyArray]] = field(default_factory=list)  # a sample for attention: scores, and values
    # For a layer with a bias: how many values each channel has had, their sum, and the sum of their squares.
    count: int = 0
    sums: AnyArray | float = 0.0
    squares: AnyArray | float = 0.0

    def add_channels(self, x: AnyArray, axis: int) -> None:
        by_channel = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
        self.count += x.size // x.shape[axis]
        self.sums = self.sums + np.einsum("ocp->c", by_channel).astype(float)
        self.squares = self.squares + np.einsum("ocp,ocp->c", by_channel, by_channel).astype(float)

    def mean(self) -> AnyArray:
        """Of each channel. It is shrunk by as much as chance could explain, so that a few rows do not mislead."""
        mean = np.asarray(self.sums / self.count)
        size = float(mean @ mean)
        if self.count < 2 or not 0 < size < np.inf:
            return np.zeros(len(mean), np.float32)
        chance = max(0.0, float(np.sum(self.squares)) / self.count - size) / (self.count - 1)
        return np.asarray(mean * max(0.0, 1 - chance / size), np.float32)


# By the layer's node, and the passes of its loops.
Observations: TypeAlias = dict[tuple[int, tuple[int, ...]], Activations]


class Calibration(Evaluation):
    """One call, which adds to `seen` and updates `states`. It works in FP32, and so is far quicker than a check."""

    def __init__(
        self, call: FirstCall, layers: Sequence[FloatLayer], seen: Observations, states: dict[str, ReferenceValue]
    ) -> None:
        self._layers: Mapping[int, FloatLayer] = {layer.index: layer for layer in layers}
        self._seen = seen
        self._states = states
        self._turns: dict[int, int] = {}  # by region
        self._random = np.random.default_rng(0)
        super().__init__(call)
        states |= {name: self.results[name] for name in call.computation.named(STATE) if name in self.results}

    def _run(self, region: int, turn: int = 0) -> bool:
        self._turns[region] = turn
        return super()._run(region, turn)

    def _value_of(self, index: int, turn: int) -> ReferenceValue:
        node = self._nodes[index]
        if node.primitive is STATE and node.name in self._states:
            return self._states[node.name]
        if node.has(Trait.RANDOM) and not node.inputs:
            draw = self._random.standard_normal if node.primitive is NORMAL else self._random.random
            return ReferenceValue(np.asarray(draw(node.shape, np.float32)))
        return super()._value_of(index, turn)

    def _computed(self, index: int, operands: Sequence[ReferenceValue]) -> ReferenceValue:
        node = self._nodes[index]
        arrays = [operand.array for operand in operands if operand.array is not None]
        if node.dtype not in FLOATS or node.has(Trait.COPIES) or not node.primitive.reference:
            return super()._computed(index, operands)
        singles = [x.astype(np.float32, copy=False) if x.dtype.kind in "fV" else x for x in arrays]
        result = np.asarray(node.primitive.reference(node.options, *singles), np.float32)
        if (layer := self._layers.get(index)) and layer.activations is not None:
            self._observe(layer, singles, result)
        return ReferenceValue(result)

    def _observe(self, layer: FloatLayer, operands: Sequence[AnyArray], result: AnyArray) -> None:
        assert layer.activations is not None
        x = operands[layer.activations]
        key = layer.index, tuple(self._turns[loop] for loop in layer.loops)
        seen = self._seen.setdefault(key, Activations())
        seen.peak = float(np.max([seen.peak, x.max(), -x.min()]))
        seen.result_peak = float(np.max([seen.result_peak, result.max(), -result.min()]))
        if layer.weights is None:
            if len(seen.heads) < _MOST_HEADS:
                seen.heads += [self._some_head(*operands[: VALUES + 1]) for _ in range(2)]
            return
        if layer.bias is not None:
            seen.add_channels(x, channel_axis(self._nodes, layer))
        if len(seen.rows) < _MOST_ROWS:
            rows, axes = self._rows_of(layer, x)
            count = math.prod(rows.shape[:axes])
            chosen = self._random.choice(count, min(count, _ROWS_AT_ONCE), replace=False)
            seen.rows += list(rows[np.unravel_index(chosen, rows.shape[:axes])])

    def _some_head(self, q: AnyArray, k: AnyArray, v: AnyArray) -> tuple[AnyArray, AnyArray]:
        """For a random head, the unscaled scores of some of its queries, and its values."""
        batch = q.shape[:-2]
        head = tuple(self._random.integers(batch)) if batch else ()
        queries, keys, values = (np.broadcast_to(x, (*batch, *x.shape[-2:]))[head] for x in (q, k, v))
        return self._random.choice(queries, _ROWS_AT_ONCE) @ keys.T, values.copy()

    def _rows_of(self, layer: FloatLayer, x: AnyArray) -> tuple[AnyArray, int]:
        """A view of x, and how many of its first axes number the rows."""
        node = self._nodes[layer.index]
        if node.primitive is CONV2D:
            patches = node.options.patches(x, self._nodes[node.inputs[1]].shape[2:])
            by_group = patches.reshape(len(patches), node.options.groups, -1, *patches.shape[2:])
            return np.moveaxis(by_group, 2, 4), 4
        if x.ndim == 1:
            return x[None], 1
        return np.moveaxis(x, channel_axis(self._nodes, layer), -1), x.ndim - 1
