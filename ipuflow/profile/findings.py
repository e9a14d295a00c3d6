"""A run's largest costs, in words."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.text import counted
from ipuflow.formats.text_columns import is_one_of
from ipuflow.ir.nodes import PHASES
from ipuflow.profile.record.details import Blocks, Problems
from ipuflow.profile.record.tables import length, records, take
from ipuflow.profile.recording import Recording
from ipuflow.target import memory

_OPERATIONS = 3
_KINDS = 4
_MANY_OPERATIONS = 12
_WORTH_SAYING = 0.05  # of the run


class Finding(NamedTuple):
    topic: str  # compute, exchange, synchronization, memory, overflow or problem
    title: str
    text: str


def headline(recording: Recording) -> str:
    tiles = counted(len(recording.tiles), "tile")
    if length(recording.details[Problems]):
        return f"a build that does not fit on {tiles}"
    cards = f"{len(recording.cards):,} cards of " if recording.others else ""
    if not recording.has_stamps:
        return f"no stamps, on {cards}{tiles}"
    origin = {"unknown": "cycles, simulated or measured,"}.get(recording.origin, f"{recording.origin} cycles")
    return f"{recording.whole_cycles:,} {origin} on {cards}{tiles}"


def scaled(value: float, unit: str) -> str:
    """With three digits and a decimal prefix."""
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:,.0f} P{unit}"


def percent(share: float) -> str:
    """A half is rounded up, as the report's scripts do."""
    if share >= 0.0995 or not share:
        return f"{math.floor(100 * share + 0.5)}%"
    return f"{math.floor(1000 * share + 0.5) / 10:.1f}%" if share >= 0.001 else "<0.1%"


def findings(recording: Recording) -> list[Finding]:
    """Of one card."""
    problems = recording.details[Problems].message.to_pylist()
    found = [Finding("problem", "The build does not fit", message) for message in problems]
    is_overall = bool(is_one_of(recording.spans.heads.kind, "overall").any())
    found += _coarseness(recording, is_overall)

    rows = zip(records(recording.operations), recording.titles, strict=True)
    operations: list[dict[str, Any]] = [
        row | {"title": title} for row, title in rows if row["cycles"] and not is_overall
    ]
    found += _training(operations)
    found += _kinds(operations)
    costliest = _costliest(operations)
    found += [_cost(row) for row in costliest if row["share"] >= _WORTH_SAYING or row is costliest[0]]
    return [*found, *_exchange(recording, operations), *_waiting(recording, operations), *_memory(recording)]


def _coarseness(recording: Recording, is_overall: bool) -> Iterator[Finding]:
    if is_overall or (not len(recording.file) and not length(recording.details[Problems])):
        title = "Only the whole call was timed" if is_overall else "Nothing was timed"
        yield Finding("synchronization", title, 'Build with profiling="steps" to see each step on each tile.')


def _at(place: str) -> str:
    return f" ({place})" if place else ""


def _named(operation: dict[str, Any]) -> str:
    return f"{operation['title']}{_at(operation['scope'] or operation['source'])}"


def _shares(operations: list[dict[str, Any]], field: str) -> dict[str, float]:
    """Of the run, for each value of a field."""
    shares: dict[str, float] = defaultdict(float)
    for operation in operations:
        shares[operation[field]] += operation["share"]
    return shares


def _training(operations: list[dict[str, Any]]) -> Iterator[Finding]:
    shares = _shares(operations, "training")
    if len(shares) > 1:
        listed = ", ".join(f"{phase} {percent(shares[phase])}" for phase in PHASES if phase in shares)
        yield Finding("compute", "The phases of the training step", f"{listed.capitalize()} of the run.")


def _kinds(operations: list[dict[str, Any]]) -> Iterator[Finding]:
    """In a model of many layers, no one operation stands out."""
    shares = sorted(_shares(operations, "kind").items(), key=lambda item: -item[1])
    if len(operations) >= _MANY_OPERATIONS and len(shares) > 1:
        (kind, share), *others = shares[:_KINDS]
        count = counted(sum(operation["kind"] == kind for operation in operations), f"{kind} operation")
        listed = ", ".join(f"{name} {percent(own)}" for name, own in others)
        yield Finding(
            "compute", f"By kind, {kind} takes {percent(share)} of the run", f"It has {count}. Next: {listed}."
        )


def _costliest(operations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of the same operation in many layers, only one is worth naming."""
    unlike: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in sorted(operations, key=lambda row: -row["cycles"]):
        place = re.sub(r"\d+", "", row["scope"]) or row["operation"]
        unlike.setdefault((place, row["kind"], row["shapes"], row["training"]), row)
    return list(unlike.values())[:_OPERATIONS]


def _cost(operation: dict[str, Any]) -> Finding:
    cycles = operation["cycles"]
    exchanging = operation["exchange_cycles"]
    text = f"{cycles:,} cycles{_at(operation['scope'] or operation['source'])}"
    text += f", of which {percent(exchanging / cycles)} are exchange." if exchanging else ", with no exchange."
    if operation["share_of_peak"] > 0:
        text += (
            f" It does {scaled(operation['flops'], 'FLOP')}, at {percent(operation['share_of_peak'])} of its peak of "
            f"{operation['peak']:.3g} a tile and cycle."
        )
    title = f"{operation['title']} takes {percent(operation['share'])} of the run"
    return Finding("exchange" if 2 * exchanging > cycles else "compute", title, text)


def _exchange(recording: Recording, operations: list[dict[str, Any]]) -> Iterator[Finding]:
    total = sum(operation["exchange_cycles"] for operation in operations)
    moved = int(recording.operations.exchanged_bytes.sum())
    if total and total >= _WORTH_SAYING * recording.cycles:
        worst = max(operations, key=lambda operation: operation["exchange_cycles"])
        text = f"Tiles receive {scaled(moved, 'B')}. " if moved else ""
        text += f"The most, {worst['exchange_cycles']:,} cycles, is for {_named(worst)}."
        yield Finding("exchange", f"Exchange takes {percent(total / recording.cycles)} of the run", text)


def _waiting(recording: Recording, operations: list[dict[str, Any]]) -> Iterator[Finding]:
    total = sum(operation["waiting"] for operation in operations)
    tiles = len(recording.tiles)
    if total and total >= _WORTH_SAYING * recording.cycles:
        worst = max(operations, key=lambda operation: operation["waiting"])
        text = f"The most, {worst['waiting']:,} cycles, is during {_named(worst)}."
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
        owner = _at(largest["scope"] or largest["source"])
        yield Finding(
            "overflow" if length(recording.details[Problems]) else "memory",
            f"The fullest tile needs {percent(size / memory.SIZE)} of its memory",
            f"Tile {tile} holds {size:,} bytes {f'in phase {phase}' if phase >= 0 else 'from the start'}, of which "
            f"{blocks.bytes[is_live & is_one_of(blocks.kind, 'tensor')].sum():,} are tensors. "
            f"The largest block is {largest['name']}{owner}, with {largest['bytes']:,}.",
        )
