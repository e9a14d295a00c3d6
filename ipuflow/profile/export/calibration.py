"""What each kernel costs, as the database that ipu-stack's planner reads."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.base.errors import Error
from ipuflow.formats.coded import Coded, concatenate
from ipuflow.formats.profile_file import COMPUTE, ProfileFile
from ipuflow.profile.record.times import numbered, percentiles

_Key = tuple[str, tuple[tuple[str, str], ...]]
_NOT_DIMENSIONS = ("reason", "value", "invocations")


class CalibrationError(Error):
    """Profiles cannot be put together."""


def calibrate(files: Sequence[tuple[str, ProfileFile]], target: str, build_id: str) -> dict[str, Any]:
    (first_name, first), *others = files
    for name, file in others:
        if file.clock_hz != first.clock_hz:
            raise CalibrationError(
                f"{name} has a clock of {file.clock_hz:,} Hz and {first_name} one of {first.clock_hz:,} Hz; "
                "calibrate them apart"
            )
    parts = [_costs(file) for _, file in files]
    keys, costs = concatenate(keys for keys, _ in parts), np.concatenate([costs for _, costs in parts])
    columns = [np.bincount(keys.codes), *percentiles(keys.codes, costs, 0, 50, 95, 100)]
    names = ("samples", "minimumCycles", "medianCycles", "p95Cycles", "maximumCycles")
    measurements = [
        {"key": {"kernel": kernel, "dimensions": dict(dimensions)}, **dict(zip(names, figures, strict=True))}
        for (kernel, dimensions), *figures in sorted(
            zip(keys.values, *(each.tolist() for each in columns), strict=True)
        )
    ]
    return {
        "schemaVersion": 1,
        "target": target,
        "buildId": build_id,
        "clockHz": first.clock_hz,
        "measurements": measurements,
    }


def _costs(file: ProfileFile) -> tuple[Coded[_Key], Ints]:
    steps = file.steps
    rows = np.flatnonzero((steps.kind == COMPUTE) & steps.kernel.where(bool))
    codes, firsts = numbered(steps.kernel.codes[rows], steps.metadata.codes[rows])

    def key(row: int) -> _Key:
        dimensions = {each.name: each.value for each in steps.metadata[row] if each.name not in _NOT_DIMENSIONS}
        return steps.kernel[row], tuple(sorted(dimensions.items()))

    invocations = steps.named("invocations")
    calls = ints([max(int(text), 1) if re.fullmatch(r"\+?[0-9]{1,18}", text) else 1 for text in invocations.values])
    costs = ceil_div(ints(file.end - file.start), calls[invocations.codes])
    return Coded.of(map(key, rows[firsts].tolist())).take(codes), costs[rows]
