"""The two kernels of attention with very few queries, as source text. Names in capitals are filled in for each use.

There are too few rows for the workers to take one each, so they share the work within rows. A tile's sums lie in
records of nine pairs: a line of one row's sums, and then that row's greatest score and the total of its weights.
"""

from ipuflow.base.arrays import ceil_div
from ipuflow.compiler.kernelgen.checked import NARROWED
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.emit.scores import (
    ACCUMULATORS,
    LOWEST,
    MASKING,
    PAIR,
    late_scale,
    score_constants,
    specialised,
)
from ipuflow.compiler.products.planner.schedule import SoftmaxOptions
from ipuflow.target import chip
from ipuflow.target.isa.registers import Condition
from ipuflow.target.layout import LINE

_MIX = """
def adjust(scores, mask, keys):
    if SCALED_FIRST:
        for item in parallel(ROWS * 8):
            for strip in range(STRIPS):
                score = scores[strip * ROWS * 8 + item] * FIRST_SCALE
                if MASK_ADDS:
                    score = score + f32v2(mask[strip * MASK_STRIP + mask_line(item >> 3) * 8 + (item & 7)])
                scores[strip * ROWS * 8 + item] = score
    if MASK_SELECTS:
        for item in parallel(ROWS * CHUNKS):
            row, first = item // CHUNKS, item % CHUNKS * (8 // CHUNKS)
            for strip in range(STRIPS):
                seen = mask + strip * MASK_STRIP + mask_line(row) * 8 + first
                hide(scores + (strip * ROWS + row) * 8 + first, seen, 16 // CHUNKS)
    if HAS_PADDING:
        for row in parallel(ROWS):
            for key in range(keys, STRIPS * 16):
                scores.view(float32)[((key >> 4) * ROWS + row) * 16 + (key & 15)] = -inf


def weigh(weights, chunks, scores):
    for item in parallel(ROWS * CHUNKS):
        row, first = item // CHUNKS, item % CHUNKS * (8 // CHUNKS)
        peaks = f32v2(LOWEST)
        for strip in range(STRIPS):
            for pair in unrolled(8):
                peaks = max(peaks, scores[(strip * ROWS + row) * 8 + pair])
        peak = max(peaks)
        total = f32v2(0)
        for strip in range(STRIPS):
            for pair in unrolled(8 // CHUNKS):
                weight = exp((scores[(strip * ROWS + row) * 8 + first + pair] - peak) * SCALE)
                weights[(row * STRIPS + strip) * 8 + first + pair] = weight
                total += weight
        chunks[item] = f32v2(peak, sum(total))


def note_statistics(statistics, chunks):
    for row in parallel(ROWS):
        both = chunks[row * CHUNKS]
        for chunk in unrolled(1, CHUNKS):
            both = f32v2(both[0], both[1] + chunks[row * CHUNKS + chunk][1])
        for strip in range(VALUE_STRIPS):
            statistics[(strip * ROWS + row) * 9 + 8] = both


def head_of(row):
    return row // QUERIES if ROWS > QUERIES else 0


def mix_halves(sums, weights, values, keys):
    clear_accumulators()
    for item in parallel(ROWS * 2 * GROUPS):
        group, row = divmod(item >> 1, ROWS)
        half = item & 1
        mine = weights.view(float16) + row * STRIPS * 16
        first = group * (VALUE_STRIPS // GROUPS)
        for strip in range(first, first + VALUE_STRIPS // GROUPS):
            words = values.view(f16v4) + (strip * VALUE_PITCH + head_of(row) * STRIPS * 16) * 4 + 2 * half
            for key in range(keys):
                low, high = words[4 * key] * mine[key], words[4 * key + 1] * mine[key]
                asm("f16v8acc {0}", f32v4(bitcast(low, f32v2), bitcast(high, f32v2)))
            for pair in unrolled(4):
                sums[(strip * ROWS + row) * 9 + 4 * half + pair] = next_accumulators()


def mix(sums, weights, values, keys):
    for item in parallel(VALUE_STRIPS * ROWS * 8):
        record, pair = item >> 3, item & 7
        strip, row = divmod(record, ROWS)
        mine = weights.view(ELEMENT) + row * STRIPS * 16
        pairs = values + (strip * VALUE_PITCH + head_of(row) * STRIPS * 16) * 8 + pair
        total = f32v2(0)
        for key in range(keys):
            total += f32v2(pairs[8 * key]) * float32(mine[key])
        sums[record * 9 + pair] = total
"""

_PARAMETERS = """
    sums: Out[f32v2], statistics: Out[f32v2], weights: Out[VALUE_PAIR], chunks: Out[f32v2], scores: InOut[f32v2],
    values: In[VALUE_PAIR], mask: In[MASK], count: int,
"""

# A product of halves saturates, so the sums are made again in FP32 if a value was infinite.
_MIX_HALVES = f"""
def quick({_PARAMETERS}):
    adjust(scores, mask, KEYS)
    weigh(weights, chunks, scores)
    note_statistics(statistics, chunks)
    mix_halves(sums, weights, values, KEYS)


@_after(quick, {Condition.OVERFLOW:d})
def kernel({_PARAMETERS}):
    mix(sums, weights, values, KEYS)
"""

_MIX_SINGLES = f"""
def kernel({_PARAMETERS}):
    adjust(scores, mask, KEYS)
    weigh(weights, chunks, scores)
    note_statistics(statistics, chunks)
    mix(sums, weights, values, KEYS)
"""

_MERGE = """
def kernel(result: Out[RESULT_PAIR], shares: Out[float32], totals: Out[float32], sums: In[f32v2]):
    for item in parallel(RECORDS * CHUNKS):
        record, chunk = divmod(item, CHUNKS)
        statistics = sums + record * 9 + 8
        peak = LOWEST
        for part in range(PARTS):
            peak = max(peak, statistics.view(float32)[part * RECORDS * 18])
        total = 0.0
        for part in range(chunk, PARTS, CHUNKS):
            both = statistics[part * RECORDS * 9]
            share = exp((both[0] - peak) * SCALE)
            shares[record * PARTS + part] = share
            total += share * both[1]
        totals[item] = total

    clear_accumulators()
    for item in parallel(RECORDS * 4):
        record = item >> 2
        pairs = sums + record * 9 + 2 * (item & 3)
        for part in range(PARTS):
            share = shares[record * PARTS + part]
            asm("f32v4acc {0}", f32v4(pairs[part * RECORDS * 9] * share, pairs[part * RECORDS * 9 + 1] * share))
        total = totals[record * CHUNKS]
        for chunk in unrolled(1, CHUNKS):
            total += totals[record * CHUNKS + chunk]
        # A row that attends to nothing has a total of 0, and any other of at least 1.
        inverse = 1.0 / max(total, 0.5)
        if EMPTY_IS_NAN:
            inverse = where(total == 0.0, nan, inverse)
        for pair in unrolled(2):
            mean = next_accumulators() * inverse
            if HALVES and max(abs(mean)) == inf:
                result[2 * item + pair] = narrowed(mean)
            else:
                result[2 * item + pair] = mean
"""


def row_chunks(rows: int) -> int:
    """Into how many chunks to cut each line of scores, so that most workers have one."""
    return min((1, 2, 4), key=lambda chunks: ceil_div(rows * chunks, chip.WORKERS) * (8 // chunks + 1))


def _strip_groups(rows: int, strips: int) -> int:
    """Into how many equal groups to cut the strips of values. A worker takes half a line of each strip of a group."""
    divisors = (groups for groups in range(1, strips + 1) if strips % groups == 0)
    return min(divisors, key=lambda groups: ceil_div(2 * rows * groups, chip.WORKERS) / groups)


def mixing_source(scores: Sharded, values: Sharded, mask: Sharded | None, queries: int, options: SoftmaxOptions) -> str:
    """kernel(sums, sums, weights, chunks, scores, values, mask, count): weigh `count` keys, and sum their values.

    Nothing is divided by the total weight yet. `queries` neighbouring rows read the same head.
    """
    layout = scores.layout
    rows = int(layout.strides[-1])
    keys = layout.cuts[-1].in_elements(layout.shape[-1])
    has_padding = bool((keys.sizes < keys.block).any())
    return specialised(
        ACCUMULATORS + MASKING + _MIX + (_MIX_HALVES if values.dtype == "float16" else _MIX_SINGLES),
        ROWS=rows,
        QUERIES=queries,
        STRIPS=keys.block // LINE,
        CHUNKS=row_chunks(rows),
        KEYS="count" if has_padding else keys.block,
        HAS_PADDING=has_padding,
        GROUPS=_strip_groups(rows, values.layout.block[-1]),
        LOWEST=LOWEST,
        ELEMENT=values.dtype,
        VALUE_PAIR=PAIR[values.dtype],
        VALUE_STRIPS=values.layout.block[-1],
        VALUE_PITCH=int(values.layout.strides[-1]),
        **score_constants(scores, mask, options),
    )


def part_chunks(records: int, parts: int) -> int:
    """Among how many workers to share the parts of each record."""
    return max(1, min(chip.WORKERS // records, parts // 2))


def merging_source(result: Sharded, parts: int, options: SoftmaxOptions, mask: Sharded | None) -> str:
    """kernel(result, shares, totals, sums): `sums` has a record for each line of the result, part after part."""
    return specialised(
        ACCUMULATORS + NARROWED + _MERGE,
        RESULT_PAIR=PAIR[result.dtype],
        HALVES=result.dtype == "float16",
        RECORDS=result.layout.lines,
        PARTS=parts,
        CHUNKS=part_chunks(result.layout.lines, parts),
        LOWEST=LOWEST,
        SCALE=late_scale(options, mask.dtype if mask else None),
        EMPTY_IS_NAN=not options.is_safe,
    )
