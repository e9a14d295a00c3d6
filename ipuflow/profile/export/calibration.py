"""What each kernel costs, as the database that ipu-stack's planner reads."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints
from ipuflow.base.errors import Error
from ipuflow.formats.profile_file import COMPUTE, ProfileFile
from ipuflow.formats.text_columns import codes_of, matching, values_of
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
    keys: dict[_Key, int] = {}
    groups, costs = map(np.concatenate, zip(*(_costs(file, keys) for _, file in files), strict=True))
    columns = [np.bincount(groups), *percentiles(groups, costs, 0, 50, 95, 100)]
    names = ("samples", "minimumCycles", "medianCycles", "p95Cycles", "maximumCycles")
    measurements = [
        {"key": {"kernel": kernel, "dimensions": dict(dimensions)}, **dict(zip(names, figures, strict=True))}
        for (kernel, dimensions), *figures in sorted(zip(keys, *(column.tolist() for column in columns), strict=True))
    ]
    return {
        "schemaVersion": 1,
        "target": target,
        "buildId": build_id,
        "clockHz": first.clock_hz,
        "measurements": measurements,
    }


def _costs(file: ProfileFile, keys: dict[_Key, int]) -> tuple[Ints, Ints]:
    """The number of each compute sample's key, and its cycles for one call. New keys are added to `keys`."""
    steps = file.steps
    rows = np.flatnonzero((steps.kind == COMPUTE) & matching(steps.kernel, bool))
    codes, firsts = numbered(codes_of(steps.kernel)[rows], codes_of(steps.metadata)[rows])

    def key(row: int) -> _Key:
        entries = steps.metadata[row].as_py()
        dimensions = {entry["name"]: entry["value"] for entry in entries if entry["name"] not in _NOT_DIMENSIONS}
        return steps.kernel[row].as_py(), tuple(sorted(dimensions.items()))

    invocations = steps.named("invocations")
    calls = ints([max(int(text), 1) if re.fullmatch(r"\+?[0-9]{1,18}", text) else 1 for text in values_of(invocations)])
    costs = ceil_div(ints(file.end - file.start), calls[codes_of(invocations)])
    numbers = ints([keys.setdefault(key(row), len(keys)) for row in rows[firsts].tolist()])
    return numbers[codes], costs[rows]
