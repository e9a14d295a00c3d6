"""Attention's two kernels, as source text for the kernel compiler. Names in capitals are filled in for each use.

Scores, weights and sums lie as device/gemm.S has them, in strips of one line for each row. After the strips of a
row's sums comes one more, whose line begins with two FP32 statistics: the row's greatest score so far, and the total
of its weights.
"""

import math
import re

import numpy as np

from ipuflow.compiler.kernelgen.sums import review_source
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner.schedule import SoftmaxOptions
from ipuflow.target.isa.registers import Condition
from ipuflow.target.layout import LINE

_WORD = {"float16": "f16v4", "float32": "f32v2"}
PAIR = {"float16": "f16v2", "float32": "f32v2", "bool": "i32v2"}
LOWEST = float(np.finfo(np.float32).min)
_LEAST_LATE_SCALE = 2.0**-20  # by which a mask's fill is divided

# For kernels that have `score_constants`.
MASKING = """
def mask_line(row):
    line = 0
    for stride, extent, mask_stride in MASK_AXES:
        line += row // stride % extent * mask_stride
    return line


def hide(scores, mask, count):
    # The integer unit has the mask, and handing it to the other would take three times as long.
    for key in unrolled(count):
        if not mask.view(int32)[key]:
            scores.view(int32)[key] = FILL_BITS
"""

_WEIGH = """
def minus_infinity():
    return bitcast(-0x800000, float32)


def adjust(scores, mask, strips):
    if SCALED_FIRST:
        for strip in range(strips):
            for word in unrolled(WORDS):
                value = scores[strip * STRIP + word] * FIRST_SCALE
                if MASK_ADDS:
                    value = value + f32v2(mask[strip * MASK_STRIP + word])
                scores[strip * STRIP + word] = value
    if MASK_SELECTS:
        for strip in range(strips):
            hide(scores + strip * STRIP, mask + strip * MASK_STRIP, 16)


def hide_tail(pairs, kept):
    hidden = SCORE_PAIR(LOWEST if HALVES else minus_infinity())
    if kept & 1:
        pairs[kept >> 1] = SCORE_PAIR(pairs[kept >> 1][0], hidden[1])
    for pair in range((kept + 1) >> 1, 8):
        pairs[pair] = hidden


def greatest(scores, strips):
    peak = SCORE(LOWEST)
    for strip in range(strips):
        for word in unrolled(WORDS):
            peak = max(peak, scores[strip * STRIP + word])
    return float32(max(peak))


def exponentiate(weights, scores, strips, peak):
    total = f32v2(0)
    shift = float16(peak) if HALVES else peak
    for strip in range(strips):
        for word in unrolled(WORDS):
            weight = exp((scores[strip * STRIP + word] - shift) * SCALE)
            weights[strip * STRIP + word] = weight
            total += asm("f16v4sum {0}, {1}", weight, returns=f32v2) if HALVES else weight
    return sum(total)


def kernel(
    weights: Out[WEIGHT], scores: InOut[SCORE], sums: InOut[SUM], mask: In[MASK],
    rows: int, keys: int, diagonal: int, rescaling: int,
):
    for row in parallel(rows):
        mine = scores + row * WORDS
        out = mine if IN_PLACE else weights + row * WORDS
        seen = max(0, min(keys, diagonal + row % QUERIES)) if CAUSAL else keys
        strips = (seen + 15) >> 4
        adjust(mine, mask + mask_line(row) * WORDS, strips)
        if seen & 15:
            hide_tail((mine + (strips - 1) * STRIP).view(SCORE_PAIR), seen & 15)

        peak = greatest(mine, strips)
        statistics = (sums + VALUE_STRIPS * SUM_STRIP + row * SUM_WORDS).view(f32v2)
        total = 0.0
        if STAGED:
            if rescaling:
                before = statistics[0]
                peak = max(peak, before[0])
                fading = exp((before[0] - peak) * SCALE)
                total = before[1] * fading
                factor = SUM_ELEMENT(fading)
                for strip in range(VALUE_STRIPS):
                    for word in unrolled(SUM_WORDS):
                        sums[strip * SUM_STRIP + row * SUM_WORDS + word] *= factor
        statistics[0] = f32v2(peak, total + exponentiate(out, mine, strips, peak))
        if CAUSAL:
            for strip in range(strips, (keys + 15) >> 4):
                for word in unrolled(WORDS):
                    out[strip * STRIP + word] = WEIGHT(0)
"""

_MERGE = """
def merge(result, sums, rows):
    for row in parallel(rows):
        statistics = (sums + VALUE_STRIPS * STRIP + row * WORDS).view(float32)
        peak = statistics[0]
        for part in range(1, PARTS):
            peak = max(peak, statistics[2 * PART * part])
        total = 0.0
        for part in range(PARTS):
            share = exp((statistics[2 * PART * part] - peak) * SCALE)
            statistics[2 * PART * part] = share
            total += share * statistics[2 * PART * part + 1]
        # A row that attends to nothing has a total of 0, and any other of at least 1.
        inverse = 1.0 / max(total, 0.5)
        if EMPTY_IS_NAN:
            inverse = where(total == 0.0, bitcast(0x7FC00000, float32), inverse)
        for part in range(PARTS):
            share = statistics[2 * PART * part] * inverse
            statistics[2 * PART * part] = bitcast(f16v2(share), float32) if HALVES else share

    for word in parallel(rows * WORDS):
        shares = (sums + VALUE_STRIPS * STRIP + (word & -WORDS)).view(SUM_ELEMENT)
        for strip in range(VALUE_STRIPS):
            mixed = sums[strip * STRIP + word] * shares[0]
            for part in range(1, PARTS):
                mixed += sums[strip * STRIP + word + PART * part] * shares[LANES * PART * part]
            result[strip * STRIP + word] = mixed
"""

_MERGE_UNCHECKED = """
def kernel(result: Out[RESULT], sums: InOut[SUM], rows: int):
    merge(result, sums, rows)
"""

_MERGE_CHECKED = """
def quick(result: Out[RESULT], sums: InOut[SUM], rows: int, last: int):
    merge(result, sums, rows)


@_after(quick, CONDITIONS)
def kernel(result: InOut[f16v2], sums: InOut[SUM_PAIR], rows: int, last: int):
    review(result, sums, RESULT_LINES, PARTS, PART // WORDS, last)
"""


def weighing_source(
    weights: Sharded, scores: Sharded, sums: Sharded, mask: Sharded | None, options: SoftmaxOptions, is_staged: bool
) -> str:
    """kernel(weights, scores, sums, mask, rows, keys, diagonal, rescaling): a softmax that is not yet divided.

    A row sees the first `keys` keys, and if it is causal no more than `diagonal` plus its place among the queries.
    With `rescaling`, the sums of earlier stages are brought to the row's new greatest score.
    """
    layout = scores.layout
    words = scores.line_bytes // 8
    has_halves = scores.dtype == "float16"
    rows = math.prod(layout.block[:-1])
    return specialised(
        MASKING + _WEIGH,
        SCORE=_WORD[scores.dtype],
        SCORE_PAIR=PAIR[scores.dtype],
        WEIGHT=_WORD[weights.dtype] if has_halves else PAIR[weights.dtype],
        SUM=_WORD[sums.dtype],
        SUM_ELEMENT=sums.dtype,
        HALVES=has_halves,
        LOWEST=float(np.finfo(scores.dtype).min),
        WORDS=words,
        STRIP=rows * words,
        SUM_WORDS=sums.line_bytes // 8,
        SUM_STRIP=rows * sums.line_bytes // 8,
        VALUE_STRIPS=sums.layout.block[-1] - 1,
        IN_PLACE=weights.buffer == scores.buffer,
        CAUSAL=options.is_causal,
        QUERIES=layout.block[-2],
        STAGED=is_staged,
        **score_constants(scores, mask, options),
    )


def score_constants(scores: Sharded, mask: Sharded | None, options: SoftmaxOptions) -> dict[str, object]:
    """How scores are scaled and masked. A mask is read in pairs.

    For each of the mask's axes, MASK_AXES has the scores' stride and extent, and the mask's stride.
    """
    layout = scores.layout
    axes = tuple(
        (int(layout.strides[axis]), extent, int(mask.layout.strides[axis]))
        for axis, extent in enumerate(layout.block[:-1])
        if mask and extent > 1 and mask.layout.shape[axis] > 1
    )
    mask_dtype = mask.dtype if mask else None
    scale = late_scale(options, mask_dtype)
    fill = np.float32(options.fill if math.isinf(options.fill) else np.clip(options.fill / scale, LOWEST, -LOWEST))
    return {
        "SCALED_FIRST": _is_scaled_first(options, mask_dtype),
        "FIRST_SCALE": options.scale,
        "SCALE": scale,
        "MASK": PAIR[mask.dtype if mask else "float32"],
        "MASK_ADDS": mask is not None and mask.dtype != "bool",
        "MASK_SELECTS": mask is not None and mask.dtype == "bool",
        "FILL_BITS": int(fill.view(np.int32)),
        "MASK_STRIP": int(mask.layout.strides[-1]) * LINE // 2 if mask else 0,
        "MASK_AXES": axes,
    }


def merging_source(
    result: Sharded, sums_dtype: str, parts: int, options: SoftmaxOptions, mask_dtype: str | None, is_checked: bool
) -> str:
    """kernel(result, sums, rows): weigh one part's sums after another by their statistics, add them, and divide.

    With `is_checked`, it also takes the place of the result's last element.
    """
    has_halves = sums_dtype == "float16"
    lanes = 4 if has_halves else 2
    strips = result.layout.block[-1]
    strip = result.layout.lines // strips * LINE // lanes
    checked = review_source(result.layout, sums_dtype, is_mean=True) + _MERGE_CHECKED
    return specialised(
        _MERGE + (checked if is_checked else _MERGE_UNCHECKED),
        CONDITIONS=int(Condition.INVALID if has_halves else Condition.OVERFLOW),
        RESULT_LINES=result.layout.lines,
        SUM_PAIR=PAIR[sums_dtype],
        RESULT=_WORD[result.dtype] if has_halves else PAIR[result.dtype],
        SUM=_WORD[sums_dtype],
        SUM_ELEMENT=sums_dtype,
        HALVES=has_halves,
        LANES=lanes,
        WORDS=LINE // lanes,
        STRIP=strip,
        PART=strip * (strips + 1),
        PARTS=parts,
        VALUE_STRIPS=strips,
        SCALE=late_scale(options, mask_dtype),
        EMPTY_IS_NAN=not options.is_safe,
    )


def _is_scaled_first(options: SoftmaxOptions, mask_dtype: str | None) -> bool:
    """A positive scale can wait until the greatest score has been taken off, unless a mask must be added after it."""
    if mask_dtype == "bool":
        return not _LEAST_LATE_SCALE <= options.scale <= 1
    return mask_dtype is not None or options.scale <= 0


def late_scale(options: SoftmaxOptions, mask_dtype: str | None) -> float:
    """The factor from a difference of scores to the logarithm of a weight."""
    return 1.0 if _is_scaled_first(options, mask_dtype) else options.scale


def specialised(text: str, **constants: object) -> str:
    return re.sub(r"(?<!\$)\b[A-Z_]{2,}\b", lambda name: str(constants[name[0]]), text)
