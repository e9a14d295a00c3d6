"""The operations' figures, added up in groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ipuflow.base.arguments import ArgumentError, whole_number

GROUPINGS = ("layer", "kind", "scope", "entry", "training", "dtype", "card")
_SUMS = ("cycles", "share", "compute_cycles", "exchange_cycles", "waiting", "flops", "padded_flops", "exchanged_bytes")


def totals(operations: pd.DataFrame, by: str | Sequence[str], depth: int | None) -> pd.DataFrame:
    keys = [by] if isinstance(by, str) or not isinstance(by, Sequence) else list(by)
    if not keys or not all(isinstance(key, str) and key in GROUPINGS for key in keys):
        raise ArgumentError(f"totals cannot group by {by!r}; give one of {', '.join(GROUPINGS)}, or a list of them")
    if depth is not None:
        if "scope" not in keys:
            raise ArgumentError('depth says how much of each scope to keep, so it goes with by="scope"')
        levels = whole_number("depth", depth, range(1, 1 << 31))
        operations = operations.assign(scope=[".".join(scope.split(".")[:levels]) for scope in operations.scope])

    at_peak = operations.share_of_peak * operations.cycles
    groups = operations.assign(at_peak=at_peak).groupby(list(dict.fromkeys(keys)), sort=False)
    sums = groups[[*_SUMS, "at_peak"]].sum(min_count=1)
    sums.insert(0, "operations", groups.size())
    sums["share_of_peak"] = sums.pop("at_peak") / sums.cycles.replace(0, np.nan)
    return sums.reset_index()
