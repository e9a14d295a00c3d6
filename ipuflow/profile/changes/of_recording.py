"""A run's overview, from its profile."""

from collections import Counter

import numpy as np

from ipuflow.formats.text_columns import codes_of, is_one_of, text_column, values_of
from ipuflow.profile.changes.overview import CODE, ROWS, STAMPS, Cost, Overview, memory_costs, of_all_cards
from ipuflow.profile.record.details import Blocks, descriptions_in
from ipuflow.profile.record.times import numbered, sum_by
from ipuflow.profile.recording import Recording
from ipuflow.profile.tables.operations import describe_rows


def overview_of(recording: Recording, with_memory: bool = True) -> Overview:
    """Listing the memory of a large build takes most of the time."""
    return of_all_cards([_of_card(card, with_memory) for card in recording.cards], recording.whole_cycles)


def _of_card(recording: Recording, with_memory: bool) -> Overview:
    charges = recording.charges
    cycles = sum_by(charges.operation, charges.cycles, len(charges.operations)).tolist()
    descriptions = describe_rows(recording.spans, charges, recording.details)
    operations = list(map(Cost.of, cycles, (entry for entry, _ in charges.operations), descriptions))
    peak = int(recording.peaks.bytes.max(initial=0)) if with_memory else 0
    sizes = _bytes_by_owner(recording.details[Blocks]) if with_memory else {}
    memory = memory_costs(sizes, descriptions_in(recording.details))
    return Overview(recording.origin, len(recording.tiles), recording.cycles, peak, operations, memory)


def _bytes_by_owner(blocks: Blocks) -> dict[str, int]:
    names = [CODE, ROWS, *(name or STAMPS for name in values_of(blocks.operation))]
    number = np.select(
        [is_one_of(blocks.kind, "code"), is_one_of(blocks.kind, "rows")], [0, 1], 2 + codes_of(blocks.operation)
    )
    counted = np.flatnonzero(is_one_of(blocks.kind, "code", "rows", "tensor"))
    owner = text_column(names, number[counted])
    pair, firsts = numbered(codes_of(owner), blocks.tile[counted])
    most: Counter[str] = Counter()
    for name, size in zip(
        owner.take(firsts).to_pylist(), sum_by(pair, blocks.bytes[counted], len(firsts)).tolist(), strict=True
    ):
        most[name] = max(most[name], size)
    return most
