"""What all of attention's kernels share: how scores are scaled and masked, and how their source text is filled in."""

import math
import re

import numpy as np

from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.products.planner.schedule import SoftmaxOptions
from ipuflow.target.layout import LINE

VECTOR = {"float16": "f16v4", "float32": "f32v2"}
PAIR = {"float16": "f16v2", "float32": "f32v2", "bool": "i32v2"}
LOWEST = float(np.finfo(np.float32).min)
_LEAST_LATE_SCALE = 2.0**-20  # by which a mask's fill is divided

ACCUMULATORS = """
def clear_accumulators():
    asm("uput $FP_CLR, {0}", bitcast(8, float32))


def next_accumulators():
    return asm("f32v2gina {0}, $azeros, 0", returns=f32v2)
"""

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


def mask_axes(scores: Sharded, mask: Sharded | None) -> tuple[tuple[int, int, int], ...]:
    """For each axis along which the mask varies: the scores' stride and extent, and the mask's stride."""
    layout = scores.layout
    return tuple(
        (int(layout.strides[axis]), extent, int(mask.layout.strides[axis]))
        for axis, extent in enumerate(layout.block[:-1])
        if mask and extent > 1 and mask.layout.shape[axis] > 1
    )


def score_constants(scores: Sharded, mask: Sharded | None, options: SoftmaxOptions) -> dict[str, object]:
    """How scores are scaled and masked. A mask is read in pairs."""
    mask_dtype = mask.dtype if mask else None
    scale = late_scale(options, mask_dtype)
    fill = np.float32(options.fill if math.isinf(options.fill) else np.clip(options.fill / scale, LOWEST, -LOWEST))
    return {
        "SCALED_FIRST": is_scaled_first(options, mask_dtype),
        "FIRST_SCALE": options.scale,
        "SCALE": scale,
        "MASK": PAIR[mask.dtype if mask else "float32"],
        "MASK_ADDS": mask is not None and mask.dtype != "bool",
        "MASK_SELECTS": mask is not None and mask.dtype == "bool",
        "FILL_BITS": int(fill.view(np.int32)),
        "MASK_STRIP": int(mask.layout.strides[-1]) * LINE // 2 if mask else 0,
        "MASK_AXES": mask_axes(scores, mask),
    }


def is_scaled_first(options: SoftmaxOptions, mask_dtype: str | None) -> bool:
    """A positive scale can wait until the greatest score has been taken off, unless a mask must be added after it."""
    if mask_dtype == "bool":
        return not _LEAST_LATE_SCALE <= options.scale <= 1
    return mask_dtype is not None or options.scale <= 0


def late_scale(options: SoftmaxOptions, mask_dtype: str | None) -> float:
    """The factor from a difference of scores to the logarithm of a weight."""
    return 1.0 if is_scaled_first(options, mask_dtype) else options.scale


def specialised(text: str, **constants: object) -> str:
    return re.sub(r"(?<!\$)\b[A-Z_]{2,}\b", lambda name: str(constants[name[0]]), text)
