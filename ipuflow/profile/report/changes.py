"""The report of what has changed from one run to another."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from ipuflow.base.markup import Markup, joined, tag
from ipuflow.profile.changes.comparison import ChangeRow, change_text, compare
from ipuflow.profile.changes.overview import Overview
from ipuflow.profile.report.document import document
from ipuflow.profile.report.tables import Column, figure, section, table
from ipuflow.profile.tables.operations import layer_of

_SCRIPTS = ("basics", "theme", "tables", "changes")
_SIGNED = "{:+,}".format
_AMOUNTS = (
    Column("before", "Before", "In the earlier run"),
    Column("after", "After", "In the later run"),
    Column("change", "Change", "After, less before", _SIGNED, is_signed=True),
    Column("growth", "Relative", "The change, over what it was before", "{:+.1%}".format, is_signed=True),
)
_PLACES = (
    Column("scope", "Scope", "Where it is in your model", is_text=True),
    Column("source", "Source", "The line or the node that made it", is_text=True),
)
_RUN_COLUMNS = (
    Column("time", "Time", "When it ended, in UTC", is_text=True),
    Column("origin", "Origin", "Whether its cycles are simulated or measured", is_text=True),
    Column("tiles", "Tiles", "That it was built for"),
    Column("cycles", "Cycles", "Of its profile"),
    Column("peak_bytes", "Fullest tile", "Its bytes"),
)


def changes_html(title: str, before: Overview, after: Overview, runs: Sequence[Mapping[str, Any]]) -> bytes:
    """`runs` is the history that the two are the last of, if there is one."""
    cycles = compare(before.operations, after.operations)
    sections = {"operations": _changes("operations", "Cycles by operation", "Operation", cycles)}
    if any(row.scope for row in cycles):
        sections["layers"] = _totals("layers", "Layer", cycles, lambda row: layer_of(row.scope) or "(in no scope)")
    sections["kinds"] = _totals("kinds", "Kind", cycles, lambda row: row.kind)
    if before.peak_bytes and after.peak_bytes:
        memory = compare(before.memory, after.memory)
        sections["bytes"] = _changes("bytes", "Bytes, on the tile that has most of each", "Held by", memory)
    if runs:
        rows = [{**run, "time": f"{datetime.fromisoformat(run['time']):%Y-%m-%d %H:%M:%S}"} for run in reversed(runs)]
        sections["runs"] = section("runs", "Runs", "The latest is first", table(_RUN_COLUMNS, rows))

    figures = [
        figure(
            label, f"{new:,}", f"was {old:,}; {new - old:+,} ({change_text(old, new)})" if old != new else "as before"
        )
        for label, old, new in (
            ("Cycles", before.cycles, after.cycles),
            ("Bytes on the fullest tile", before.peak_bytes, after.peak_bytes),
            ("Tiles", before.tiles, after.tiles),
        )
        if old and new
    ]
    content = joined([tag("dl", *figures, class_="figures"), *sections.values()])
    origins = list(dict.fromkeys((before.origin, after.origin)))
    return document(title, origins, {name: name.capitalize() for name in sections}, content, _SCRIPTS)


def _amounts(before: int, after: int) -> dict[str, float]:
    return {"before": before, "after": after, "change": after - before, "growth": after / before - 1 if before else 0}


def _changes(name: str, heading: str, label: str, changes: list[ChangeRow]) -> Markup:
    def marked(row: ChangeRow) -> str:
        if not row.was:
            return f"{row.operation} (new)"
        return row.operation if row.after or not row.before else f"{row.operation} (gone)"

    rows = [
        row._asdict() | _amounts(row.before, row.after) | {"operation": marked(row)} for row in changes if row.change
    ]
    columns = (Column("operation", label, "Its name in the later run", is_text=True), *_PLACES, *_AMOUNTS)
    content = table(columns, rows) if rows else tag("p", "None has changed.", class_="absent")
    return section(name, heading, f"{len(rows):,} of {len(changes):,} have changed", content)


def _totals(name: str, label: str, changes: list[ChangeRow], group_of: Callable[[ChangeRow], str]) -> Markup:
    groups: dict[str, list[ChangeRow]] = {}
    for row in changes:
        groups.setdefault(group_of(row), []).append(row)
    rows: list[dict[str, Any]] = [
        {"group": group, **_amounts(sum(row.before for row in own), sum(row.after for row in own))}
        for group, own in groups.items()
    ]
    rows.sort(key=lambda row: -abs(row["change"]))
    columns = (Column("group", label, "The sum of its operations", is_text=True), *_AMOUNTS)
    return section(name, f"Cycles by {label.lower()}", "", table(columns, rows))
