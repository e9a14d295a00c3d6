"""What each operation is, and what it cost the run."""

import re
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import AnyArray, Floats, Ints, ints
from ipuflow.formats.text_columns import Text, codes_of, is_one_of
from ipuflow.ir.nodes import phase_of
from ipuflow.profile.charges import STAGES, Charges, rounded
from ipuflow.profile.graph.descriptions import Description, bare_description
from ipuflow.profile.record.details import Details, Phases, descriptions_in
from ipuflow.profile.record.tables import length, make
from ipuflow.profile.record.timeline import operation_passes
from ipuflow.profile.tables.spans import Spans, waiting_in
from ipuflow.profile.tables.steps import StepRows, described

_LAYER = re.compile(r"(.*?\d)(\.|$)")


@dataclass(frozen=True)
class OperationRows:
    operation: Text
    source: Text
    cycles: Ints
    share: Floats
    compute_cycles: Ints
    exchange_cycles: Ints
    waiting: Ints
    imbalance: Floats
    tiles: Ints
    flops: Floats
    share_of_peak: Floats
    exchanged_bytes: Ints
    scope: Text
    layer: Text
    kind: Text
    entry: Text
    training: Text
    shapes: Text
    dtype: Text
    passes: Ints
    padded_flops: Floats
    peak: Floats
    parts: Text
    notes: Text


def layer_of(scope: str) -> str:
    """A scope up to its first number: "encoder.layer.3" for "encoder.layer.3.attention". All of it, if it has none."""
    found = _LAYER.match(scope)
    return found[1] if found else scope


def describe_rows(spans: Spans, charges: Charges, details: Details) -> list[Description]:
    """By operation of the charges. A profile that does not describe one still has the source and scope of its steps."""
    known = descriptions_in(details)
    firsts = charges.step[np.unique(charges.operation, return_index=True)[1]]
    phases = described(details, spans.heads.phase[firsts])
    return [
        known.get(name) or bare_description(name, scope, source)
        for (_, name), scope, source in zip(
            charges.operations, phases.scope.to_pylist(), phases.source.to_pylist(), strict=True
        )
    ]


def operation_rows(
    steps: StepRows, spans: Spans, charges: Charges, received: AnyArray, details: Details, tiles: int
) -> OperationRows:
    """`received` has the bytes of each sample."""
    count = len(charges.operations)

    def total(by_charge: Ints | Floats) -> Floats:
        return np.bincount(charges.operation, by_charge, count).astype(float)

    def in_all_runs(by_span: AnyArray) -> Floats:
        return total(by_span[charges.step] * charges.runs)

    cycles = total(charges.cycles)
    exchanging = total(np.where(is_one_of(spans.heads.kind, "exchange", "host")[charges.step], charges.cycles, 0))
    waiting = total(waiting_in(spans, steps, tiles)[charges.step] * charges.scale)
    imbalance, computing_tiles = _balance(steps, spans, charges, tiles)
    phases = described(details, spans.heads.phase)
    flops = np.round(in_all_runs(phases.flops)) if length(details[Phases]) else np.full(count, np.nan)
    at_peak = in_all_runs(np.divide(phases.flops, phases.peak, out=np.zeros(length(phases)), where=phases.peak > 0))
    received_in = np.bincount(spans.of_sample, received, len(spans.end))
    descriptions = describe_rows(spans, charges, details)
    with np.errstate(divide="ignore", invalid="ignore"):
        return make(
            OperationRows,
            count,
            **{name: [getattr(row, name) for row in descriptions] for name in Description._fields},
            entry=[entry for entry, _ in charges.operations],
            layer=[layer_of(row.scope) for row in descriptions],
            training=[phase_of(row.operation) for row in descriptions],
            cycles=cycles,
            share=cycles / cycles.sum(),
            compute_cycles=cycles - exchanging,
            exchange_cycles=exchanging,
            waiting=np.minimum(rounded(waiting), cycles),
            imbalance=imbalance,
            tiles=computing_tiles,
            passes=_passes(spans, charges, details),
            flops=flops,
            padded_flops=np.maximum(np.round(in_all_runs(phases.padded_flops)), flops),
            peak=np.where(at_peak > 0, np.round(flops / at_peak, 3), np.nan),
            share_of_peak=np.where((at_peak > 0) & (cycles > 0), at_peak / (cycles * tiles), np.nan),
            exchanged_bytes=np.round(in_all_runs(received_in)),
        )


def _balance(steps: StepRows, spans: Spans, charges: Charges, tiles: int) -> tuple[Floats, Ints]:
    """By operation: the busiest tile's compute over the average tile's, and how many tiles compute."""
    computing = np.flatnonzero(is_one_of(steps.kind, "compute"))
    span = spans.of_sample[computing]
    samples_of = [computing[own] for own in _members(span, len(spans.end))]
    charges_of = _members(charges.operation, len(charges.operations))
    tile = np.unique(steps.tile, return_inverse=True)[1]
    imbalance = np.full(len(charges_of), np.nan)
    computing_tiles = np.zeros(len(charges_of), np.int64)
    for operation, own in enumerate(charges_of):
        by_tile = np.zeros(tiles)
        for charge in own:
            samples = samples_of[charges.step[charge]]
            by_tile += np.bincount(tile[samples], charges.scale[charge] * steps.cycles[samples], tiles)
        if by_tile.any():
            imbalance[operation] = by_tile.max() / by_tile.mean()
            computing_tiles[operation] = np.count_nonzero(by_tile)
    return imbalance, computing_tiles


def _members(group: Ints, count: int) -> list[Ints]:
    """The rows of each group."""
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=count)))[:count]


def _passes(spans: Spans, charges: Charges, details: Details) -> Ints:
    """By operation, how often it ran."""
    phases = details[Phases]
    runs = charges.runs
    if length(phases):
        names = codes_of(phases.operation)
        controls = phases.control.to_pylist()
        for loop in np.flatnonzero(is_one_of(phases.kind, "loop")).tolist():
            if (names[phases.body[loop] : loop] == names[loop]).all():  # such as one inside a solver of the library
                controls[loop] = STAGES
        own = operation_passes(phases.passes, controls, phases.body) / np.maximum(phases.passes, 1)
        runs = runs * own[spans.heads.phase[charges.step]]
    most = np.zeros(len(charges.operations))
    np.maximum.at(most, charges.operation, runs)
    return ints(np.round(most))
