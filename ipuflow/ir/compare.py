"""Comparing a run's outputs with a NumPy evaluation of its graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.evaluate import NoReferenceError, References, Value, evaluate
from ipuflow.ir.nodes import DEFAULT_ENTRY, Computation
from ipuflow.ir.primitives.host import SEND

# A tolerance holds for chains of up to this many operators. Independent rounding errors add in quadrature, so a
# longer chain is allowed the square root of its extra length.
_CHAIN = 5
# After a comparison or the like, a few elements may rightly go the other way. More than this share is a failure.
_DOUBTFUL_SHARE = 0.02


@dataclass(frozen=True)
class Check:
    passed: bool | None
    max_error: float | None = None  # the largest error, over the largest magnitude in the reference
    reason: str = ""


def compare(
    computation: Computation,
    arrays: Mapping[str, AnyArray],
    outputs: Mapping[str, AnyArray],
    entry: str = DEFAULT_ENTRY,
    references: References | None = None,
) -> Check:
    try:
        expected = evaluate(computation, arrays, entry, references)
    except NoReferenceError as error:
        return Check(None, reason=str(error))
    checks = [judge(f'output "{name}"', outputs[name], value) for name, value in expected.items()]
    streams = (name for name in computation.named(SEND) if name in outputs)
    checks += [
        Check(None, reason=f'stream "{name}" is not checked; give Pipeline a check function') for name in streams
    ]
    verdicts = {check.passed for check in checks}
    passed = False if False in verdicts else None if None in verdicts else True
    errors = [check.max_error for check in checks if check.max_error is not None]
    return Check(passed, max(errors, default=None), "; ".join(check.reason for check in checks if check.reason))


def judge(what: str, actual: AnyArray, value: Value) -> Check:
    expected = value.array
    if expected is None:
        return Check(None, reason=f"{what} cannot be checked: {value.doubt}")
    is_float = expected.dtype.kind == "f"
    allowed = value.tolerance * math.sqrt(max(1, value.depth / _CHAIN)) * is_float
    finite = np.isfinite(expected) & np.isfinite(actual)
    reference = expected[finite].astype(np.float64)
    error = np.abs(actual[finite] - reference)
    # Below the smallest normal number, precision is absolute rather than relative.
    floor = float(np.finfo(expected.dtype).smallest_normal) if is_float else 1.0
    scale, largest = max(_rms(reference), floor), float(error.max(initial=0) / np.abs(reference).max(initial=floor))

    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=is_float):
        return Check(False, largest, f"{what} and NumPy disagree about which values are NaN or infinite")
    if (rms := _rms(error) / scale) <= allowed:
        return Check(True, largest)
    reason = f"{what} differs from NumPy by {rms:.2g} of its RMS, and {allowed:.2g} is allowed"
    stray = int(np.count_nonzero(error > allowed * np.maximum(scale, np.abs(reference))))
    if value.doubt and stray <= math.ceil(_DOUBTFUL_SHARE * expected.size):
        return Check(None, largest, f"{reason}, but only in {stray:,} of {expected.size:,} elements, and {value.doubt}")
    return Check(False, largest, reason)


def _rms(values: AnyArray) -> float:
    return float(np.linalg.norm(values)) / math.sqrt(max(1, values.size))
