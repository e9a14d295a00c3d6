"""The second look at float16 sums, after the quick code that made them has raised a flag.

The chip's conversion to float16 gives 65,504 both for a number that is too large and for an infinity. The parts of
each sum are still there, so this adds them up again in float32, to raise an error for the one and restore the other.
Float16 partial sums are made in a mode that turns both into NaN, which no later addition can hide.
"""

from ipuflow.compiler.kernelgen.kernel_writer import vector_type
from ipuflow.compiler.kernelgen.padding import elements_source
from ipuflow.formats.error_codes import ErrorCode
from ipuflow.target.layout import LINE, Layout

_REVIEW = """
def review(out, {first}parts, lines, count, part_lines, last):
    for line in parallel(lines):
        words = (out + 8 * line).view(f16v4)
        size = words[0]
        for word in unrolled(1, 4):
            size = asm("f16v4absadd {{0}}, {{1}}, {{2}}", size, words[word], returns=f16v4)
        if not sum(size) < 65504:
            elements = elements_in(line, last)
            for pair in range((elements + 1) >> 1):
                at = 8 * line + pair
                total = f32v2({start})
                for part in range(count):
                    total += parts[at + 8 * part_lines * part]
                result = out[at]
                if any(({failure}) & (i32v2(0, 1) + 2 * pair < elements)):
                    _raise_error({code})
                is_infinite = (abs(total) >= {too_large}) & ~isnan(result)
                out[at] = where(is_infinite, where(total > 0, f16v2(inf), -inf), result)
"""

# Padding matters only to errors. Without those, one kernel serves every layout.
_WHOLE_LINES = f"""
def elements_in(line, last):
    return {LINE}
"""

_FINISH = """
@_after("{routine}_workers")
def kernel(out: InOut[f16v2], {arrays}, lines: int, count: int, pitch: int, last: int):
    review(out, {names}, lines, count, pitch, last)
"""


def review_source(
    layout: Layout, parts_dtype: str, raises: bool, is_mean: bool = False, has_first: bool = False
) -> str:
    """The helper `review`, for a result in `layout`. Both arrays hold pairs, and parts lie `part_lines` apart.

    With `is_mean` the result is a weighted mean of float16 values, which cannot itself be too large. With
    `has_first`, one more part lies in an array of its own. Unless it `raises`, an overflow is an infinity or a NaN.
    """
    failures = [] if is_mean else ["(abs(total) >= 65520) & (abs(total) < inf)"]
    code = ErrorCode.FLOAT16_OVERFLOW
    if parts_dtype == "float16":
        failures.append("isnan(total)")
        code = ErrorCode.PARTIAL_SUM_OVERFLOW
    first = {"first": "first, ", "start": "first[at]"} if has_first else {"first": "", "start": "0"}
    failure = " | ".join(failures) if failures and raises else "False"
    too_large = "inf" if is_mean else "65520"
    elements = elements_source(layout) if raises else _WHOLE_LINES
    return elements + _REVIEW.format(failure=failure, code=int(code), too_large=too_large, **first)


def finishing_source(routine: str, layout: Layout, parts_dtype: str, raises: bool, has_first: bool) -> str:
    """A kernel that runs a routine of device/sum.S, and then takes the second look if need be."""
    names = ["first", "parts"] if has_first else ["parts"]
    arrays = ", ".join(f"{name}: In[{vector_type(parts_dtype, 2)}]" for name in names)
    finish = _FINISH.format(routine=routine, arrays=arrays, names=", ".join(names))
    return review_source(layout, parts_dtype, raises, has_first=has_first) + finish
