"""The fast Fourier transform, in Stockham's form, which needs no reordering. A complex number is an `f32v2`.

A long signal is shared among tiles by the four-step method: as a matrix, its columns are transformed, each element
is turned by a root of unity, and then its rows are transformed.
"""

import math

import numpy as np

from ipuflow.base.arrays import ceil_div
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.library import Fourier
from ipuflow.passes.library.calls import kernel
from ipuflow.passes.library.layouts import in_boxes, rows_from_tiles, rows_to_tiles
from ipuflow.target.chip import WORKERS
from ipuflow.target.layout import LINE

_SHORTEST_SHARED = 1024  # samples. Three exchanges take longer than a tile does to transform fewer
_SHORTEST_MESSAGE = 16  # samples, that one tile sends another
_MOST_ON_A_TILE = 12_288  # samples. With their copy and their roots of unity they take about half of its memory
_PASS_CYCLES = 10  # for each sample

# The powers of exp(SIGN * 2 pi i / ORDER). Sines are slow, so each is a product of DIGITS factors, from a short table
# for each digit of the exponent.
_ROOTS = """
    BASE = 1 << DIGIT_BITS

    def times(x, w):
        real = w[0] * x
        imaginary = w[1] * x
        return f32v2(real[0] - imaginary[1], real[1] + imaginary[0])

    def fill_factors(factors):
        for i in range(worker(), FACTORS, WORKERS):
            power = (i & (BASE - 1)) << (DIGIT_BITS * (i >> DIGIT_BITS))
            angle = float32(power - ORDER if 2 * power > ORDER else power) * (SIGN * 2 * pi / ORDER)
            factors[i] = f32v2(cos(angle), sin(angle))
        barrier()

    def root(factors, power):
        product = factors[power & (BASE - 1)]
        for digit in unrolled(1, DIGITS):
            higher = power >> (DIGIT_BITS * digit)
            product = times(product, factors[BASE * digit + (higher & (BASE - 1) if digit < DIGITS - 1 else higher)])
        return product
"""

# It transforms ROWS signals of ORDER samples. Each is COLUMNS interleaved ones, which are transformed separately.
# A pass reads one array and writes the other. PASSES has the number of passes of each of RADICES.
_TRANSFORM = kernel(
    "fft",
    _ROOTS,
    """
    def turned_both_ways(a, b):
        # a + SIGN i b, and a - SIGN i b.
        plus = f32v2(a[0] - b[1], a[1] + b[0])
        minus = f32v2(a[0] + b[1], a[1] - b[0])
        return (plus, minus) if SIGN > 0 else (minus, plus)

    def put(y, stride, roots, power, term, value):
        y[term * stride] = times(value, roots[term * power]) if term else value

    def butterfly(radix, x, y, stride, roots, power):
        gap = ORDER // radix
        if radix == 2:
            a, b = x[0], x[gap]
            put(y, stride, roots, power, 0, a + b)
            put(y, stride, roots, power, 1, a - b)
        elif radix == 3:
            a, b, c = x[0], x[gap], x[2 * gap]
            total = b + c
            difference = (b - c) * 0.8660254037844386
            put(y, stride, roots, power, 0, a + total)
            first, second = turned_both_ways(a - 0.5 * total, difference)
            put(y, stride, roots, power, 1, first)
            put(y, stride, roots, power, 2, second)
        elif radix == 4:
            # The operands are loaded twice, since a worker has registers for only four complex numbers.
            even = x[0] + x[2 * gap]
            odd = x[gap] + x[3 * gap]
            put(y, stride, roots, power, 0, even + odd)
            put(y, stride, roots, power, 2, even - odd)
            first, third = turned_both_ways(x[0] - x[2 * gap], x[gap] - x[3 * gap])
            put(y, stride, roots, power, 1, first)
            put(y, stride, roots, power, 3, third)
        else:
            put(y, stride, roots, power, 0, x[0] + (x[gap] + x[4 * gap]) + (x[2 * gap] + x[3 * gap]))
            for term in unrolled(1, 3):
                real = x[0] + COSINES[term] * (x[gap] + x[4 * gap]) + COSINES[2 * term] * (x[2 * gap] + x[3 * gap])
                imaginary = SINES[term] * (x[gap] - x[4 * gap]) + SINES[2 * term] * (x[2 * gap] - x[3 * gap])
                first, second = turned_both_ways(real, imaginary)
                put(y, stride, roots, power, term, first)
                put(y, stride, roots, power, 5 - term, second)

    def transform(x, y, roots, first, step):
        # This worker does the butterflies `first`, `first + step` and so on.
        stride = COLUMNS
        for kind in unrolled(len(RADICES)):
            radix = RADICES[kind]
            for _ in range(PASSES[kind]):
                column = first % stride
                advance = step % stride
                for i in range(first, ORDER // radix, step):
                    power = i - column
                    butterfly(radix, x + i, y + (radix * power + column), stride, roots, power)
                    column += advance
                    column = int32(min(uint32(column), uint32(column - stride)))
                if step > 1:
                    barrier()
                x, y = y, x
                stride *= radix

    def kernel(x: InOut[f32v2], y: Out[f32v2], roots: Out[f32v2], factors: Out[f32v2]):
        fill_factors(factors)
        for power in range(worker() * COLUMNS, ROOTS, WORKERS * COLUMNS):
            roots[power] = root(factors, power)
        barrier()
        if SHARES_ROWS:
            for row in range(ROWS):
                transform(x + row * ORDER, y + row * ORDER, roots, worker(), WORKERS)
        else:
            for row in range(worker(), ROWS, WORKERS):
                transform(x + row * ORDER, y + row * ORDER, roots, 0, 1)
    """,
)

# It has COLUMNS of each of PARTS rows, and turns each element by its row times its column.
_TWIST = kernel(
    "fft_twist",
    _ROOTS,
    """
    def kernel(x: InOut[f32v2], factors: Out[f32v2], first_column: int32):
        fill_factors(factors)
        for row in range(1, PARTS):
            for column in range(worker(), COLUMNS, WORKERS):
                i = row * COLUMNS + column
                x[i] = times(x[i], root(factors, row * (first_column + column)))
    """,
)

_TRANSPOSE = kernel(
    "fft_transpose",
    """
    def kernel(out: Out[f32v2], x: In[f32v2]):
        for row in range(PARTS):
            for column in range(worker(), COLUMNS, WORKERS):
                out[column * PARTS + row] = x[row * COLUMNS + column]
    """,
)


def fft(options: Fourier, x: Tensor, tiles: int, is_from_host: bool, is_for_host: bool) -> Tensor:
    """The host can send or fetch the signals just as the kernels have them, if nothing else on the chip needs them."""
    length = x.shape[-2]
    count = x.size // (2 * length)
    sign = 1 if options.inverse else -1
    parts = _tiles_for_a_signal(length, tiles // count)

    def with_parts_apart(signals: Tensor) -> Tensor:
        """For other operators. Lines along the last axis would hold only one complex number each."""
        if length < LINE:
            return signals
        return in_boxes(signals.reshape(count, length, 2), (ceil_div(count, tiles), length // parts, 2), minor=-2)

    signals = (x if is_from_host else with_parts_apart(x)).reshape(count, -1)
    blocks = _in_four_steps(signals, parts, sign) if parts > 1 else _transformed(rows_to_tiles(signals, tiles), 1, sign)
    spectra = rows_from_tiles(blocks, x.shape)
    return spectra if is_for_host else with_parts_apart(spectra)


def _tiles_for_a_signal(length: int, most: int) -> int:
    """Its square divides the length, so that every tile sends every other the same number of samples."""
    if length < _SHORTEST_SHARED:
        return 1
    choices = [parts for parts in range(1, max(1, most) + 1) if length % parts**2 == 0]
    quickest = max(parts for parts in choices if length // parts**2 >= _SHORTEST_MESSAGE)
    leanest = next((parts for parts in choices if length // parts <= _MOST_ON_A_TILE), choices[-1])
    return max(quickest, leanest)


def _root_tables(order: int, sign: int, digits: int) -> tuple[dict[str, int], int]:
    """The constants of `_ROOTS`, and the floats in its table of factors."""
    bits = max(1, ceil_div((order - 1).bit_length(), digits))
    factors = (digits - 1) * 2**bits + ceil_div(order, 2 ** (bits * (digits - 1)))
    return {"ORDER": order, "SIGN": sign, "DIGITS": digits, "DIGIT_BITS": bits, "FACTORS": factors}, 2 * factors


def _transformed(blocks: Tensor, columns: int, sign: int) -> Tensor:
    """`blocks` is (tiles, rows, floats), and each row has `columns` interleaved signals. The result is a matrix."""
    tiles, rows, floats = blocks.shape
    order = floats // 2
    length = order // columns
    passes = _passes(length)
    constants, factor_floats = _root_tables(order, sign, digits=2)
    roots = order - order // max(passes, default=1) + 1
    fifths = 2 * np.pi * np.arange(5) / 5
    transform = _TRANSFORM.given(
        **constants,
        ROWS=rows,
        COLUMNS=columns,
        ROOTS=roots,
        RADICES=tuple(passes),
        PASSES=tuple(passes.values()),
        SHARES_ROWS=rows < WORKERS or (rows % WORKERS > 0 and order >= _SHORTEST_SHARED),
        COSINES=tuple(np.cos(fifths).tolist()),
        SINES=tuple(np.sin(fifths).tolist()),
    )
    matrix = blocks.reshape(tiles, -1)
    count = sum(passes.values())
    *arrays, _, _ = transform(
        tiles,
        matrix,
        matrix.shape,
        (tiles, 2 * roots),
        (tiles, factor_floats),
        cycles=100 * factor_floats + _PASS_CYCLES * (1 + rows * count) * order,
        flops=round(5 * tiles * rows * order * math.log2(length)),
    )
    result = arrays[count % 2]
    return result * (1 / length) if sign > 0 else result


def _passes(length: int) -> dict[int, int]:
    """How many there are of each radix that is used."""
    passes: dict[int, int] = {}
    for radix in (4, 2, 3, 5):
        while length % radix == 0:
            passes[radix] = passes.get(radix, 0) + 1
            length //= radix
    return passes


def _in_four_steps(signals: Tensor, parts: int, sign: int) -> Tensor:
    """A signal is a matrix of `parts` rows. A tile has some of its columns, then a row, and then columns again."""
    count, floats = signals.shape
    tiles = count * parts
    columns = floats // 2 // parts**2
    shape = {"PARTS": parts, "COLUMNS": columns}

    def all_to_all(x: Tensor) -> Tensor:
        return x.reshape(count, parts, parts, -1).transpose(0, 2, 1, 3).reshape(tiles, 1, -1)

    by_row = in_boxes(signals.reshape(tiles, -1), (1, floats // parts))
    by_column = _transformed(all_to_all(by_row), columns, sign)
    constants, factor_floats = _root_tables(floats // 2, sign, digits=3)  # a tile needs only a few of the roots
    first_columns = np.arange(tiles) % parts * columns
    cycles = 100 * (factor_floats + parts) + 10 * floats // parts
    twisted, _ = _TWIST.given(**constants, **shape)(
        tiles, by_column, (tiles, factor_floats), first_columns, cycles=cycles
    )
    by_row = _transformed(all_to_all(twisted), 1, sign)
    (spectra,) = _TRANSPOSE.given(**shape)(tiles, by_row.shape, all_to_all(by_row), cycles=cycles)
    return spectra
