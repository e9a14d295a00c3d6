"""Two runs, operation by operation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.formats.text_columns import Text
from ipuflow.profile.record.tables import Floats, make, records, take
from ipuflow.profile.recording import Recording


@dataclass(frozen=True)
class Changes:
    operation: Text
    source: Text
    before: Ints
    after: Ints
    change: Ints
    ratio: Floats


def compare(earlier: Recording, later: Recording) -> Changes:
    absent: dict[str, Any] = {"operation": "", "source": "", "cycles": 0}
    pairs = [
        (old or absent, new or absent) for old, new in _paired(records(earlier.operations), records(later.operations))
    ]
    before, after = (ints([pair[side]["cycles"] for pair in pairs]) for side in (0, 1))
    changes = make(
        Changes,
        len(pairs),
        operation=[old["operation"] or new["operation"] for old, new in pairs],
        source=[new["source"] or old["source"] for old, new in pairs],
        before=before,
        after=after,
        change=after - before,
        ratio=np.divide(after, before, out=np.full(len(pairs), np.nan), where=before > 0),
    )
    return take(changes, np.argsort(-abs(changes.change), kind="stable"))


def _paired(olds: list[dict[str, Any]], news: list[dict[str, Any]]) -> list[tuple[Any, Any]]:
    by_name = {new["operation"]: new for new in news}
    return [*((old, by_name.pop(old["operation"], None)) for old in olds), *((None, new) for new in by_name.values())]
