"""ONNX Runtime's product with weights of a few bits, which stay packed on the chip."""

import numpy as np

from ipuflow import ops
from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Rules, Site
from ipuflow.ops.layers.packed import packed_matmul
from ipuflow.ops.movement import pad_axis
from ipuflow.target.packing import Packing, pack

RULES = Rules()
MATMUL_N_BITS = "com.microsoft.MatMulNBits"

_HALF = np.finfo(np.float16)


@RULES.define(MATMUL_N_BITS, known=[1, 2, 3, 4])
def _matmul_n_bits(
    site: Site,
    x: Tensor,
    data: AnyArray,
    scales: AnyArray,
    zero_points: AnyArray | None = None,
    blocks_of_rows: AnyArray | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Each of N columns has K codes, in blocks that share a scale and a zero point."""
    require(bits in (2, 4, 8), f"it has {bits} bits, and 2, 4 or 8 are supported")
    require(block_size >= 16 and block_size.bit_count() == 1, "its block_size must be a power of two from 16")
    blocks = ceil_div(K, block_size)
    is_whole = data.dtype == np.uint8 and data.size * 8 == N * blocks * block_size * bits
    require(is_whole and scales.size == N * blocks, "its weights or its scales do not suit K, N and block_size")
    in_order = blocks_of_rows is None or np.array_equal(blocks_of_rows[:K], np.arange(K) // block_size)
    require(in_order, "a g_idx that reorders the weights is not supported")
    codes = _codes(data.reshape(N, -1), bits)
    scales = scales.reshape(N, blocks)
    zeros = _zero_points(zero_points, N, blocks, bits)

    packing = Packing("int8" if bits == 8 else "int4", N, K, block_size, has_zero_points=True)
    packing = packing._replace(has_zero_points=bool((zeros != packing.middle_code).any()))
    if (x.dtype == np.float16 or site.may_round) and _suits_packing(packing, scales, zeros):
        packed = pack(codes[:, :K], scales, zeros if packing.has_zero_points else None, packing)
        product = packed_matmul(x.astype("float16"), site.tensor("weights", packed, "uint16"), packing, site.dtype)
    else:
        weights = _widened(site, codes.reshape(N, blocks, block_size), scales, zeros, bits)
        product = pad_axis(x, x.ndim - 1, 0, len(weights) - K) @ weights.astype(x.dtype)
    return product if bias is None else product + bias


def _codes(data: AnyArray, bits: int) -> AnyArray:
    """From rows of bytes, the lowest bits first."""
    codes: AnyArray = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return codes.reshape(len(data), -1)


def _zero_points(given: AnyArray | None, columns: int, blocks: int, bits: int) -> AnyArray:
    """They are floats, or are packed as the codes are."""
    if given is None:
        return np.full((columns, blocks), 1 << bits - 1, np.float32)
    is_packed = given.dtype == np.uint8
    size = columns * (ceil_div(blocks * bits, 8) if is_packed else blocks)
    require(given.size == size, "its zero points do not suit K, N and block_size")
    rows = given.reshape(columns, -1)
    return (_codes(rows, bits)[:, :blocks] if is_packed else rows).astype(np.float32)


def _suits_packing(packing: Packing, scales: AnyArray, zeros: AnyArray) -> bool:
    """Packed weights have FP16 scales, values within FP16's range, and zero points that are codes."""
    largest = float(np.abs(scales.astype(np.float32)).max())
    is_precise = scales.dtype == np.float16 or largest >= _HALF.smallest_normal
    fits = is_precise and largest * (1 << packing.bits) <= float(_HALF.max)
    return bool(fits and not packing.problem() and np.isin(zeros, range(1 << packing.bits)).all())


def _widened(site: Site, codes: AnyArray, scales: AnyArray, zeros: AnyArray, bits: int) -> Tensor:
    """The weights in FP32, by row and column, from bytes that each hold codes from across a block of one column."""
    columns, blocks, _ = codes.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None, None]
    by_part = codes.reshape(columns, blocks, len(shifts), -1).transpose(1, 2, 3, 0)
    data = site.tensor("weights", np.bitwise_or.reduce(by_part << shifts, axis=1, keepdims=True), "uint8")
    steps = data.astype("int32") >> ops.arange(site.graph, 0, 8, bits).reshape(-1, 1, 1) & (1 << bits) - 1
    is_uniform = (zeros == zeros.flat[0]).all()
    offsets = float(zeros.flat[0]) if is_uniform else site.tensor("zero_points", zeros.T[:, None, None], "float32")
    weights = (steps.astype("float32") - offsets) * site.tensor("scales", scales.T[:, None, None], "float32")
    return weights.reshape(-1, columns)
