"""Filtering and grouping a profile's samples, by the rules of ipu-stack's `profile-query`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints
from ipuflow.formats.profile_file import KINDS, ProfileFile
from ipuflow.formats.text_columns import codes_of, mapped, matching, text_column
from ipuflow.profile.record.times import covered, max_by, numbered, percentiles, sum_by

_SORT_FIELDS = {
    "phase-cycles": "phaseCycles",
    "work-cycles": "workCycles",
    "maximum-cycles": "maximumCycles",
    "samples": "sampleCount",
}


@dataclass(frozen=True)
class Query:
    group_by: str = "kernel"
    sort_by: str = "phase-cycles"
    limit: int | None = None
    samples: int = 0
    shared_clock: bool = False
    metadata_key: str = ""
    kind: str | None = None
    kernel: str | None = None
    operation_contains: str = ""
    tiles: Sequence[int] = ()
    phases: Sequence[int] = ()
    at_offset: int | None = None
    metadata: Sequence[tuple[str, str | None]] = ()  # a value of None is any value


def run_query(file: ProfileFile, start: Ints, end: Ints, query: Query) -> dict[str, Any]:
    """The result, with the keys of ipu-stack's JSON."""
    crop = 0 if query.shared_clock else int(start[file.firsts].max(initial=0))
    start, end = np.maximum(start - crop, 0), np.maximum(end - crop, 0)
    rows = np.flatnonzero(_matches(file, start, end, query))
    span = int(end.max(initial=0))
    groups = _groups(file, rows, start[rows], end[rows], query)
    field = _SORT_FIELDS.get(query.sort_by)
    groups.sort(key=lambda group: (-group[field], group["firstOffset"], group["name"]) if field else (group["name"],))
    tiles = file.physical_tile
    longest = rows[np.lexsort((start[rows], tiles[rows], (start - end)[rows]))] if query.samples else rows
    return {
        "clockHz": file.clock_hz,
        "tileCount": len(file.tiles),
        "sampleCount": len(file),
        "matchedSampleCount": len(rows),
        "profileSpanCycles": span,
        "profileSpanMs": _milliseconds(span, file),
        "atOffset": query.at_offset,
        "groups": groups[: query.limit],
        "samples": [
            {
                "physicalTile": int(tiles[row]),
                "offset": int(start[row]),
                "duration": int(end[row] - start[row]),
                "phase": int(file.steps.phase[row]),
                "epoch": int(file.steps.epoch[row]),
                "kind": KINDS[file.steps.kind[row]],
                "operation": file.steps.operation[row].as_py(),
                "kernel": file.steps.kernel[row].as_py(),
                "metadata": file.steps.metadata[row].as_py(),
            }
            for row in longest[: query.samples].tolist()
        ],
    }


def _milliseconds(cycles: int, file: ProfileFile) -> float:
    return cycles * 1000 / file.clock_hz if file.clock_hz else 0.0


def _matches(file: ProfileFile, start: Ints, end: Ints, query: Query) -> NDArray[np.bool_]:
    def has_metadata(entries: list[dict[str, str]]) -> bool:
        return all(
            any(entry["name"] == name and value in (None, entry["value"]) for entry in entries)
            for name, value in query.metadata
        )

    steps = file.steps
    passes = end > start
    passes &= matching(steps.kernel, lambda kernel: query.kernel in (None, kernel))
    passes &= matching(steps.operation, lambda operation: query.operation_contains in operation)
    passes &= matching(steps.metadata, has_metadata)
    if query.kind is not None:
        passes &= steps.kind == KINDS.index(query.kind)
    if query.tiles:
        passes &= np.isin(file.physical_tile, query.tiles)
    if query.phases:
        passes &= np.isin(steps.phase, query.phases)
    if query.at_offset is not None:
        passes &= (start <= query.at_offset) & (query.at_offset < end)
    return passes


def _grouping(file: ProfileFile, query: Query) -> tuple[list[Ints], Callable[[int], tuple[str, dict[str, str]]]]:
    """The columns that tell groups apart, and a function from a sample to its group's name and dimensions."""
    steps = file.steps
    tiles = file.physical_tile
    match query.group_by:
        case "phase":
            return [steps.phase, steps.epoch], lambda row: (
                f"phase {steps.phase[row]}/{steps.epoch[row]}",
                {"epoch": str(steps.epoch[row]), "phase": str(steps.phase[row])},
            )
        case "tile":
            return [tiles], lambda row: (f"tile {tiles[row]}", {"physicalTile": str(tiles[row])})
        case "metadata":
            values = steps.named(query.metadata_key, "(missing)")
            return [codes_of(values)], lambda row: (
                values[row].as_py(),
                {"metadataKey": query.metadata_key, "metadataValue": values[row].as_py()},
            )
    names = {
        "kind": text_column(KINDS, steps.kind),
        "operation": steps.operation,
        "kernel": mapped(steps.kernel, lambda kernel: kernel or "(no kernel)"),
    }[query.group_by]
    return [codes_of(names)], lambda row: (names[row].as_py(), {})


def _groups(file: ProfileFile, rows: Ints, start: Ints, end: Ints, query: Query) -> list[dict[str, Any]]:
    keys, describe = _grouping(file, query)
    group, firsts = numbered(*(key[rows] for key in keys))
    count = len(firsts)
    durations = end - start

    def distinct(*columns: Ints) -> Ints:
        return np.bincount(group[numbered(group, *(column[rows] for column in columns))[1]])

    sizes = np.bincount(group)
    work = sum_by(group, durations, count)
    union = covered(group, start, end, count)
    median, high, greatest = percentiles(group, durations, 50, 95, 100)
    columns = {
        "sampleCount": sizes,
        "tileCount": distinct(file.physical_tile),
        "phaseCount": distinct(file.steps.phase, file.steps.epoch),
        "phaseCycles": union,
        "phaseMs": np.array([_milliseconds(cycles, file) for cycles in union.tolist()]),
        "workCycles": work,
        "meanCycles": work / sizes,
        "averageActiveTiles": work / union,
        "p50Cycles": median,
        "p95Cycles": high,
        "maximumCycles": greatest,
        "firstOffset": -max_by(group, -start, count),
        "lastOffset": max_by(group, end, count),
    }
    figures = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        dict(zip(("name", "dimensions", *columns), (*describe(row), *values), strict=True))
        for row, values in zip(rows[firsts].tolist(), figures, strict=True)
    ]


def query_text(result: dict[str, Any]) -> str:
    lines = [
        "tiles={tileCount} matched={matchedSampleCount}/{sampleCount} spanCycles={profileSpanCycles} "
        "spanMs={profileSpanMs:.6f}".format(**result)
    ]
    lines += (
        "name={0} phases={phaseCount} tiles={tileCount} samples={sampleCount} timelineCycles={phaseCycles} "
        "workCycles={workCycles} range={firstOffset}..{lastOffset} p95={p95Cycles} max={maximumCycles}".format(
            _quoted(group["name"]), **group
        )
        for group in result["groups"]
    )
    lines += (
        "sample tile={physicalTile} range={offset}..{0} cycles={duration} phase={phase}/{epoch} "
        "operation={1} kernel={2}".format(
            sample["offset"] + sample["duration"], _quoted(sample["operation"]), _quoted(sample["kernel"]), **sample
        )
        for sample in result["samples"]
    )
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """As Rust shows a string."""
    escapes = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\0": r"\0"}
    shown = (escapes.get(letter, letter if letter.isprintable() else f"\\u{{{ord(letter):x}}}") for letter in text)
    return f'"{"".join(shown)}"'
