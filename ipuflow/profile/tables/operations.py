"""What each operation cost the run.

Between barriers the tiles drift apart, so steps overlap. A step is charged for how far it moved the time of the last
tile to finish, and so the charges add up to the run's cycles.
"""

from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.text_columns import Text, codes_of, is_one_of, values_of
from ipuflow.profile.record.details import Details, Phases
from ipuflow.profile.record.tables import Floats, length, take
from ipuflow.profile.record.times import max_by, numbered
from ipuflow.profile.tables.exchanges import ExchangeRows
from ipuflow.profile.tables.steps import StepRows, described


@dataclass(frozen=True)
class Spans:
    """The samples of all tiles, grouped by step, in the order in which the steps finish."""

    of_sample: Ints
    sample: Ints  # one of each span's
    end: Ints
    first_pass: Ints  # what each is charged for its samples
    cycles: Ints  # the same, once each loop's later passes are shared among its body
    scale: Floats  # from the one to the other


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


@dataclass(frozen=True)
class LoopRows:
    phase: Ints
    operation: Text
    source: Text
    passes: Ints
    first_pass: Ints
    cycles: Ints


def spans_of(steps: StepRows, details: Details) -> Spans:
    group, sample = numbered(
        steps.epoch, steps.phase, codes_of(steps.operation), ints(is_one_of(steps.kind, "exchange"))
    )
    entry = codes_of(steps.entry)[sample]
    entries = len(values_of(steps.entry))
    firsts = np.flatnonzero((np.diff(steps.tile, prepend=-1) != 0) | (np.diff(codes_of(steps.entry), prepend=-1) != 0))
    begin = max_by(codes_of(steps.entry)[firsts], steps.start[firsts], entries)[entry]
    end = np.maximum(max_by(group, steps.end, len(sample)), begin)
    order = np.argsort(end, kind="stable")
    sample = sample[order]
    begin = begin[order]
    end = end[order]
    first_pass = end - np.maximum(begin, np.concatenate([[0], end])[:-1])

    cycles = first_pass.astype(float)
    scale = np.ones(len(end))
    phase = steps.phase[sample]
    body = described(details, phase).body
    for loop in np.flatnonzero(is_one_of(steps.kind, "loop")[sample]).tolist():
        inside = (body[loop] <= phase) & (phase < phase[loop])
        if total := cycles[inside].sum():
            growth = 1 + cycles[loop] / total
            cycles[inside] *= growth
            scale[inside] *= growth
            cycles[loop] = 0
    whole = np.diff(ints(np.round(np.cumsum(cycles))), prepend=0)
    return Spans(np.argsort(order)[group], sample, end, first_pass, whole, scale)


def operation_rows(
    steps: StepRows, spans: Spans, exchanges: ExchangeRows, details: Details, tiles: int
) -> OperationRows:
    """In the order in which the operations first finish a step."""
    heads = take(steps, spans.sample)
    kept = np.flatnonzero(~is_one_of(heads.kind, "loop") | (spans.cycles > 0))
    firsts = kept[np.sort(np.unique(codes_of(heads.operation)[kept], return_index=True)[1])]
    names = len(values_of(steps.operation))

    def total(operation: Text, values: Ints | Floats) -> Floats:
        return np.bincount(codes_of(operation), values, names)[codes_of(heads.operation)[firsts]].astype(float)

    cycles = total(heads.operation, spans.cycles)
    exchanging = total(heads.operation, np.where(is_one_of(heads.kind, "exchange", "host"), spans.cycles, 0))
    weight = spans.scale[spans.of_sample]
    is_busy = is_one_of(steps.kind, "compute", "exchange", "host", "overall")
    busy = np.where(is_busy, weight * (steps.cycles - steps.waiting), 0)
    computing = np.where(is_one_of(steps.kind, "compute"), weight * steps.cycles, 0)
    pair, pairs = numbered(codes_of(steps.operation), steps.tile)
    by_tile = np.bincount(pair, computing, len(pairs))
    owner = steps.operation.take(pairs)
    busiest = np.zeros(names)
    np.maximum.at(busiest, codes_of(owner), by_tile)

    phases = described(details, heads.phase)
    flops = phases.flops * phases.passes
    at_peak = total(heads.operation, np.divide(flops, phases.peak, out=np.zeros(len(flops)), where=phases.peak > 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return OperationRows(
            operation=heads.operation.take(firsts),
            source=heads.source.take(firsts),
            cycles=ints(cycles),
            share=cycles / cycles.sum(),
            compute_cycles=ints(cycles - exchanging),
            exchange_cycles=ints(exchanging),
            waiting=ints(np.round(np.maximum(cycles - total(steps.operation, busy) / tiles, 0))),
            imbalance=busiest[codes_of(heads.operation)[firsts]] * tiles / total(steps.operation, computing),
            tiles=ints(total(owner, ints(by_tile > 0))),
            flops=total(heads.operation, flops) if length(details[Phases]) else np.full(len(firsts), np.nan),
            share_of_peak=np.where((at_peak > 0) & (cycles > 0), at_peak / (cycles * tiles), np.nan),
            exchanged_bytes=_exchanged(exchanges, take(heads, firsts), details),
            scope=phases.scope.take(firsts),
        )


def _exchanged(exchanges: ExchangeRows, heads: StepRows, details: Details) -> Ints:
    """A call that was stamped only at its ends has all that its entry point moves."""

    def by(owner: Text) -> list[float]:
        amounts = np.bincount(codes_of(owner), exchanges.bytes * exchanges.passes)
        totals = dict(zip(values_of(owner), amounts.tolist(), strict=False))
        return [totals.get(name, 0) for name in heads.operation.to_pylist()]

    if (is_overall := is_one_of(heads.kind, "overall")).any():
        return ints(np.where(is_overall, by(details[Phases].entry.take(exchanges.phase)), by(exchanges.operation)))
    return ints(by(exchanges.operation))


def loop_rows(steps: StepRows, spans: Spans, details: Details) -> LoopRows:
    """Of a loop that is entered several times, the first."""
    heads = take(steps, spans.sample)
    phases = details[Phases]
    loops = np.flatnonzero(is_one_of(heads.kind, "loop"))
    phase = heads.phase[loops]
    insides = ((phases.body[loop] <= heads.phase) & (heads.phase < loop) for loop in phase.tolist())
    first_pass = ints([spans.first_pass[inside].sum() for inside in insides])
    return LoopRows(
        phase,
        heads.operation.take(loops),
        heads.source.take(loops),
        phases.passes[phase - 1] // np.maximum(phases.passes[phase], 1),  # the step before is the body's last
        first_pass,
        first_pass + spans.first_pass[loops],
    )
