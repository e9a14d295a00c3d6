"""The report's words and tables."""

import base64
import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.markup import Markup, joined, tag
from ipuflow.base.text import counted
from ipuflow.profile.findings import findings, percent, scaled
from ipuflow.profile.record.details import Stages
from ipuflow.profile.record.tables import length, records
from ipuflow.profile.recording import Recording
from ipuflow.profile.report.payload import payload
from ipuflow.target import memory

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("data", "drawing", "time-axis", "steering", "timeline", "tables", "chip", "roofline", "memory", "main")
_ORIGINS = {
    "simulated": ("Simulated", "These cycles come from ipuflow's simulator, and not from a card"),
    "measured": ("Measured", "These cycles were measured on a card"),
    "unknown": ("Simulated or measured", "The profile does not say where it ran"),
}


class Column(NamedTuple):
    field: str
    heading: str
    meaning: str
    show: Callable[[Any], str] = "{:,}".format

    def text(self, row: dict[str, Any]) -> str:
        value = row[self.field]
        if isinstance(value, str):
            return value
        return self.show(value) if value and math.isfinite(value) else "\N{EN DASH}"


OPERATION_COLUMNS = (
    Column("operation", "Operation", "Click a row to pick it out in the charts"),
    Column("source", "Source", "The line that made it"),
    Column("cycles", "Cycles", "How much it adds to the run"),
    Column("share", "Share", "Of the run's cycles", percent),
    Column("compute_cycles", "Compute", "Its cycles in compute steps"),
    Column("exchange_cycles", "Exchange", "Its cycles in exchanges"),
    Column("waiting", "Waiting", "Its cycles in which the average tile has nothing to do"),
    Column(
        "imbalance", "Imbalance", "The busiest tile's compute over the average", "{:.2f}\N{MULTIPLICATION SIGN}".format
    ),
    Column("flops", "Work", "Floating-point operations", lambda value: scaled(value, "FLOP")),
    Column("share_of_peak", "Of peak", "Of what all the tiles could do in its cycles", percent),
    Column("exchanged_bytes", "Delivered", "The bytes that tiles received", lambda value: scaled(value, "B")),
)
_STAGE_COLUMNS = (
    Column("name", "Stage", "In the order in which data flows"),
    Column("ran", "Ran", "How many of it were computed"),
    Column("cached", "Cached", "How many were found in the cache"),
    Column("seconds", "Seconds", "Summed over its tasks", "{:.2f}".format),
)


def report_html(recording: Recording) -> bytes:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    label, meaning = _ORIGINS[recording.origin]
    page = Template(_asset("page.html")).substitute(
        title=joined([recording.name or "Profile"]),
        origin=tag("span", label, class_=f"badge {recording.origin}", title=meaning) if len(recording.file) else "",
        figures=joined(_figures(recording)),
        findings=joined(
            tag("li", tag("strong", finding.title), tag("span", finding.text), class_=finding.topic)
            for finding in findings(recording)
        ),
        operations=_operations(recording),
        stages=_stages(recording),
        data=payload(recording),
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _figures(recording: Recording) -> Iterator[Markup]:
    def figure(label: str, value: str, note: str) -> Markup:
        return tag("div", tag("dt", label), tag("dd", value), tag("dd", note, class_="note"), class_="card")

    cycles = recording.cycles
    clock = recording.file.clock_hz
    operations = recording.operations
    if cycles:
        yield figure(
            "Cycles", f"{cycles:,}", f"{1e6 * cycles / clock:,.1f} µs at {scaled(clock, 'Hz')}" if clock else ""
        )
    yield figure("Tiles", f"{len(recording.tiles):,}", counted(len(recording.file), "sample"))
    if cycles and clock and (flops := float(np.nansum(operations.flops))):
        share = recording.share_of_peak
        yield figure(
            "Arithmetic", scaled(flops * clock / cycles, "FLOP/s"), f"{percent(share)} of peak" if share > 0 else ""
        )
    if exchanging := int(operations.exchange_cycles.sum()):
        moved = int(operations.exchanged_bytes.sum())
        yield figure(
            "Exchange", percent(exchanging / cycles), f"{scaled(moved, 'B')} delivered" if moved else "of the run"
        )
    if length(recording.peaks):
        peak = int(recording.peaks.bytes.max())
        yield figure("Fullest tile", percent(peak / memory.SIZE), f"{peak:,} of {memory.SIZE:,} bytes")


def _bar(*parts: tuple[str, float]) -> Markup:
    return tag("div", *(tag("i", class_=kind, style=f"width:{share:.2%}") for kind, share in parts), class_="bar")


def _operations(recording: Recording) -> Markup:
    rows = sorted(records(recording.operations), key=lambda row: -row["cycles"])
    longest = max([1, *(row["cycles"] for row in rows)])

    def bar(row: dict[str, Any]) -> Markup:
        return _bar(("compute", row["compute_cycles"] / longest), ("exchange", row["exchange_cycles"] / longest))

    return _table(OPERATION_COLUMNS, rows, "cycles", bar, "Nothing was timed.")


def _stages(recording: Recording) -> Markup:
    rows = records(recording.details[Stages])
    longest = max([1e-3, *(row["seconds"] for row in rows)])
    absent = "This profile does not hold its build's stages. The report that ipuflow run --out writes has them."
    return _table(_STAGE_COLUMNS, rows, None, lambda row: _bar(("stage", row["seconds"] / longest)), absent, "seconds")


def _table(
    shown: tuple[Column, ...],
    rows: list[dict[str, Any]],
    sorted_by: str | None,
    bar: Callable[[dict[str, Any]], Markup],
    absent: str,
    bar_after: str = "share",
) -> Markup:
    if not rows:
        return tag("p", absent, class_="absent")

    def line(cell: Callable[[Column], Markup], extra: Markup) -> list[Markup]:
        cells = [cell(column) for column in shown]
        cells.insert(1 + [column.field for column in shown].index(bar_after), extra)
        return cells

    def side(column: Column) -> str:
        return "text" if isinstance(rows[0][column.field], str) else "number"

    def heading(column: Column) -> Markup:
        order = "descending" if column.field == sorted_by else None
        return tag("th", tag("button", column.heading, title=column.meaning), class_=side(column), aria_sort=order)

    def body_row(row: dict[str, Any]) -> Markup:
        def cell(column: Column) -> Markup:
            key = None if side(column) == "text" else row[column.field]
            return tag("td", column.text(row), class_=side(column), data_value=key)

        return tag("tr", *line(cell, tag("td", bar(row), class_="picture")))

    head = tag("thead", tag("tr", *line(heading, tag("td"))))
    return tag("div", tag("table", head, tag("tbody", *map(body_row, rows))), class_="scroll")
