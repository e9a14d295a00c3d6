"""Weights that are packed in 4 or 8 bits: how they lie in memory, and how floats are quantised to them.

A weight matrix has `columns` rows of `inner` elements, as PyTorch's Linear stores it. Each row is cut into *groups*,
and an element is `(code - zero point) * scale`, with the scale and the zero point of its group. FP8 codes are floats,
and have no zero point.

One uint16 tensor holds it all, so whatever moves the codes moves their scales too. It has a row for every 16 columns,
with these lines for each group in turn:

    1 line                the 16 columns' scales, in FP16
    1 line, or none       their zero points, in FP16
    4 lines, repeated     a 64-bit word of codes for each column. Column c has word c // 4 of line c % 4
"""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, ceil_div
from ipuflow.target.dtypes import DataError, numpy_dtype
from ipuflow.target.layout import LINE

BITS = {"float8": 8, "int8": 8, "int4": 4}  # by format
LARGEST_GROUP = 4096
LINES_FOR_A_WORD = 4  # of each of 16 columns

_LARGEST_HALF = 65504
_FP8 = "float8_e4m3fnuz"
_LARGEST_FP8 = 240
# The elements whose int4 codes are in the high halves of a word's bytes. The last eight are in the low halves.
_HIGH_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
_ELEMENTS_AT_ONCE = 1 << 18  # that are quantised, so that the temporaries stay in the host's cache


class Packing(NamedTuple):
    format: str  # one of BITS
    columns: int
    inner: int
    group: int = 32  # elements that share a scale: a multiple of 16
    has_zero_points: bool = False  # without them, the zero point of an integer format is its middle code

    @property
    def bits(self) -> int:
        return BITS[self.format]

    @property
    def groups(self) -> int:
        """In a column."""
        return ceil_div(self.inner, self.group)

    @property
    def words(self) -> int:
        """Of codes, in one group of one column."""
        return self.group * self.bits // 64

    @property
    def header_lines(self) -> int:
        return 2 if self.has_zero_points else 1

    @property
    def group_lines(self) -> int:
        """That one group of 16 columns takes."""
        return self.header_lines + LINES_FOR_A_WORD * self.words

    @property
    def shape(self) -> tuple[int, int]:
        """Of the uint16 tensor."""
        return ceil_div(self.columns, LINE), self.groups * self.group_lines * LINE

    @property
    def middle_code(self) -> int:
        return 0 if self.format == "float8" else 1 << self.bits - 1

    @property
    def kernel_suffix(self) -> str:
        """Of the routines in device/ that read it."""
        return f"{self.format}_zero_points" if self.has_zero_points else self.format

    def problem(self) -> str:
        """What is wrong with it, if anything is."""
        if self.format not in BITS:
            return f"weights cannot be packed as {self.format!r:.40}; use {' or '.join(BITS)}"
        if self.group not in range(LINE, LARGEST_GROUP + 1, LINE):
            return f"a group cannot have {self.group!r:.40} weights; use a multiple of {LINE}, up to {LARGEST_GROUP:,}"
        if self.format == "float8" and self.has_zero_points:
            return "float8 weights have no zero points; leave them out"
        return ""


def place_of_code(packing: Packing, element: int) -> tuple[int, int, int]:
    """For one of 16 elements of a column: its word among theirs, its byte in that word, and its lowest bit there."""
    if packing.bits == 8:
        return element // 8, element % 8, 0
    return (0, _HIGH_NIBBLES.index(element), 4) if element in _HIGH_NIBBLES else (0, element - 8, 0)


def quantize(weights: AnyArray, packing: Packing) -> AnyArray:
    """Pack floats of shape (columns, inner), each rounded to the nearest value that its group's scale allows."""
    packed = np.empty(packing.shape, np.uint16)
    strips = max(1, _ELEMENTS_AT_ONCE // (LINE * packing.inner))
    for first in range(0, len(packed), strips):
        rows = weights[first * LINE : (first + strips) * LINE].astype(np.float32)
        part = packing._replace(columns=len(rows))
        codes, scales = _nearest_codes(_in_groups(rows, part, 0), packing)
        packed[first : first + strips] = pack(codes.reshape(len(rows), -1), scales, None, part)
    return packed


def _nearest_codes(groups: AnyArray, packing: Packing) -> tuple[AnyArray, AnyArray]:
    """The codes, and the scales. Integers have one more negative code, so a group's largest magnitude gets that."""
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(axis=-1)[..., None], axis=-1)
    if not (np.abs(extremes) <= _LARGEST_HALF).all():
        raise DataError(f"a weight is NaN, or is beyond FP16's {_LARGEST_HALF:,}, so it cannot be quantised")
    middle = packing.middle_code
    scales = _rounded_outwards(extremes / (-middle or _LARGEST_FP8))
    steps = groups / np.where(scales == 0, np.float32(1), scales)
    if packing.format == "float8":
        return steps.astype(numpy_dtype(_FP8)).view(np.uint8), scales[..., 0]
    steps += middle + 0.5  # the conversion then rounds down
    return np.minimum(steps, 2 * middle - 1, out=steps).astype(np.uint8), scales[..., 0]


def _rounded_outwards(scales: AnyArray) -> AnyArray:
    """To FP16. A scale that was rounded towards zero would clip its group."""
    halves = scales.astype(np.float16)
    rounded: AnyArray = (halves.view(np.uint16) + (np.abs(halves) < np.abs(scales))).view(np.float16)
    return rounded


def pack(codes: AnyArray, scales: AnyArray, zero_points: AnyArray | None, packing: Packing) -> AnyArray:
    """From unsigned `codes` of shape (columns, inner), and `scales` and `zero_points` of shape (columns, groups).

    Zero points are whole numbers in the range of the codes. Scales are rounded to FP16.
    """
    if zero_points is not None and not np.isin(zero_points, range(1 << packing.bits)).all():
        raise DataError(f"zero points must be whole numbers from 0 to {(1 << packing.bits) - 1}")
    zeros = np.asarray(packing.middle_code if zero_points is None else zero_points, np.float32)
    farthest = _LARGEST_FP8 if packing.format == "float8" else np.maximum(zeros, (1 << packing.bits) - 1 - zeros)
    if not (np.abs(scales.astype(np.float32)) * farthest <= 1 << 16).all():  # FP16's largest, rounded up
        raise DataError(f"a scale is NaN, or gives weights beyond FP16's {_LARGEST_HALF:,}, so they cannot be packed")

    data = _in_groups(codes.astype(np.uint8, copy=False), packing, packing.middle_code)
    if packing.bits == 4:
        sixteens = data.reshape(-1, 16)
        data = sixteens[:, 8:] | sixteens[:, _HIGH_NIBBLES] << 4
    words = np.ascontiguousarray(data).reshape(packing.columns, -1).view(np.uint64)

    packed = np.zeros(packing.shape, np.uint16)
    headers, stored_words = _parts(packed, packing)
    for line, values in zip(range(packing.header_lines), (scales, np.broadcast_to(zeros, scales.shape)), strict=False):
        headers[..., line] = _whole_strips(values).reshape(headers.shape[:-1])
    stored_words[...] = _whole_strips(words).reshape(stored_words.shape)
    return packed


def unpack(packed: AnyArray, packing: Packing) -> AnyArray:
    """The weights, of shape (columns, inner). FP32 holds them exactly."""
    headers, words = _parts(np.ascontiguousarray(packed, np.uint16), packing)
    data = np.ascontiguousarray(words).view(np.uint8)
    if packing.bits == 4:
        pairs = data.reshape(-1, 8)
        data = np.empty((len(pairs), 16), np.uint8)
        data[:, 8:] = pairs & 15
        data[:, _HIGH_NIBBLES] = pairs >> 4
    codes = data.view(numpy_dtype(_FP8)) if packing.format == "float8" else data
    values = codes.astype(np.float32).reshape(*headers.shape[:-1], packing.group)
    values -= headers[..., 1:] if packing.has_zero_points else packing.middle_code
    values *= headers[..., :1]
    return values.reshape(len(packed) * LINE, -1)[: packing.columns, : packing.inner]


def _parts(packed: AnyArray, packing: Packing) -> tuple[AnyArray, AnyArray]:
    """Views of the headers, by strip, column, group and line, and the words, by strip, c // 4, c % 4, group, word."""
    lines = packed.reshape(len(packed), packing.groups, packing.group_lines, LINE)
    headers = lines[:, :, : packing.header_lines].view(np.float16)
    words = lines[:, :, packing.header_lines :].view(np.uint64)
    by_word = words.reshape(len(packed), packing.groups, packing.words, LINES_FOR_A_WORD, -1)
    return headers.transpose(0, 3, 1, 2), by_word.transpose(0, 4, 3, 1, 2)


def _in_groups(rows: AnyArray, packing: Packing, padding: int) -> AnyArray:
    if missing := packing.groups * packing.group - rows.shape[1]:
        rows = np.pad(rows, [(0, 0), (0, missing)], constant_values=padding)
    return rows.reshape(len(rows), packing.groups, packing.group)


def _whole_strips(rows: AnyArray) -> AnyArray:
    return np.pad(rows, [(0, -len(rows) % LINE), (0, 0)]) if len(rows) % LINE else rows
