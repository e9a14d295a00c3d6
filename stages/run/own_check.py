"""A run's outputs against the user's own check."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import stage
from ipuflow.ir.compare import Check
from ipuflow.stages.run.functions import FunctionError, line_of, reporting
from ipuflow.stages.run.load import Run


@stage
def check(function: Callable[..., Any], run: Run, wanted: dict[str, dict[str, AnyArray]]) -> Check:
    """`wanted` holds the inputs, the parameters or both, if the function has arguments of those names."""
    with reporting("check"):
        try:
            verdict = function(_copied(run.outputs), **{name: _copied(arrays) for name, arrays in wanted.items()})
        except AssertionError as error:
            return Check(False, reason=f"the check failed at {line_of(error)}{str(error).strip() or 'an assertion'}")
    passed, error_size = verdict if isinstance(verdict, tuple) and len(verdict) == 2 else (verdict, None)
    if not isinstance(passed, bool | np.bool_ | None) or not isinstance(error_size, numbers.Real | None):
        fix = "assert, or return a bool, or a bool and the largest error"
        raise FunctionError(f"the check function gave {verdict!r:.60}; it must {fix}")
    has_passed = passed is None or bool(passed)
    largest = float(error_size) if error_size is not None and math.isfinite(error_size) else None
    return Check(has_passed, largest, "" if has_passed else "the check function returned False")


def _copied(arrays: dict[str, AnyArray]) -> dict[str, AnyArray]:
    return {name: array.copy() for name, array in arrays.items()}
