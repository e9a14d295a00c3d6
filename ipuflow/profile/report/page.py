"""The report of one run: its words and its plain tables."""

from collections.abc import Iterator

import numpy as np

from ipuflow.base.markup import Markup, joined, tag
from ipuflow.base.text import counted
from ipuflow.profile.findings import findings, percent, scaled
from ipuflow.profile.record.details import Problems, Stages
from ipuflow.profile.record.tables import length, records
from ipuflow.profile.recording import Recording
from ipuflow.profile.report.cards import cards_section
from ipuflow.profile.report.document import document, filled
from ipuflow.profile.report.payload import payload
from ipuflow.profile.report.quantities import DETAILS, FIGURES, OPERATION, SOURCE, quantities_json
from ipuflow.profile.report.tables import Column, figure, headings, section, table
from ipuflow.target import memory

_SCRIPTS = (
    *("basics", "format", "theme", "tables", "data", "choice", "quantities", "drawing", "chart", "steering"),
    *("time-axis", "timeline-pixels", "timeline-words", "timeline", "tree", "operations", "chip", "roofline"),
    *("memory", "memory-time", "cards", "main"),
)
_LINKS = {name: name.capitalize() for name in ("timeline", "operations", "chip", "roofline", "memory", "build")}
_BLOCK_COLUMNS = (
    Column("name", "Block", "What it holds", is_text=True),
    Column("scope", "Scope", "Where it belongs in your model", is_text=True),
    SOURCE,
    Column("bytes", "Bytes", "On this tile"),
    Column("address", "Address", "Of its first byte"),
    Column("phases", "Phases", "For which it lasts, with both ends included"),
)
_LOOP_KINDS = {
    "repeat": "a fixed count",
    "while": "while a test holds",
    "layers": "rolled layers",
    "stages": "one operation's stages",
}
_LOOP_COLUMNS = (
    Column("operation", "Loop", "The operation that made it", is_text=True),
    Column("kind", "Kind", "What its passes are", is_text=True),
    SOURCE,
    Column("passes", "Passes", "Of its body, each time that it is entered. It is the average, if they differ"),
    Column("entered", "Times entered", "More than 1 if it is inside another loop", is_wide=True),
    Column("first_pass", "Cycles of the first pass", "This is the pass that the timeline shows step by step"),
    Column("total_cycles", "Cycles of all passes", "In the whole run"),
)


def report_html(recording: Recording) -> bytes:
    first, *others = (_card(card, number if recording.others else None) for number, card in enumerate(recording.cards))
    parts = [
        cards_section(recording) if others else "",
        tag("div", first, id="view"),
        *(tag("template", other) for other in others),
        tag("script", Markup(quantities_json()), type="application/json", id="quantities"),
    ]
    origins = [recording.origin] if recording.has_stamps else []
    links = {"cards": "Cards"} | _LINKS if others else _LINKS
    return document(recording.name or "Profile", origins, links, joined(parts), _SCRIPTS)


def _card(recording: Recording, number: int | None) -> Markup:
    """`number` is the card's, if there are several."""
    meanings = (joined([tag("dt", column.heading), tag("dd", column.meaning)]) for column in FIGURES + DETAILS)
    stages = recording.details[Stages]
    return filled(
        "card.html",
        figures=joined(_figures(recording, "Cycles" if number is None else f"Cycles on card {number}")),
        findings=joined(
            tag("li", tag("strong", finding.title), tag("span", finding.text), class_=finding.topic)
            for finding in findings(recording)
        ),
        operation_headings=headings((OPERATION, SOURCE, *FIGURES)),
        meanings=tag("dl", *meanings, class_="facts"),
        loops=_loops(recording),
        block_headings=headings(_BLOCK_COLUMNS),
        reuse=f"{np.count_nonzero(stages.ran == 0)} of {length(stages)} came whole from the cache"
        if length(stages)
        else "",
        stages=_stages(stages),
        data=Markup(payload(recording)),
    )


def _figures(recording: Recording, cycles_label: str) -> Iterator[Markup]:
    cycles = recording.cycles
    clock = recording.file.clock_hz
    operations = recording.operations
    if cycles:
        entries = len(set(operations.entry.to_pylist()))
        calls = f"the last calls of {entries:,} entry points" if entries > 1 else "one call"
        duration = f": {1e6 * cycles / clock:,.1f} µs at {scaled(clock, 'Hz')}" if clock else ""
        yield figure(cycles_label, f"{cycles:,}", calls + duration)
    yield figure("Tiles", f"{len(recording.tiles):,}", counted(length(operations), "operation") if cycles else "")
    if cycles and clock and (flops := float(np.nansum(operations.flops))):
        share = recording.share_of_peak
        note = f"{percent(share)} of the operations' peaks" if share > 0 else ""
        yield figure("Arithmetic", scaled(flops * clock / cycles, "FLOP/s"), note)
    if exchanging := int(operations.exchange_cycles.sum()):
        moved = int(operations.exchanged_bytes.sum())
        note = f"of the cycles; {scaled(moved, 'B')} received" if moved else "of the cycles"
        yield figure("Exchange", percent(exchanging / cycles), note)
    if length(recording.peaks):
        peak = int(recording.peaks.bytes.max())
        note = f"{peak:,} of {memory.SIZE:,} bytes"
        yield figure("Fullest tile", percent(peak / memory.SIZE), note, bool(length(recording.details[Problems])))


def _loops(recording: Recording) -> Markup:
    rows = [row | {"kind": _LOOP_KINDS.get(row["kind"], "")} for row in records(recording.loops)]
    note = "Only the first pass is timed step by step. The later passes' time is shared among the steps"
    return section("loops", "Loops", note, table(_LOOP_COLUMNS, rows)) if rows else Markup()


def _stages(stages: Stages) -> Markup:
    if not length(stages):
        absent = "This profile does not hold its build's stages. The report that ipuflow run --out writes has them."
        return tag("p", absent, class_="absent")
    longest = max(1e-3, stages.seconds.max())

    def with_bar(seconds: float) -> Markup:
        return joined([tag("span", tag("i", style=f"width:{seconds / longest:.2%}"), class_="bar"), f"{seconds:.2f}"])

    columns = (
        Column("name", "Stage", "In the order in which data flows", is_text=True),
        Column("ran", "Ran", "How many of it were computed"),
        Column("cached", "Cached", "How many were found in the cache"),
        Column("seconds", "Seconds", "Summed over its tasks", with_bar),
    )
    return table(columns, records(stages))
