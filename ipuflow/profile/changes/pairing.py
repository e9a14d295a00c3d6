"""Finding each operation of one run in another. Their numbers shift with any edit, so those are the last resort."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

from ipuflow.profile.changes.overview import Cost

Key: TypeAlias = Callable[[Cost], Hashable]

_MOST_COMPARISONS = 1_000_000  # beyond this, difflib may pass over the commonest keys


def _name(cost: Cost) -> str:
    """What the user has called it: a model's node, or else the parameters that it reads. Line numbers shift."""
    places = [place.partition(":")[2] for place in cost.source.split(", ")]
    return ", ".join(place for place in places if not place.isdigit()) or cost.reads


def _unnumbered(text: str) -> str:
    return re.sub(r"\d+", "", text)


# From the strictest to the loosest.
_KEYS: tuple[Key, ...] = (
    lambda cost: (cost.entry, cost.scope, cost.kind, _name(cost), cost.types),
    # A layer was put into a numbered list, or taken out of it.
    lambda cost: (cost.entry, _unnumbered(cost.scope), cost.kind, _unnumbered(_name(cost)), cost.types),
    lambda cost: (cost.entry, cost.scope, cost.kind, _name(cost)),
    lambda cost: (cost.entry, cost.scope, cost.kind, cost.types),
    lambda cost: (cost.entry, cost.scope, cost.kind),
    lambda cost: (cost.kind, cost.types),  # a scope was renamed
)
# For profiles that do not describe their operations.
_BARE_KEYS: tuple[Key, ...] = (
    lambda cost: (cost.kind, _name(cost._replace(reads="")) or cost.operation),
    lambda cost: cost.operation,
)


def paired(before: Sequence[Cost], after: Sequence[Cost]) -> list[tuple[Cost | None, Cost | None]]:
    """Each of `after` with its counterpart, if it has one; and then those of `before` that have none."""
    are_described = all(any(cost.types for cost in costs) for costs in (before, after))
    keys = _KEYS if are_described else _BARE_KEYS
    old_keys, new_keys = ([list(map(key, costs)) for key in keys] for costs in (before, after))

    # What only one operation on each side is exactly like is paired wherever it has moved to.
    old_places, new_places = _unique(old_keys[0]), _unique(new_keys[0])
    counterparts = {new: old_places[key] for key, new in new_places.items() if key in old_places}
    certain = set(counterparts.values())
    for old, new in _aligned(old_keys, new_keys, range(len(before)), range(len(after))):
        if old not in certain:
            counterparts.setdefault(new, old)

    taken = set(counterparts.values())
    kept = [(before[counterparts[new]] if new in counterparts else None, cost) for new, cost in enumerate(after)]
    return [*kept, *((cost, None) for old, cost in enumerate(before) if old not in taken)]


def _unique(keys: list[Hashable]) -> dict[Hashable, int]:
    counts = Counter(keys)
    return {key: place for place, key in enumerate(keys) if counts[key] == 1}


def _aligned(
    old_keys: list[list[Hashable]], new_keys: list[list[Hashable]], olds: range, news: range
) -> Iterator[tuple[int, int]]:
    """Pair two stretches in order by their first keys, and what is left between those pairs by the later keys."""
    while old_keys and olds and news and old_keys[0][olds[0]] == new_keys[0][news[0]]:
        yield olds[0], news[0]
        olds, news = olds[1:], news[1:]
    if not (old_keys and olds and news):
        return
    is_long = len(olds) * len(news) > _MOST_COMPARISONS
    old, new = old_keys[0][olds.start : olds.stop], new_keys[0][news.start : news.stop]
    for tag, old_start, old_stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, is_long).get_opcodes():
        stretches = olds[old_start:old_stop], news[new_start:new_stop]
        if tag == "equal":
            yield from zip(*stretches, strict=True)
        else:
            yield from _aligned(old_keys[1:], new_keys[1:], *stretches)
