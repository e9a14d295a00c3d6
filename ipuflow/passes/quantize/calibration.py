"""Running a graph on its calibration inputs, to see what its layers are given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.evaluate import Evaluation, FirstCall, Value
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import STATE
from ipuflow.ir.primitives.creation import NORMAL
from ipuflow.ir.primitives.windows import CONV2D
from ipuflow.passes.quantize.layers import VALUES, Layer, sums_last_axis
from ipuflow.target.dtypes import FLOATS

_ROWS_AT_ONCE = 32
_MOST_ROWS = 256
_MOST_HEADS = 8


@dataclass
class Activations:
    """What one layer has been given in one pass of its loops."""

    peak: float = 0.0  # the largest magnitude, or NaN
    result_peak: float = 0.0  # the same of what the layer has given
    count: int = 0  # of rows
    total: AnyArray | float = 0.0  # of all those rows
    total_lost: AnyArray | float = 0.0  # of what rounding to FP8 takes from them
    rows: list[AnyArray] = field(default_factory=list)  # a sample. A convolution's are (channels, height, width)
    heads: list[tuple[AnyArray, AnyArray]] = field(default_factory=list)  # a sample for attention: scores, and values

    def means(self) -> tuple[AnyArray, AnyArray]:
        """Of the rows, and of what they lose in FP8, which is not 0 for a channel that hardly varies."""
        rows = np.stack(self.rows)
        return self._shrunk(self.total, rows), self._shrunk(self.total_lost, _lost_in_float8(rows))

    def _shrunk(self, total: AnyArray | float, sample: AnyArray) -> AnyArray:
        """A mean, less as much as chance could explain, so that few rows mislead no correction."""
        mean = np.broadcast_to(total / self.count, sample.shape[1:]).astype(np.float32)
        size = float(np.sum(np.square(mean, dtype=float)))
        if len(sample) < 2 or not 0 < size < np.inf:
            return np.zeros_like(mean)
        chance = float(np.var(sample, axis=0, ddof=1, dtype=float).sum()) / self.count
        return mean * max(0.0, 1 - chance / size)


def _lost_in_float8(x: AnyArray) -> AnyArray:
    """FP8 keeps three bits of the fraction, whatever power of two the gain turns out to be."""
    rounded = x.view(np.uint32) + (1 << 19)
    rounded &= 0xFFF00000
    return np.asarray(x - rounded.view(np.float32))


# By the layer's node, and the passes of its loops.
Observations: TypeAlias = dict[tuple[int, tuple[int, ...]], Activations]


class Calibration(Evaluation):
    """One call, which adds to `seen` and updates `states`. It works in FP32, and so is far quicker than a check."""

    def __init__(self, call: FirstCall, layers: Sequence[Layer], seen: Observations, states: dict[str, Value]) -> None:
        self._layers: Mapping[int, Layer] = {layer.index: layer for layer in layers}
        self._seen = seen
        self._states = states
        self._turns: dict[int, int] = {}  # by region
        self._random = np.random.default_rng(0)
        super().__init__(call)
        states |= {name: self.results[name] for name in call.computation.named(STATE) if name in self.results}

    def _run(self, region: int, turn: int = 0) -> bool:
        self._turns[region] = turn
        return super()._run(region, turn)

    def _value_of(self, index: int, turn: int) -> Value:
        node = self._nodes[index]
        if node.primitive is STATE and node.name in self._states:
            return self._states[node.name]
        if node.has(Trait.RANDOM) and not node.inputs:
            draw = self._random.standard_normal if node.primitive is NORMAL else self._random.random
            return Value(np.asarray(draw(node.shape, np.float32)))
        return super()._value_of(index, turn)

    def _computed(self, index: int, operands: Sequence[Value]) -> Value:
        node = self._nodes[index]
        arrays = [operand.array for operand in operands if operand.array is not None]
        if node.dtype not in FLOATS or node.has(Trait.COPIES) or not node.primitive.reference:
            return super()._computed(index, operands)
        singles = [x.astype(np.float32, copy=False) if x.dtype.kind in "fV" else x for x in arrays]
        result = np.asarray(node.primitive.reference(node.options, *singles), np.float32)
        if (layer := self._layers.get(index)) and layer.activations is not None:
            self._observe(layer, singles, result)
        return Value(result)

    def _observe(self, layer: Layer, operands: Sequence[AnyArray], result: AnyArray) -> None:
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
        rows, axes = self._rows_of(self._nodes[layer.index], layer, x)
        count = math.prod(rows.shape[:axes])
        seen.count += count
        if layer.bias_add:
            seen.total = seen.total + self._total(layer, x)
            seen.total_lost = seen.total_lost + self._total(layer, _lost_in_float8(x))
        if len(seen.rows) < _MOST_ROWS:
            chosen = self._random.choice(count, min(count, _ROWS_AT_ONCE), replace=False)
            seen.rows += list(rows[np.unravel_index(chosen, rows.shape[:axes])])

    def _total(self, layer: Layer, x: AnyArray) -> AnyArray:
        """Of the rows of x. Images are added first, since each pixel is in several rows."""
        node = self._nodes[layer.index]
        rows, axes = self._rows_of(node, layer, x.sum(axis=0, keepdims=True) if node.primitive is CONV2D else x)
        return np.asarray(rows.sum(axis=tuple(range(axes))))

    def _some_head(self, q: AnyArray, k: AnyArray, v: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The unscaled scores of some of its queries, and its values."""
        batch = q.shape[:-2]
        head = tuple(self._random.integers(batch)) if batch else ()
        queries, keys, values = (np.broadcast_to(x, (*batch, *x.shape[-2:]))[head] for x in (q, k, v))
        return self._random.choice(queries, _ROWS_AT_ONCE) @ keys.T, values.copy()

    def _rows_of(self, node: Node, layer: Layer, x: AnyArray) -> tuple[AnyArray, int]:
        """A view of x, and how many of its first axes number the rows."""
        assert layer.activations is not None
        if node.primitive is CONV2D:
            patches = node.options.patches(x, self._nodes[node.inputs[1]].shape[2:])
            by_group = patches.reshape(len(patches), node.options.groups, -1, *patches.shape[2:])
            return np.moveaxis(by_group, 2, 4), 4
        if x.ndim == 1:
            return x[None], 1
        return x if sums_last_axis(node, layer.activations) else x.mT, x.ndim - 1
