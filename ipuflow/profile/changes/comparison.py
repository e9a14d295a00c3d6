"""Two runs, operation by operation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.profile.changes.overview import Cost
from ipuflow.profile.changes.pairing import paired


class ChangeRow(NamedTuple):
    operation: str
    source: str
    before: int
    after: int
    change: int
    ratio: float
    scope: str
    kind: str
    entry: str
    was: str  # its name in the earlier run


def compare(before: Sequence[Cost], after: Sequence[Cost]) -> list[ChangeRow]:
    """With the largest change first."""
    rows = []
    for old, new in paired(before, after):
        shown = new or old
        assert shown
        earlier = old.amount if old else 0
        later = new.amount if new else 0
        rows.append(
            ChangeRow(
                operation=shown.operation,
                source=shown.source or (old.source if old else ""),
                before=earlier,
                after=later,
                change=later - earlier,
                ratio=later / earlier if earlier else math.nan,
                scope=shown.scope,
                kind=shown.kind,
                entry=shown.entry,
                was=old.operation if old else "",
            )
        )
    return sorted(rows, key=lambda row: -abs(row.change))


def change_text(before: int, after: int) -> str:
    """As a percentage."""
    if not before:
        return "new" if after else ""
    return f"{after / before - 1:+.1%}"
