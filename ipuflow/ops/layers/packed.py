"""Products with packed weights, and look-ups in them. The language models and `quantize` are built on these."""

import math

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitive import require
from ipuflow.ir.primitives.packed import PACKED_MATMUL, PACKED_TAKE, PackedMatmul, PackedTake
from ipuflow.ops.indexing import is_clipping
from ipuflow.ops.movement import pad, reshape
from ipuflow.ops.operands import emit
from ipuflow.ops.operator import operation
from ipuflow.target.packing import Packing


def packed_matmul(x: V, packed: V, packing: Packing, dtype: str | None = None, partials: str = "float32") -> V:
    """x @ weights.T, for x in float16. The result is float16 too, unless `dtype` is "float32"."""
    require(not packing.problem(), packing.problem())
    if x.shape[-1:] != (packing.inner,):
        raise graph_error(f"packed weights for {packing.inner} inputs cannot multiply shape {x.shape}; make them agree")
    *batch, inner = x.shape
    padded = packing.groups * packing.group
    with operation("packed_matmul"):
        rows = reshape(x, (math.prod(batch), inner))
        if padded > inner:
            rows = pad(rows, [(0, 0), (0, padded - inner)])
        options = PackedMatmul(packing._replace(inner=padded), dtype or "float16", partials)
        return reshape(emit(PACKED_MATMUL, [rows, packed], options), (*batch, packing.columns))


def packed_rows(packed: V, packing: Packing, indices: V, mode: str = "raise") -> V:
    """weights[indices], in float16. `mode` is as in `take`."""
    with operation("take"):
        rows = emit(PACKED_TAKE, [packed, reshape(indices, -1)], PackedTake(packing, is_clipping("take", mode)))
        return reshape(rows, (*indices.shape, packing.inner))
