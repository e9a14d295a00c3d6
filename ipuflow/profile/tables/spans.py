"""The samples of all tiles, grouped by step.

Between barriers the tiles drift apart, so steps overlap. A step's *span* is the time by which it moves the last tile to
finish. So spans do not overlap, and they add up to the run's cycles.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import Floats, Ints, ints
from ipuflow.formats.profile_file import ProfileFile
from ipuflow.formats.text_columns import codes_of, is_one_of, values_of
from ipuflow.profile.charges import TimedSteps
from ipuflow.profile.record.details import Details, Layers
from ipuflow.profile.record.tables import records, take
from ipuflow.profile.record.times import max_by, numbered
from ipuflow.profile.tables.steps import StepRows, described

BUSY_KINDS = ("compute", "exchange", "host", "overall")


@dataclass(frozen=True)
class Spans:
    """In the order in which they end."""

    of_sample: Ints
    heads: StepRows  # one sample of each
    start: Ints
    end: Ints
    steps: TimedSteps


def spans_of(file: ProfileFile, steps: StepRows, details: Details) -> Spans:
    piece = np.where(is_one_of(steps.kind, "loop"), file.steps.local_index, 0)
    is_exchange = ints(is_one_of(steps.kind, "exchange"))
    group, sample = numbered(steps.epoch, steps.phase, codes_of(steps.operation), is_exchange, piece)
    entries = codes_of(steps.entry)
    firsts = np.flatnonzero((np.diff(steps.tile, prepend=-1) != 0) | (np.diff(entries, prepend=-1) != 0))
    call_start = max_by(entries[firsts], steps.start[firsts], len(values_of(steps.entry)))[entries[sample]]
    end = np.maximum(max_by(group, steps.end, len(sample)), call_start)
    order = np.argsort(end, kind="stable")
    end = end[order]
    start = np.maximum(call_start[order], np.concatenate([[0], end])[:-1])
    heads = take(steps, sample[order])
    return Spans(np.argsort(order)[group], heads, start, end, _timed_steps(heads, end - start, details))


def _timed_steps(heads: StepRows, first_run: Ints, details: Details) -> TimedSteps:
    layers: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in records(details[Layers]):
        layers[row["phase"]][row["first"]].append(row["operation"])
    phases = described(details, heads.phase)
    return TimedSteps(
        entry=heads.entry.to_pylist(),
        operation=heads.operation.to_pylist(),
        control=phases.control.to_pylist(),
        is_loop=is_one_of(heads.kind, "loop").tolist(),
        phase=heads.phase,
        body=phases.body,
        passes=phases.passes,
        first_run=first_run,
        layers={phase: dict(names) for phase, names in layers.items()},
    )


def waiting_in(spans: Spans, steps: StepRows, tiles: int) -> Floats:
    """By span, for how much of it the average tile is neither computing nor exchanging."""
    edges = np.column_stack([spans.start, spans.end]).ravel()
    busy = np.flatnonzero(is_one_of(steps.kind, *BUSY_KINDS))

    def time_since(moments: Ints) -> Floats:
        """Between each edge and the next, the time for which these moments have passed, summed over them."""
        following = np.searchsorted(edges, moments)
        part = np.bincount(following, np.append(edges, 0)[following] - moments, len(edges) + 1)
        passed = np.cumsum(np.bincount(following, minlength=len(edges) + 1))
        return np.asarray(part[1:-1] + passed[:-2] * np.diff(edges).astype(float))

    working = time_since(steps.start[busy] + steps.waiting[busy]) - time_since(steps.end[busy])
    waiting: Floats = np.maximum(spans.end - spans.start - working[::2] / max(tiles, 1), 0)
    return waiting
