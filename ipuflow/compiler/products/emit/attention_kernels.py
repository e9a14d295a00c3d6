"""Attention's two kernels, as source text for the kernel compiler. Names in capitals are filled in for each use.

Scores, weights and sums lie as device/gemm.S has them, in strips of one line for each row. After the strips of a
row's sums comes one more, whose line begins with two FP32 statistics: the row's greatest score so far, and the total
of its weights.
"""

import math

import numpy as np

from ipuflow.compiler.kernelgen.sums import review_source
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.scores import (
    ACCUMULATORS,
    LOWEST,
    MASKING,
    PAIR,
    VECTOR,
    is_scaled_first,
    late_scale,
    mask_axes,
    score_constants,
    specialised,
)
from ipuflow.compiler.products.planner.schedule import OnlineSoftmax, SoftmaxOptions
from ipuflow.target.isa.registers import Condition
from ipuflow.target.layout import LINE

_GREATEST_QUICK_PEAK = 32.0  # of a row's scaled scores. Up to here FP16 has steps of 1/64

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


def exponentiate(weights, scores, strips, shift, scale):
    total = f32v2(0)
    for strip in range(strips):
        for word in unrolled(WORDS):
            weight = exp((scores[strip * STRIP + word] - shift) * scale)
            weights[strip * STRIP + word] = weight
            if HALVES:
                asm("f16v4acc {0}", weight)
            else:
                total += weight
    return sum(next_accumulators() + next_accumulators() if HALVES else total)


def clear(weights, first, stop):
    for strip in range(first, stop):
        for word in unrolled(WORDS):
            weights[strip * STRIP + word] = WEIGHT(0)


def greatest_seen(scores, seen):
    strips = (seen + 15) >> 4
    if seen & 15:
        hide_tail((scores + (strips - 1) * STRIP).view(SCORE_PAIR), seen & 15)
    return greatest(scores, strips)


def kernel(
    weights: Out[WEIGHT], scores: InOut[SCORE], sums: InOut[SUM], mask: In[MASK], bias: Out[f16v4],
    rows_and_stage: int, count: int, diagonal: int,
):
    keys = KEYS
    if HALVES:
        clear_accumulators()
    rows = rows_and_stage & 0xFFFF
    prepare(bias, mask, rows, keys)
    for row in parallel(rows):
        mine = scores + row * WORDS
        out = mine if IN_PLACE else weights + row * WORDS
        seen = max(0, min(keys, diagonal + row % QUERIES)) if CAUSAL else keys
        statistics = (sums + VALUE_STRIPS * SUM_STRIP + row * SUM_WORDS).view(f32v2)
        before = f32v2(LEAST_PEAK, 0.0)
        if STAGED:
            if rows_and_stage >> 16:
                before = statistics[0]
        peak, total = weigh_row(out, mine, mask, bias, mask_line(row), seen, before[0])
        if STAGED:
            if rows_and_stage >> 16:
                fading = exp((before[0] - peak) * SCALE)
                total += before[1] * fading
                factor = SUM_ELEMENT(fading)
                for strip in range(VALUE_STRIPS):
                    for word in unrolled(SUM_WORDS):
                        sums[strip * SUM_STRIP + row * SUM_WORDS + word] *= factor
        statistics[0] = f32v2(peak, total)
        if CAUSAL:
            clear(out, (seen + 15) >> 4, (keys + 15) >> 4)
"""

# `weigh_row` gives the greatest score, or `floor` if that is greater, and the total of the weights.
_MASK_IN_PLACE = """
def prepare(bias, mask, rows, keys):
    pass


def weigh_row(out, scores, mask, bias, line, seen, floor):
    strips = (seen + 15) >> 4
    adjust(scores, mask + line * WORDS, strips)
    peak = greatest_seen(scores, seen)
    if STAGED:
        peak = max(peak, floor)
    return peak, exponentiate(out, scores, strips, float16(peak) if HALVES else peak, SCALE)
"""

# FP16 cannot hold a mask's -1e9. So a row is first tried with the mask as a `bias` in FP16, which is added twice so
# that it can take any score down to the lowest. That is as good as the scores if the greatest sum is near 0, as nearly
# always. Any other row is done again in FP32.
_MASK_AS_BIAS = """
def prepare(bias, mask, rows, keys):
    for word in parallel(4 * mask_line(rows - 1) + 4):
        for strip in range((keys + 15) >> 4):
            pairs = mask + strip * MASK_STRIP + 2 * word
            if MASK_ADDS:
                half = f16v4(f32v2(pairs[0]) * HALF_INVERSE, f32v2(pairs[1]) * HALF_INVERSE)
            else:
                low, high = pairs.view(f16v4)[0], pairs.view(f16v4)[1]
                half = where(f16v4(low[0], low[2], high[0], high[2]) == 0, float16(LOWEST), float16(0))
            bias[strip * BIAS_STRIP + word] = half


def exact_pair(scores, mask, strip, pair, seen):
    score = f32v2(scores.view(f16v2)[2 * strip * STRIP + pair]) * UNIT
    if MASK_ADDS:
        score = score + f32v2(mask[strip * MASK_STRIP + pair])
    else:
        score = where(mask[strip * MASK_STRIP + pair], score, bitcast(FILL_BITS, float32))
    return where(i32v2(0, 1) + 16 * strip + 2 * pair < seen, score, -inf)


def weigh_exactly(out, scores, mask, seen, floor):
    pairs = ((seen + 15) >> 4) * 8
    peak = floor
    for pair in range(pairs):
        peak = max(peak, max(exact_pair(scores, mask, pair >> 3, pair & 7, seen)))
    total = 0.0
    for pair in range(pairs):
        weight = exp((exact_pair(scores, mask, pair >> 3, pair & 7, seen) - peak) * SCALE)
        out.view(f16v2)[2 * (pair >> 3) * STRIP + (pair & 7)] = weight
        total += sum(weight)
    return peak, total


def weigh_row(out, scores, mask, bias, line, seen, floor):
    strips = (seen + 15) >> 4
    for strip in range(strips):
        for word in unrolled(4):
            half = bias[strip * BIAS_STRIP + 4 * line + word]
            out[strip * STRIP + word] = scores[strip * STRIP + word] + half + half
    shift = float16(max(greatest_seen(out, seen), floor * (1 / UNIT)))
    peak = float32(shift) * UNIT
    total = nan
    if abs(peak * SCALE) <= GREATEST_QUICK_PEAK:
        total = exponentiate(out, out, strips, shift, FIRST_SCALE)
    elif HIDES_WHOLLY and shift == LOWEST:
        clear(out, 0, strips)
        peak, total = floor, 0.0
    if isnan(total):
        peak, total = weigh_exactly(out, scores, mask + 8 * line, seen, floor)
    return peak, total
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
        inverse = SUMS_FACTOR / max(total, 0.5)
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
    """kernel(weights, scores, sums, mask, bias, rows_and_stage, count, diagonal): a softmax that is not yet divided.

    A row sees the first `count` keys, and if it is causal no more than `diagonal` plus its place among the queries.
    `rows_and_stage` has the rows in its low half. If its high half is 1, there are sums of earlier stages to rescale.
    """
    layout = scores.layout
    words = scores.line_bytes // 8
    has_halves = scores.dtype == "float16"
    rows = math.prod(layout.block[:-1])
    keys = layout.cuts[-1].in_elements(layout.shape[-1])
    # A constant count of keys frees registers, and unrolls the tail.
    is_uniform = not is_staged and (keys.sizes == keys.sizes[0]).all()
    return specialised(
        ACCUMULATORS + MASKING + (_MASK_AS_BIAS if mask and has_halves else _MASK_IN_PLACE) + _WEIGH,
        SCORE=VECTOR[scores.dtype],
        SCORE_PAIR=PAIR[scores.dtype],
        WEIGHT=VECTOR[weights.dtype] if has_halves else PAIR[weights.dtype],
        SUM=VECTOR[sums.dtype],
        SUM_ELEMENT=sums.dtype,
        HALVES=has_halves,
        LOWEST=float(np.finfo(scores.dtype).min),
        WORDS=words,
        STRIP=rows * words,
        SUM_WORDS=sums.line_bytes // 8,
        SUM_STRIP=rows * sums.line_bytes // 8,
        VALUE_STRIPS=sums.layout.block[-1] - 1,
        IN_PLACE=weights.buffer == scores.buffer,
        LEAST_PEAK=LOWEST,
        UNIT=options.scale if is_scaled_first(options, mask.dtype if mask else None) else 1.0,
        HALF_INVERSE=0.5 / (options.scale or 1),
        BIAS_STRIP=words * bias_rows(scores, mask),
        GREATEST_QUICK_PEAK=_GREATEST_QUICK_PEAK,
        HIDES_WHOLLY=mask is not None and mask.dtype == "bool" and options.fill == -math.inf,
        KEYS=int(keys.sizes[0]) if is_uniform else "count",
        CAUSAL=options.is_causal,
        QUERIES=layout.block[-2],
        STAGED=is_staged,
        **score_constants(scores, mask, options),
    )


def bias_rows(scores: Sharded, mask: Sharded | None) -> int:
    """The lines in each strip of the mask's FP16 form."""
    return 1 + sum((extent - 1) * stride for _, extent, stride in mask_axes(scores, mask))


def merging_source(
    result: Sharded, sums_dtype: str, parts: int, softmax: OnlineSoftmax, is_checked: bool, raises: bool
) -> str:
    """kernel(result, sums, rows): weigh one part's sums after another by their statistics, add them, and divide.

    With `is_checked`, it also takes the place of the result's last element. `raises` is as for `review_source`.
    """
    has_halves = sums_dtype == "float16"
    lanes = 4 if has_halves else 2
    strips = result.layout.block[-1]
    strip = result.layout.lines // strips * LINE // lanes
    checked = review_source(result.layout, sums_dtype, raises, is_mean=True) + _MERGE_CHECKED
    return specialised(
        _MERGE + (checked if is_checked else _MERGE_UNCHECKED),
        CONDITIONS=int(Condition.INVALID if has_halves else Condition.OVERFLOW),
        RESULT_LINES=result.layout.lines,
        SUM_PAIR=PAIR[sums_dtype],
        RESULT=VECTOR[result.dtype] if has_halves else PAIR[result.dtype],
        SUM=VECTOR[sums_dtype],
        SUM_ELEMENT=sums_dtype,
        HALVES=has_halves,
        LANES=lanes,
        WORDS=LINE // lanes,
        STRIP=strip,
        PART=strip * (strips + 1),
        PARTS=parts,
        VALUE_STRIPS=strips,
        SCALE=late_scale(softmax.options, softmax.mask.dtype if softmax.mask else None),
        SUMS_FACTOR=2.0**-softmax.sums_exponent,
        EMPTY_IS_NAN=not softmax.options.is_safe,
    )
