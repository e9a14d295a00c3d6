"""A run's largest costs, in words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.text import counted
from ipuflow.formats.text_columns import is_one_of
from ipuflow.profile.record.details import Blocks, Problems
from ipuflow.profile.record.tables import length, records, take
from ipuflow.profile.recording import Recording
from ipuflow.target import memory

_OPERATIONS = 3
_WORTH_SAYING = 0.05  # of the run


class Finding(NamedTuple):
    topic: str  # compute, exchange, synchronization, memory or problem
    title: str
    text: str


def headline(recording: Recording) -> str:
    tiles = counted(len(recording.tiles), "tile")
    if length(recording.details[Problems]):
        return f"a build that does not fit on {tiles}"
    if not len(recording.file):
        return f"no stamps, on {tiles}"
    origin = {"unknown": "cycles, simulated or measured,"}.get(recording.origin, f"{recording.origin} cycles")
    cards = f"{len(recording.cards):,} cards of " if recording.others else ""
    return f"{recording.whole_cycles:,} {origin} on {cards}{tiles}"


def scaled(value: float, unit: str) -> str:
    """With three digits and a decimal prefix."""
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:,.0f} P{unit}"


def percent(share: float) -> str:
    if share >= 0.0995 or not share:
        return f"{share:.0%}"
    return f"{share:.1%}" if share >= 0.001 else "<0.1%"


def findings(recording: Recording) -> list[Finding]:
    problems = recording.details[Problems].message.to_pylist()
    found = [Finding("problem", "The build does not fit", message) for message in problems]
    is_overall = bool(is_one_of(recording.steps.kind, "overall").any())
    found += _coarseness(recording, is_overall)

    operations = [] if is_overall else [row for row in records(recording.operations) if row["cycles"]]
    costliest = sorted(operations, key=lambda row: -row["cycles"])[:_OPERATIONS]
    found += [_cost(row) for row in costliest if row["share"] >= _WORTH_SAYING or row is costliest[0]]
    return [*found, *_exchange(recording), *_waiting(recording, operations), *_memory(recording)]


def _coarseness(recording: Recording, is_overall: bool) -> Iterator[Finding]:
    if is_overall or (not len(recording.file) and not length(recording.details[Problems])):
        title = "Only the whole call was timed" if is_overall else "Nothing was timed"
        yield Finding("synchronization", title, 'Build with profiling="steps" to see each step on each tile.')


def _at(source: str) -> str:
    return f" ({source})" if source else ""


def _cost(operation: dict[str, Any]) -> Finding:
    cycles = operation["cycles"]
    exchanging = operation["exchange_cycles"]
    text = f"{cycles:,} cycles{_at(operation['source'])}"
    text += f", of which {percent(exchanging / cycles)} are exchange." if exchanging else ", with no exchange."
    if operation["share_of_peak"] > 0:
        text += f" It does {scaled(operation['flops'], 'FLOP')} at {percent(operation['share_of_peak'])} of peak."
    title = f"{operation['operation']} takes {percent(operation['share'])} of the run"
    return Finding("exchange" if 2 * exchanging > cycles else "compute", title, text)


def _exchange(recording: Recording) -> Iterator[Finding]:
    operations = recording.operations
    spans = recording.spans
    total = int(operations.exchange_cycles.sum())
    moved = int(operations.exchanged_bytes.sum())
    if total and total >= _WORTH_SAYING * recording.cycles:
        cycles = np.where(is_one_of(spans.heads.kind, "exchange", "host"), spans.end - spans.start, 0)
        (longest,) = records(take(spans.heads, np.argmax(cycles, keepdims=True)))
        text = f"It delivers {scaled(moved, 'B')}. " if moved else ""
        text += f"The longest is phase {longest['phase']}, for {longest['operation']}: {cycles.max():,} cycles"
        yield Finding(
            "exchange",
            f"Exchange takes {percent(total / recording.cycles)} of the run",
            f"{text}{_at(longest['cause'])}.",
        )


def _waiting(recording: Recording, operations: list[dict[str, Any]]) -> Iterator[Finding]:
    total = sum(operation["waiting"] for operation in operations)
    tiles = len(recording.tiles)
    if total and total >= _WORTH_SAYING * recording.cycles:
        worst = max(operations, key=lambda operation: operation["waiting"])
        text = f"The most, {worst['waiting']:,} cycles, is during {worst['operation']}{_at(worst['source'])}."
        if 0 < worst["tiles"] < 0.9 * tiles:
            text += f" It computes on only {worst['tiles']:,} of the {tiles:,} tiles."
        elif worst["imbalance"] >= 1.1:
            text += f" Its busiest tile computes for {worst['imbalance']:.1f} times as long as the average."
        yield Finding(
            "synchronization", f"The average tile waits for {percent(total / recording.cycles)} of the run", text
        )


def _memory(recording: Recording) -> Iterator[Finding]:
    peaks = recording.peaks
    blocks = recording.details[Blocks]
    if length(peaks):
        tile, size, phase = (int(column[np.argmax(peaks.bytes)]) for column in (peaks.tile, peaks.bytes, peaks.phase))
        is_live = (blocks.tile == tile) & (blocks.first_phase <= phase) & (phase <= blocks.last_phase)
        live = np.flatnonzero(is_live & ~is_one_of(blocks.kind, "gap"))
        (largest,) = records(take(blocks, live[[np.argmax(blocks.bytes[live])]]))
        owner = _at(", ".join(filter(None, (largest["operation"], largest["source"]))))
        yield Finding(
            "memory",
            f"The fullest tile needs {percent(size / memory.SIZE)} of its memory",
            f"Tile {tile} holds {size:,} bytes {f'in phase {phase}' if phase >= 0 else 'from the start'}. "
            f"The largest block is {largest['name']}{owner}, with {largest['bytes']:,}.",
        )
